"""`Client` through a real log, with a worker and without one."""

import random
import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import redis

from streamrec import Client, Recommender
from streamrec.errors import EventError, NoDataError, QueryError, SettingsError
from streamrec.server.run import BackgroundWorker
from streamrec.settings import load_settings
from tests.support.stores import built_from, entry, random_event, random_shop_event, rows, state


@pytest.fixture(params=["alone", "worker"])
def answering(request, settings):
    with BackgroundWorker(settings) if request.param == "worker" else nullcontext() as running:
        yield running


def test_every_query_equals_a_fresh_build(answering, client, log):
    rng = random.Random(1)
    events = [random_event(rng) for _ in range(400)]
    log.append([entry(**event) for event in events])
    fresh = built_from(events)
    chosen = {"similarity": "pearson:min_support=1", "selector": ["top-k:k=5", "threshold:min=0.1"]}

    assert client.status().worker == (answering and answering.url)
    assert client.recommend("u1", 5) == fresh.recommend("u1", 5)
    for blend in {}, {"popular": 0.5}:
        assert client.recommend("u2", blend=blend) == fresh.recommend("u2", blend=blend)
    assert client.predict("u1", "i2", **chosen) == fresh.predict("u1", "i2", **chosen)
    assert client.similar("u3", 4, by="user") == fresh.similar("u3", 4, by="user")
    assert client.history("u4") == fresh.history("u4") != []
    assert client.plugins().components == fresh.plugins().components
    assert rows(client.dump()) == rows(fresh.dump())
    pairs = ["u1", "u2", "nobody"], np.array(["i1", "i2", "i3"])
    assert client.predict_many(*pairs).tolist() == fresh.predict_many(*pairs).tolist()
    for method, ids in (
        ("recommend_many", pairs[0]),
        ("similar_many", pairs[1]),
        ("similar_many", []),
    ):
        ours, theirs = getattr(client, method)(ids, 3), getattr(fresh, method)(ids, 3)
        assert {name: (c.dtype, c.tolist()) for name, c in ours.items()} == {
            name: (c.dtype, c.tolist()) for name, c in theirs.items()
        }


def test_every_query_of_a_shop_equals_a_fresh_build(answering, client, log):
    rng = random.Random(4)
    events = [random_shop_event(rng) for _ in range(500)]
    log.append([entry(**event) for event in events])
    fresh = built_from(events)
    narrow = {"categories": ["C"], "exclude": ["i1"], "offset": 1}
    for ask in (
        lambda it: it.recommend("u1", 5, keep_seen=True, diversity=0.5, explain=True, **narrow),
        lambda it: it.recommend("u2", candidates=["i3", "i4", "new"], exclude_categories="A"),
        lambda it: it.recommend_for(["i2", "i3"], 4, **narrow),
        lambda it: it.trending(3, categories="A > B"),
        lambda it: it.similar("i2", **narrow),
        lambda it: it.predict("u1", "i2", explain=True),
        lambda it: it.recommend_many(["u1", "u2"], 3, **narrow)["item"].tolist(),
        lambda it: [it.record(f"{of[0]}{k}", of) for of in ("item", "user") for k in range(12)],
        lambda it: it.categories(),
        lambda it: it.history("u3"),
        state,
    ):
        assert ask(client) == ask(fresh)
    with pytest.raises(QueryError, match="popular"):
        client.describe("popular", contains="i")


def test_a_client_writes_what_a_recommender_would(client):
    fresh = Recommender()
    for shop in client, fresh:
        shop.track("u", "A", "dwell", timestamp=1, seconds=30)
        shop.track_many(["u", "v"], ["B", "B"], ["cart", "view"], [2, 3])
        shop.upsert_item(
            7, title="Caf\u00e9", categories="A>B", type="mug", big=2**70, new=True, kg=1.0
        )
        shop.upsert_item("B")
        shop.upsert_item("C")
        shop.delete_item("C")
        for user in "uvw":
            shop.upsert_user(user, age=30)
        shop.delete_user("u")
        shop.forget("v")
        shop.hide("A")
        shop.hide("B")
        shop.unhide("A")
    assert repr(state(client)) == repr(state(fresh))


