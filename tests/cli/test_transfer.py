import csv
import io
import json
import os
import sys
import time
from pathlib import Path

import pytest

from streamrec.client.client import Client

RATINGS = "userId,movieId,rating,timestamp,note\n1,007,4.5,1700000000,x\n2,=1+1,3,1700000001,y\n"


@pytest.fixture
def ratings():
    Path("ratings.csv").write_text(RATINGS)
    return "ratings.csv"


def state(cli, *settings):
    cli("export", "state.jsonl", "--json", *settings).json()
    return sorted(Path("state.jsonl").read_text().splitlines())


def test_ingest_says_what_it_took_and_where_it_went(cli, ratings):
    run = cli("ingest", ratings)
    stored, columns, ignored = run.out.splitlines()
    assert (run.status, run.err) == (0, "")
    assert stored.startswith("Stored 2 ratings from ratings.csv in ")
    assert ".streamrec" in stored
    assert "user = userId, item = movieId" in columns
    assert ignored == "Not read: note"
    assert cli("status", "--json").json()["ratings"] == 2


def test_a_dry_run_writes_nothing(cli, ratings):
    run = cli("ingest", ratings, "--dry-run")
    assert run.status == 0
    assert run.out.startswith("Would store 2 ratings")
    assert ["1", "007", "4.5", "2023-11-14", "22:13:20", "UTC"] in map(
        str.split, run.out.split("\n")
    )
    assert not Path(".streamrec").exists()


def test_several_files_and_standard_input(cli, ratings, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"3,A\n")))
    facts = cli("ingest", ratings, "-", "--json").json()
    assert (facts["events"], facts["bad_count"], facts["dry_run"]) == (3, 0, False)
    assert [file["types"] for file in facts["files"]] == [{"rate": 2}, {"like": 1}]
    assert len(state(cli)) == 3


def test_bad_rows_are_listed_and_the_rest_is_stored(cli):
    Path("bad.csv").write_text("user,item,rating\na,A,4\nb,B\nc,C,9\nd,D,\x1b[31m\n")
    run = cli("ingest", "bad.csv", "--scale", "1,5")
    assert run.status == 1
    assert "left out 3 bad rows" in run.err
    assert "line 3: expected 3 cells, found 2" in run.err
    assert "\x1b" not in run.err
    assert state(cli) == [
        '{"streamrec":1,"scale":[1.0,5.0]}',
        '{"user":"a","item":"A","rating":4,"timestamp":0}',
    ]

    again = cli("ingest", "bad.csv", "--json")
    assert again.status == 1
    outside = {"line": 4, "reason": "rating 9 is outside the scale [1, 5]"}
    assert outside in json.loads(again.out)["files"][0]["bad"]


def test_an_ambiguous_file_stores_nothing(cli):
    Path("dates.csv").write_text("user,item,rating,date\na,A,4,03-04-2021\n")
    assert "day and month are ambiguous" in cli("ingest", "dates.csv").error()
    assert not Path(".streamrec").exists()
    assert cli("ingest", "dates.csv", "--time-format", "day-first").status == 0


def test_reading_flags(cli):
    Path("wide.csv").write_text("who,A,B\nann,99,4\n")
    assert "--layout wide" in cli("ingest", "wide.csv").error()
    assert cli("ingest", "wide.csv", "--layout", "wide", "--missing", "99").status == 0
    assert state(cli) == ['{"user":"ann","item":"B","rating":4,"timestamp":0}']


def test_an_interrupted_ingest_can_be_run_again(cli, monkeypatch):
    Path("history.csv").write_text("a,A,1\na,B,2\nb,A,3\na,A,4\n")
    cli("ingest", "history.csv", "--data-dir", "once")
    append = Client.append

    def cut_short(client, batch):
        append(client, batch.take(slice(2)))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Client, "append", cut_short)
        assert cli("ingest", "history.csv").status == 130
    assert len(state(cli)) == 2
    cli("ingest", "history.csv")
    assert state(cli) == state(cli, "--data-dir", "once")


def test_history_never_beats_a_live_edit(cli):
    Path("history.csv").write_text("a,A,1\na,B,2\n")
    cli("rate", "a", "A", "5")
    cli("unrate", "a", "B")
    cli("ingest", "history.csv")
    assert {json.loads(line).get("rating") for line in state(cli)} == {5, None}


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv", "out.parquet"])
def test_an_export_ingests_to_the_same_state(cli, ratings, name):
    Path("likes.csv").write_text("1,B\n")
    cli("ingest", ratings, "likes.csv")
    cli("rate", " 3 ", "7", "2.25")
    cli("rate", "gone", "7", "1")
    cli("forget", "gone")
    cli("unrate", "1", "C")
    before = state(cli)
    kept = [line for line in before if name == "out.jsonl" or "unrate" not in line]
    assert (len(before), "gone" in str(before)) == (5, False)

    assert cli("export", name).out.startswith(f"Wrote {len(kept)} rows from ")
    assert cli("ingest", name, "--data-dir", "copy").status == 0
    assert state(cli, "--data-dir", "copy") == kept


def test_export_without_data_leaves_the_file_alone(cli):
    Path("backup.jsonl").write_text("old")
    assert "ingest" in cli("export", "backup.jsonl").error()
    assert Path("backup.jsonl").read_text() == "old"


def test_through_redis(cli, ratings, redis_url):
    assert cli("ingest", ratings, "--redis-url", redis_url).status == 0
    assert len(state(cli, "--redis-url", redis_url)) == 2
    assert not Path(".streamrec").exists()


def test_one_users_export(cli, ratings):
    cli("ingest", ratings)
    cli("export", "--user", "1", "one.jsonl")
    assert [json.loads(line)["user"] for line in Path("one.jsonl").read_text().splitlines()] == [
        "1"
    ]


def test_expiry_never_drops_what_a_file_did_not_bring(cli, ratings):
    event = {"user": "u", "item": "A", "rating": 4, "timestamp": time.time()}
    Path("backup.jsonl").write_text(f'{{"streamrec":2,"expire_after":86400}}\n{json.dumps(event)}')
    cli("ingest", ratings)
    assert "was not recorded" in cli("ingest", "backup.jsonl").err
    assert len(state(cli)) == 3
    assert "Recorded" in cli("ingest", "backup.jsonl", "--data-dir", "new").out
    Path("undated.csv").write_text("u,B,5\n")
    assert "no times" in cli("ingest", "undated.csv", "--data-dir", "new").error()


def test_a_catalog_whose_ids_are_not_the_logs(cli):
    Path("ratings.csv").write_text("user,sku,rating\nu,K-7,4\n")
    Path("items.csv").write_text("product_id,sku,title\n7,K-7,Kettle\n")
    assert cli("catalog", "items", "items.csv", "--dry-run").err == ""
    cli("ingest", "ratings.csv")
    assert "matches the log's items, such as 'K-7'" in cli("catalog", "items", "items.csv").err
    assert cli("catalog", "items", "items.csv", "--id-column", "sku").err == ""


@pytest.mark.skipif("RATINGS_DATA" not in os.environ, reason="RATINGS_DATA is not set")
def test_movielens_comes_back_unchanged(cli):
    def rows(path):
        with path.open() as file:
            return sorted((u, i, float(r), float(t)) for u, i, r, t in list(csv.reader(file))[1:])

    original = Path(os.environ["RATINGS_DATA"], "ml-100k", "ratings.csv")
    cli("ingest", original)
    cli("export", "out.csv")
    assert rows(Path("out.csv")) == rows(original)
