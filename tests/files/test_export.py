import csv
import json
import math
import os
import re
from pathlib import Path

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamrec.catalog import CatalogEvent, Record
from streamrec.errors import FileError
from streamrec.events import Batch, Event, Kind
from streamrec.files import Recorded, read_ratings, spreadsheet, write_ratings

SUFFIXES = [".jsonl", ".csv", ".parquet"]
IDS = ["007", "7", "=1+1", "'=1+1", "-5", "@a", " a ", "' a '", "\t=1", " ", "a,b;c", 'say "hi"']
IDS += ["a\r\nb", "a\\n", "Café 🎬", "NULL", "1.0", "1.2E+12", "user", "item", "a\0b", "'", "#a"]
IDS += ["\ufeffa", "a\nb,c"]


def batch(*rows):
    events = [
        Event(Kind[what], user, item, math.nan, time, True)
        if isinstance(what, str)
        else Event(Kind.RATE, user, item, what, time, True)
        for user, item, what, time in rows
    ]
    return Batch.of(events)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    "rows",
    [
        [(user, IDS[-k], k / 7 - 1, 1.7e9 + k / 3) for k, user in enumerate(IDS)],
        [("a", "A", 4, 0), ("a", "B", "LIKE", 1700000000), ("b", "A", "LIKE", 0), ("b", "B", 0, 5)],
        [("a", "A", "LIKE", 0)],
        [("1.0", "2.0", 1e15, 0), ("3.0", "2.0", 1.234, 0), ("3.0", "4.0", 1e-9, 1e-7)],
        [("user", "item", 4, 0)],
        [("a", "A", 4, 20210314)],
    ],
)
def test_an_export_reads_back_exactly(read, tmp_path, suffix, rows):
    path = tmp_path / f"it's [out]{suffix}"
    assert write_ratings(path, [batch(*rows[:2]), batch(*rows[2:])]) == len(rows)
    found = read(path)
    assert (sorted(found.rows), found.bad) == (sorted(rows), [])


def visit():
    """One of each kind of interaction. The last two differ from their types' built-in strengths."""
    given = [
        {"type": "impression", "recommendation": "=r1"},
        {"type": "purchase", "order": "007", "value": 19.9},
        {"type": "refund", "order": "007", "value": 0},
        {"type": "behavior", "strength": 0.3},
        {"type": "like"},
        {"type": "behavior", "behavior": "share", "strength": 0.8},
        {"type": "behavior", "behavior": "view", "strength": 0.05},
    ]
    where = {"user": "u", "item": "A"}
    return [Event.parse(where | each | {"timestamp": at}, 0) for at, each in enumerate(given)]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_interactions_read_back_with_all_their_fields(suffix):
    write_ratings(f"out{suffix}", [Batch.of(visit())])
    with read_ratings(f"out{suffix}") as source:
        found = Batch.join(list(source.batches()))
    assert [repr(found.event(row)) for row in range(len(found))] == list(map(repr, visit()))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_one_state_gives_the_same_bytes_in_any_order(tmp_path, suffix):
    events = visit() + [event._replace(user="v", time=1.0) for event in visit()]
    catalog = [CatalogEvent("hide", "item", item) for item in "AB"]
    write_ratings(f"a{suffix}", [Batch.of(events)], catalog)
    write_ratings(f"b{suffix}", [Batch.of([event]) for event in events[::-1]], catalog[::-1])
    assert (tmp_path / f"a{suffix}").read_bytes() == (tmp_path / f"b{suffix}").read_bytes()


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_field_that_one_row_of_many_has_is_kept(suffix):
    many = Batch.parse(["a"] * 9999, range(9999), [1] * 9999, range(9999), 0)
    write_ratings(f"out{suffix}", [many, Batch.of([visit()[1]._replace(user="a", time=4321.5)])])
    with read_ratings(f"out{suffix}") as source:
        assert Batch.join(list(source.batches())).event(4322).order == "007"


