"""A shop's queries give the same answers in Python, on shards, over HTTP and as commands."""

import json
from pathlib import Path

import duckdb
import numpy as np
import pytest
from pydantic_core import to_jsonable_python

from streamrec import Client, Recommender
from streamrec.cli import queries
from streamrec.errors import FileError
from streamrec.files.lists import write_lists
from tests.cli.reference import output_of
from tests.support.serving import KEYS, bearing, listed, post, serving

RULES = {
    "filter": "stock > 0 and price < limit and brand != user.avoids",
    "vars": {"limit": 25},
    "boost": {'brand == "B"': 3},
    "fields": ["price", "categories"],
}
PLACING = {"pin": {"new": 2}, "max_per": {"category": 3}, "explore": 0.2, "explain": True}
IN_STOCK = {"filter": "stock > 0", "fields": ["price"]}
ASKED = [
    ("recommend", ["1"], RULES),
    ("recommend", ["1"], RULES | PLACING | {"items": ["4"], "exclude_seen": "purchase"}),
    ("recommend", ["nobody"], IN_STOCK | {"events": "purchase"}),
    ("recommend_for", [["4", "5"]], IN_STOCK),
    ("recommend_many", [["1", "2", "nobody"]], RULES),
    ("recommend_many", [["1", "2"]], IN_STOCK | {"explain": True}),
    ("trending", [], IN_STOCK),
    ("similar", ["4"], IN_STOCK),
    ("similar", ["new"], IN_STOCK),
    ("similar_many", [["4", "new"]], IN_STOCK),
    ("search", ["thing 1"], IN_STOCK),
    ("audience", ["4"], {"n": 7}),
    ("users", [5], {"start_after": "2"}),
    ("interactions", ["1"], {}),
]


def filled(shop):
    rng = np.random.default_rng(0)
    users, items, times = (rng.integers(1, most, 400) for most in (40, 30, 10**6))
    shop.track_many(users, items, rng.choice(["view", "purchase"], 400), times)
    for k, item in enumerate(["new", *range(1, 28)]):
        record = {"categories": f"Aisle {k % 3}", "brand": "ABC"[k % 3], "price": k, "stock": 1}
        shop.upsert_item(item, title=f"=Thing {item}", **record)
    for item in 3, 7:
        shop.update_item(item, stock=0)
    shop.upsert_user("1", avoids="C")
    shop.upsert_user("2", avoids="B")
    return shop


def answers(shop):
    asked = [getattr(shop, name)(*arguments, **options) for name, arguments, options in ASKED]
    return to_jsonable_python(asked, fallback=np.ndarray.tolist)


@pytest.mark.parametrize("partitions", [1, 3])
def test_a_client_answers_as_the_engine_does(partitions):
    settings = {"catalog_only": True, "partitions": partitions}
    expected = answers(filled(Recommender(catalog_only=True)))
    assert "[]" not in json.dumps(expected)
    with Client(**settings) as client:
        assert answers(filled(client)) == expected
    with serving(port=0, **settings) as http, Client(url=str(http.base_url)) as client:
        assert answers(client) == expected


def test_a_url_holds_vars_as_json_and_text_compares_as_a_number():
    with Client() as client:
        filled(client)
    with serving(port=0) as http:
        post(http, [{"type": "update-item", "item": "9", "price": "100.50"}])
        options = {"filter": "price > low", "vars": '{"low": 99}', "fresh": True}
        assert listed(http.get("/v1/trending", params=options)) == ["9"]
        refused = http.get("/v1/trending", params={"filter": "prize > 1"})
        assert (refused.status_code, "character 1" in refused.json()["error"]) == (400, True)
        assert http.post("/v1/events", json={"type": "hide", "item": "9", "country": "DE"}).is_error


