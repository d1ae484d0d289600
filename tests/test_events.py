import math
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from streamrec.errors import EventError
from streamrec.events import Batch, Event, Ids, Kind
from streamrec.fields import MAX_ID_LENGTH, parse_id, parse_rating, parse_time

NOW = 1_700_000_000.0
DAY = 86_400


def events(batch):
    return [batch.event(row) for row in range(len(batch))]


def rating(user, item, value=4.0, time=NOW):
    return Event(Kind.RATE, user, item, value, time, True)


def test_text_ids_stay_as_typed():
    typed = ["007", "7", "16777216", "16777217", "034545104X", " 7", "é", "x" * MAX_ID_LENGTH]
    assert Ids.parse(typed, "item").tolist() == typed


@pytest.mark.parametrize("number", [7, 7.0, np.int16(7), np.float64(7)])
def test_a_whole_number_is_its_digits(number):
    assert parse_id(number) == "7"


@pytest.mark.parametrize(
    "value", [None, "", True, 7.5, math.nan, 2.0**53, b"7", "\ud800", "x" * (MAX_ID_LENGTH + 1)]
)
def test_what_is_no_id(value):
    with pytest.raises(EventError, match=r"^user "):
        parse_id(value, "user")


@pytest.mark.parametrize("value", ["4.5", " 4.5 ", 4.5, np.float32(4.5), Decimal("4.5")])
def test_ratings(value):
    assert parse_rating(value) == 4.5


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        ("nan", "not a finite number"),
        ("inf", "not a finite number"),
        (10**400, "not a finite number"),
        ("five", "not a number"),
        ("4_5", "not a number"),
        (True, "not a number"),
        ("", "missing"),
        (None, "missing"),
        (1e16, "beyond the limit"),
    ],
)
def test_a_bad_rating_has_its_reason(value, reason):
    with pytest.raises(EventError, match=reason):
        parse_rating(value)


@pytest.mark.parametrize(
    "value",
    [
        1_700_000_000,
        "1700000000",
        "1700000000000",
        "2023-11-14T22:13:20Z",
        "2023-11-14 22:13:20",
        "2023-11-14T23:13:20+01:00",
        datetime(2023, 11, 14, 22, 13, 20, tzinfo=UTC),
        np.datetime64("2023-11-14T22:13:20"),
    ],
)
def test_spellings_of_one_instant_agree_alone_and_in_a_column(value):
    assert parse_time(value) == NOW
    assert Batch.parse(["u"], ["i"], [1], [value], now=0).times.tolist() == [NOW]


def test_a_date_is_its_midnight_in_utc():
    assert parse_time(date(1970, 1, 2)) == parse_time("1970-01-02") == DAY


@pytest.mark.parametrize("value", ["03-04-2021", "soon", "", -1, math.nan, math.inf, pd.NaT])
def test_what_is_no_time(value):
    with pytest.raises(EventError, match=r"^(row 0: )?timestamp "):
        Batch.parse(["u"], ["i"], [1], [value], NOW)


def test_an_entry_is_dated_only_by_its_own_timestamp():
    given = {"user": 42, "item": "318", "rating": "4.5", "trace": "ignored"}
    assert Event.parse(given, NOW) == Event(Kind.RATE, "42", "318", 4.5, NOW, False)
    assert Event.parse(given | {"timestamp": "5"}, NOW) == Event(
        Kind.RATE, "42", "318", 4.5, 5, True
    )


@pytest.mark.parametrize(
    ("given", "kind", "item"),
    [
        ({"type": "unrate", "item": "i"}, Kind.UNRATE, "i"),
        ({"type": "like", "item": "i"}, Kind.LIKE, "i"),
        ({"type": "forget"}, Kind.FORGET, ""),
    ],
)
def test_other_types_need_no_rating(given, kind, item):
    event = Event.parse({"user": "u"} | given, NOW)
    assert (event.kind, event.item) == (kind, item)
    assert math.isnan(event.rating)


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ({"item": "i", "rating": 1}, "user is missing"),
        ({"user": "u", "rating": 1}, "item is missing"),
        ({"user": "u", "item": "i"}, "rating is missing"),
        ({"type": "unrat", "user": "u", "item": "i"}, "did you mean 'unrate'"),
    ],
)
def test_a_bad_entry_has_its_reason(given, reason):
    with pytest.raises(EventError, match=reason):
        Event.parse(given, NOW)