def test_one_users_export_holds_nothing_of_others(tmp_path):
    catalog = [
        CatalogEvent("upsert", of, id, Record("T")) for of in ("user", "item") for id in "ab"
    ]
    both = batch(("a", "A", 4, 1), ("b", "B", 2, 1))
    assert write_ratings("a.jsonl", [both], catalog, Recorded(weights={"p": {}}), user="a") == 2
    assert list(map(json.loads, (tmp_path / "a.jsonl").read_text().splitlines())) == [
        {"type": "user", "user": "a", "title": "T"},
        {"user": "a", "item": "A", "rating": 4, "timestamp": 1},
    ]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_only_json_lines_keeps_markers(read, tmp_path, suffix):
    rows = [("a", "A", 4, 10), ("a", "B", "UNRATE", 20)]
    kept = rows if suffix == ".jsonl" else rows[:1]
    assert write_ratings(tmp_path / f"out{suffix}", [batch(*rows)]) == len(kept)
    assert read(tmp_path / f"out{suffix}").rows == kept


def test_a_rating_stays_after_a_tombstone_of_the_same_time(read):
    rows = [("a", "A", "UNRATE", 10), ("a", "A", 4, 10)]
    write_ratings("out.jsonl", [batch(*rows)])
    assert read(Path("out.jsonl")).rows == rows


def test_other_programs_see_plain_columns(tmp_path):
    for suffix in SUFFIXES:
        write_ratings(tmp_path / f"out{suffix}", [batch(("007", "=1+1", 4.5, 1700000000))])
    row = {"user": "007", "item": "=1+1", "rating": 4.5, "timestamp": 1700000000}
    assert json.loads((tmp_path / "out.jsonl").read_text()) == row
    parquet = duckdb.read_parquet(str(tmp_path / "out.parquet"))
    assert dict(zip(parquet.columns, *parquet.fetchall(), strict=True)) == row
    lines = (tmp_path / "out.csv").read_text().splitlines()
    assert list(csv.reader(lines)) == [list(row), ["007", "'=1+1", "4.5", "1700000000"]]


@settings(derandomize=True, database=None, max_examples=500)
@given(st.text("'=+-@ \t\ra1.0", min_size=1, max_size=6))
def test_a_protected_id_is_no_formula_and_comes_back(name):
    cell = spreadsheet.protect(name)
    assert cell[0] not in "=+-@\t\r " or re.fullmatch(r"-\d+", cell)
    assert spreadsheet.restore(cell) == name


def test_a_negative_whole_number_is_no_formula_and_stays_bare(tmp_path):
    write_ratings("out.csv", [batch(("-5", "-1234567890123456789", 3, 0))])
    assert (tmp_path / "out.csv").read_text().splitlines()[1] == "-5,-1234567890123456789,3,0"


def test_an_id_that_a_spreadsheet_rounded_is_a_bad_row(read):
    assert "rounded by a spreadsheet" in read("user,isbn,rating\nu,9.78035E+12,4\n").bad[0].reason


def test_a_failed_export_leaves_the_old_file(tmp_path):
    def interrupted():
        yield batch(("a", "A", 4, 0))
        raise KeyboardInterrupt

    path = tmp_path / "exports" / "out.csv"
    path.parent.mkdir()
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_ratings(path, interrupted())
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_a_private_file_stays_private(tmp_path):
    path = tmp_path / "out.csv"
    path.touch(0o600)
    write_ratings(path, [batch(("a", "A", 4, 0))])
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_an_empty_state(tmp_path, suffix):
    assert write_ratings(tmp_path / f"out{suffix}", []) == 0
    assert (tmp_path / f"out{suffix}").exists()


@pytest.mark.parametrize(
    ("name", "cause"), [("out.xlsx", "end the name"), ("no/out.csv", "No such")]
)
def test_a_name_that_cannot_be_written(tmp_path, name, cause):
    with pytest.raises(FileError, match=cause):
        write_ratings(tmp_path / name, [])


def test_a_pipe_is_not_replaced_by_a_file(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe.csv")
    with pytest.raises(FileError, match="a pipe or a device"):
        write_ratings(pipe, [])
    assert pipe.is_fifo()