def test_flags_give_the_same_options():
    with Client() as client:
        expected = filled(client).recommend("1", **RULES, **PLACING)
    command = f"""streamrec recommend 1 --filter '{RULES["filter"]}' --vars limit=25
        --boost 'brand == "B"=3' --fields price --fields categories --pin new=2
        --max-per '{{"category": 3}}' --explore 0.2 --explain --json"""
    assert json.loads(output_of(command)) == to_jsonable_python(expected)
    command = """streamrec search thing --filter 'price in some' --vars 'some=[2, 3]' --json"""
    assert {entry["item"] for entry in json.loads(output_of(command))["items"]} == {"2", "3"}


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_recommend_all_writes_everyones_list(monkeypatch, suffix):
    monkeypatch.setattr(queries, "_USERS_AT_ONCE", 7)
    with Client(partitions=2) as client:
        users = filled(client).users().users
        lists = {user: client.recommend(user, 3, **IN_STOCK).items for user in users}
    expected = [
        (user, rank, each.item, each.score, each.fields["price"])
        for user in users
        for rank, each in enumerate(lists[user], 1)
    ]
    command = "streamrec recommend --all -n 3 --filter 'stock > 0' --fields price --fields title"
    said = output_of(f"{command} --output all.{suffix}")
    assert said == f"Wrote 117 rows for 39 users to all.{suffix}\n"
    columns = "user::VARCHAR, rank, item::VARCHAR, score, price"
    assert duckdb.sql(f"SELECT {columns} FROM 'all.{suffix}' AS t").fetchall() == expected
    ((title,),) = duckdb.sql(f"SELECT title FROM 'all.{suffix}' LIMIT 1").fetchall()
    assert title.startswith("'=" if suffix == "csv" else "=")  # no formula in a spreadsheet
    assert "Wrote 0 rows" in output_of(f"{command} --category None --output none.{suffix}")


def test_a_failed_run_leaves_the_old_file():
    def parts():
        yield filled(Recommender()).recommend_many(["1"])
        raise FileError("it broke")

    Path("lists").mkdir()
    (old := Path("lists/all.csv")).write_text("old")
    with pytest.raises(FileError, match="it broke"):
        write_lists(old, parts())
    assert (list(Path("lists").iterdir()), old.read_text()) == ([old], "old")


def test_variants_that_differ_in_their_fields_share_one_file():
    settings = {
        "pipelines": {"a": {"fields": ["price"], "explain": True}, "b": {"fields": ["stock"]}},
        "experiments": {"trial": {"variants": {"a": 1, "b": 1, "recommend": 1}}},
    }
    with Client() as client:
        users = filled(client).users().users
    with serving(**settings) as http, Client(url=str(http.base_url)) as client:
        parts = [client.recommend_many(some, 1, pipeline="trial") for some in (users, users[:1])]
        answers = [client.recommend(user, 1, pipeline="trial") for user in [*users, users[0]]]
    write_lists("trial.csv", parts)
    assert {answer.pipeline for answer in answers} == {"a", "b", "recommend"}
    assert duckdb.sql("SELECT pipeline, price, stock FROM 'trial.csv'").fetchall() == [
        (answer.pipeline, *map((each.fields or {}).get, ["price", "stock"]))
        for answer in answers
        for each in answer.items
    ]
    with pytest.raises(FileError, match="give --fields"):
        write_lists("trial.csv", parts[::-1])


def test_the_read_only_key_can_only_narrow_a_pipelines_filter():
    with Client() as client:
        filled(client)
    with serving(**KEYS, pipelines={"shelf": {"filter": "stock > 0"}}) as http:

        def asked(key, filter):
            body = {"user": "1", "n": 50, "pipeline": "shelf", "filter": filter, "fresh": True}
            return listed(http.post("/v1/recommend", json=body, headers=bearing(KEYS[key])))

        assert asked("read_key", "") == asked("api_key", "stock > 0") != asked("api_key", "")
        narrowed = asked("read_key", "price < 20")
        assert narrowed == asked("api_key", "stock > 0 and price < 20")
        assert narrowed != asked("api_key", "price < 20")