def test_the_stored_numbers_of_the_kinds_never_change():
    assert [Kind.RATE, Kind.UNRATE, Kind.FORGET, Kind.LIKE] == [0, 1, 2, 3]


@pytest.mark.parametrize("column", [list, tuple, np.array, pd.Series])
@pytest.mark.parametrize("users", [[3, 1, 3], [-5, 2**60 + 1, -5], ["b", "a", "b"]])
def test_any_kind_of_column_gives_the_same_events(column, users):
    batch = Batch.parse(*map(column, [users, ["x", "y", "z"], [1, 2, 3], [7, 8, 9]]), NOW)
    assert events(batch) == [
        rating(str(user), *rest)
        for user, *rest in zip(users, "xyz", [1, 2, 3], [7, 8, 9], strict=True)
    ]


def test_without_ratings_and_times_a_batch_is_undated_likes():
    (like,) = events(Batch.parse(["u"], ["i"], None, None, NOW))
    assert (like.kind, like.time, like.dated) == (Kind.LIKE, NOW, False)


def test_parsing_leaves_the_callers_arrays_alone():
    times = np.array([NOW * 1000])
    Batch.parse(["u"], ["i"], [1], times, NOW)
    assert times[0] == NOW * 1000


@pytest.mark.parametrize(
    ("users", "ratings", "reason"),
    [
        ("ab", [1, 2], "not a single user"),
        (["a"], [1], "1 users but 2 items"),
        (["a", "b"], [1], "2 users but 1 ratings"),
        (["a", "b"], [1, math.nan], "not a finite number"),
        (["a", "b"], 5, "must be a list"),
        (np.zeros((2, 2), int), [1, 2], "one column"),
        ([["a"], ["b"]], [1, 2], "text nor a whole number"),
        (pd.Series(["a", None]), [1, 2], "^row 1: user is missing"),
    ],
)
def test_bad_columns_are_refused(users, ratings, reason):
    with pytest.raises(EventError, match=reason):
        Batch.parse(users, ["x", "y"], ratings, None, NOW)


def test_splitting_and_joining_keeps_every_event_in_order():
    rng = np.random.default_rng(0)
    original = [rating(f"u{rng.integers(5)}", f"i{rng.integers(9)}", k, k) for k in range(40)]
    batch = Batch.of(original)
    parts = [batch.take(slice(*ends)) for ends in [(0, 1), (1, 1), (1, 25), (25, 40)]]
    assert events(Batch.join(parts)) == original
    assert events(batch.take(batch.ratings % 2 == 0)) == original[::2]
    assert parts[0].users.names == [original[0].user]
    assert len(Batch.join([])) == 0


def test_faults_are_ratings_off_the_scale_and_times_over_a_day_ahead():
    batch = Batch.of(
        [
            rating("u", "lowest", 0),
            rating("u", "highest", 10, NOW + DAY),
            rating("u", "low", -0.5),
            rating("u", "high", 11),
            rating("u", "early", 5, NOW + DAY + 1),
            Event(Kind.UNRATE, "u", "gone", math.nan, NOW, True),
        ]
    )
    faults = batch.faults((0, 10), NOW)
    assert list(faults) == [2, 3, 4]
    assert faults[3] == "rating 11 is outside the scale [0, 10]"
    assert "future" in faults[4]
    assert list(batch.faults(None, NOW)) == [4]


def test_a_long_column_of_shared_objects_reads_like_a_list():
    rng = np.random.default_rng(0)
    names = np.array([f"id-{k % 2000}" for k in range(3000)] + [7, "7", "é"], object)
    column = names[rng.integers(len(names), size=60_000)][::2]
    ids = Ids.parse(column, "item")
    assert list(dict.fromkeys(ids.names)) == list(dict.fromkeys(ids.tolist()))
    assert ids.tolist() == [str(name) for name in column]
    for bad, fault in [("", "empty"), ("x" * 2000, "longer"), (None, "missing"), ([], "text")]:
        column = np.full(30_000, "A", object)
        column[-1] = bad
        with pytest.raises(EventError, match=fault):
            Ids.parse(column, "item")