def test_a_hidden_item_is_gone_at_once(answering, client):
    client.rate_many(["u", "v", "v"], ["A", "A", "B"], [5, 5, 5])
    assert [found.item for found in client.recommend("u").items] == ["B"]
    client.hide("B")
    assert (client.recommend("u").items, client.similar("A").neighbors) == ([], [])


def test_a_query_sees_the_write_just_before_it(answering, client):
    client.rate_many(["bob", "bob", "bob"], ["A", "B", "C"], [5, 5, 5])
    for turn in range(20):
        client.rate("ann", "A", 1 + turn % 5)
        assert [rated.rating for rated in client.history("ann")] == [1 + turn % 5]
    client.rate("ann", "B", 5)
    assert [found.item for found in client.recommend("ann").items] == ["C"]
    client.unrate("ann", "B")
    assert [found.item for found in client.recommend("ann").items] == ["B", "C"]
    client.forget("ann")
    assert client.history("ann") == []


def test_a_number_is_its_text_and_an_unknown_user_stores_nothing(answering, client):
    client.rate(42, 7, 5)
    client.rate_many([1, 1], [7, "007"], [5, 5])
    assert client.recommend("42") == client.recommend(42)
    assert [found.item for found in client.recommend("42").items] == ["007"]

    stranger = client.recommend("stranger")
    assert {found.source for found in stranger.items} == {"trending"}
    assert "fallback" in stranger.note
    assert (client.status().users, client.status().entries) == (2, 2)


def test_ids_survive_the_way_to_the_worker(answering, client):
    names = ["a b&n=1", "caf\u00e9/\u65e5\u672c", "50%+#?", " \n\x00", "\U0001f600" * 1024]
    client.rate_many(names, names, [3] * len(names))
    assert [client.history(name)[0].item for name in names] == names


def test_bad_ratings_are_set_aside_and_the_next_event_is_applied(answering, client, log):
    bad = ["nan", "inf", "five", ""]
    log.append([entry(user="u", item="A", rating=rating) for rating in [*bad, 4]])
    assert [rated.rating for rated in client.history("u")] == [4]
    assert client.status().rejected == 4
    assert [(found.fields["rating"], found.reason) for found in client.rejected()] == [
        ("nan", "rating 'nan' is not a finite number"),
        ("inf", "rating 'inf' is not a finite number"),
        ("five", "rating 'five' is not a number"),
        ("", "rating is missing"),
    ]


def test_errors_are_the_same_with_and_without_a_worker(answering, client):
    client.rate("u", "A", 3)
    with pytest.raises(QueryError, match="did you mean 'pearson'"):
        client.recommend("u", similarity="person")
    with pytest.raises(QueryError, match="similarity"):
        client.similar("A", simlarity="cosine")
    with pytest.raises(QueryError, match="n must be"):
        client.recommend("u", 10**9)
    with pytest.raises(QueryError, match="2 users but 1 items"):
        client.predict_many(["a", "b"], ["A"])
    with pytest.raises(EventError, match="user is empty"):
        client.recommend("")
    client.forget("u")
    with pytest.raises(NoDataError):
        client.predict("u", "A")


def test_a_bad_write_appends_nothing(store):
    with Client(**store, scale=(1, 5)) as client:
        client.rate("u", "A", 5)
        before = client.status().entries
        with pytest.raises(EventError, match="outside the scale"):
            client.rate("u", "B", 6)
        with pytest.raises(EventError, match=r"row 1: .* future"):
            client.rate_many(["u", "u"], ["B", "C"], [1, 1], [0, "2090-01-01"])
        assert client.status().entries == before


def test_only_adding_ratings_creates_the_data_directory():
    with Client() as client:
        assert client.plugins().components
        assert client.scale() is None
        for attempt in (
            lambda: client.recommend("u"),
            lambda: client.unrate("u", "A"),
            lambda: client.forget("u"),
            lambda: client.hide("A"),
            client.status,
            client.dump,
            client.rejected,
            client.compact,
            client.repair,
        ):
            with pytest.raises(NoDataError, match="streamrec ingest"):
                attempt()
        assert list(Path().iterdir()) == []
        client.rate("u", "A", 1)
        assert Path(client.store).parent == Path(".streamrec").resolve()


def test_a_query_writes_nothing_to_an_empty_redis(redis_url):
    with Client(redis_url=redis_url) as client:
        with pytest.raises(NoDataError):
            client.recommend("u")
        assert client.status().ratings == 0
    assert redis.Redis.from_url(redis_url).keys() == []


def test_namespaces_and_databases_are_kept_apart(redis_url):
    shared = {"redis_url": f"{redis_url}/3", "port": 0}
    with (
        BackgroundWorker(load_settings(namespace="a", **shared)) as running,
        Client(namespace="a", **shared) as first,
        Client(namespace="b", **shared | {"port": running.port}) as second,
    ):
        first.rate("u", "A", 1)
        second.rate("u", "B", 2)
        assert [rated.item for rated in first.history("u")] == ["A"]
        assert [rated.item for rated in second.history("u")] == ["B"]
        assert (first.status().worker, second.status().worker) == (running.url, None)
    assert redis.Redis.from_url(redis_url).keys() == []


def test_a_copied_data_directory_does_not_ask_the_original_worker():
    with BackgroundWorker(load_settings(data_dir="a", port=0)), Client(data_dir="a") as original:
        original.rate("u", "A", 1)
        assert original.status().worker
        shutil.copytree("a", "b")
        with Client(data_dir="b") as copy:
            copy.rate("u", "A", 2)
            assert (copy.status().worker, copy.history("u")[0].rating) == (None, 2)


def test_a_client_follows_workers_as_they_come_and_go(client, settings):
    client.rate("u", "A", 1)
    for rating in 2, 3:
        with BackgroundWorker(settings) as running:
            assert client.status().worker == running.url
        client.rate("u", "A", rating)
        assert (client.status().worker, client.history("u")[0].rating) == (None, rating)


def test_the_first_scale_is_recorded_and_holds_from_the_first_entry(store, log):
    log.append([entry(user="u", item="A", rating=9), entry(user="u", item="B", rating=4)])
    with BackgroundWorker(load_settings(**store, scale=(1, 5))):
        pass
    with Client(**store) as follower:
        assert follower.scale() == follower.status().scale == (1, 5)
        assert [rated.item for rated in follower.history("u")] == ["B"]
        with pytest.raises(EventError, match="outside the scale"):
            follower.rate("u", "C", 9)


def test_another_scale_is_refused_until_it_is_configured(answering, client, store, log):
    client.rate("u", "A", 3)
    with Client(**store, scale=(0, 10)) as other:
        for attempt in (
            lambda: other.rate("u", "B", 9),
            lambda: other.recommend("u"),
            BackgroundWorker(load_settings(**store, scale=(0, 10))).start,
        ):
            with pytest.raises(SettingsError, match="streamrec configure"):
                attempt()
        other.configure((0, 10))
    log.append([entry(user="u", item="B", rating=11)])
    assert (client.status().scale, client.status().rejected) == ((0, 10), 1)
    client.configure(None)
    client.rate("u", "B", 11)
    assert (client.scale(), client.status().ratings) == (None, 2)


def test_a_query_to_a_worker_imports_nothing_heavy(store, settings):
    script = f"""
import sys
from streamrec import Client
with Client(**{store!r}) as client:
    client.rate("u", "A", 1)
    assert client.recommend("v").items and client.status().worker
print(*{{"numba", "scipy", "uvicorn", "duckdb"}} & set(sys.modules))
"""
    with BackgroundWorker(settings):
        done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stderr, done.stdout) == ("", "\n")


def test_the_command_line_asks_a_worker_without_numpy(client, store, settings):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in store.items()]
    script = f"""
import contextlib, sys
from streamrec.cli import main
for words in ["recommend", "v"], ["recommend", "--item", "A", "--exclude", "B"], ["status"]:
    with contextlib.suppress(SystemExit):
        main([*words, "--json", *{flags!r}])
print("numpy" in sys.modules)
"""
    client.rate("u", "A", 1)
    with BackgroundWorker(settings):
        done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    *answers, has_numpy = done.stdout.splitlines()
    assert (len(answers), has_numpy) == (3, "False"), done.stderr
