from pathlib import Path

import numpy as np
import pytest

from streamrec.errors import EventError, FileError, NoDataError
from streamrec.evaluation import Dataset
from streamrec.events import Batch, Event


def rows(data):
    return [data.events.event(row)[1:5] for row in range(len(data))]


def test_only_the_rating_that_stands_is_a_row():
    Path("events.csv").write_text(
        "type,user,item,rating,timestamp\n"
        "rate,bob,A,5,30\nrate,bob,A,1,10\nrate,bob,A,5,30\n"
        "rate,ann,B,2,10\nunrate,ann,B,,20\nrate,ann,C,4,10\n"
        "rate,cy,A,3,10\nforget,cy,,,20\n"
    )
    data = Dataset.read("events.csv")
    assert rows(data) == [("ann", "C", 4, 10), ("bob", "A", 5, 30)]
    assert (data.events.users.names, data.events.items.names) == (["ann", "bob"], ["A", "C"])


def test_the_order_of_a_file_does_not_matter():
    columns = ["b", "a", "b", "c"], ["y", "y", "x", "z"], [1, 2, 3, 4], [5, 6, 7, 8]
    backwards = Dataset.from_columns(*(column[::-1] for column in columns))
    assert rows(Dataset.from_columns(*columns)) == rows(backwards)


@pytest.mark.parametrize(
    ("ratings", "scale", "likes"),
    [
        ([1, 3, 4, 5], None, [False, False, True, True]),
        ([1, 3, 4, 5], (0, 10), [False] * 4),
        ([0, 6, 7, 10], None, [False, False, True, True]),
        ([1, 1, 2, 3500], None, [True] * 4),
        (None, None, [True] * 4),
    ],
)
def test_a_like_is_what_the_core_calls_one(ratings, scale, likes):
    data = Dataset.from_columns(["ann"] * 4, list("abcd"), ratings, scale=scale)
    assert data.likes.tolist() == likes
    assert not data.is_dated


def test_bad_input_is_refused():
    Path("ratings.csv").write_text("user,item,rating\nann,A,4\nann,B,9\n")
    with pytest.raises(FileError, match="line 3: rating 9 is outside"):
        Dataset.read("ratings.csv", scale=(1, 5))
    with pytest.raises(EventError, match="row 0"):
        Dataset.from_columns(["ann"], ["A"], [9], scale=(1, 5))
    with pytest.raises(NoDataError):
        Dataset.from_columns([], [], [])


def test_behaviour_is_a_row_each_time_and_has_nothing_to_predict():
    def event(kind, item, time, **more):
        return Event.parse({"type": kind, "user": "ann", "item": item, "timestamp": time} | more, 0)

    events = [event("rate", "A", 1, rating=2), event("purchase", "A", 2)]
    events += [event("purchase", "B", 3), event("view", "B", 4), event("rate", "C", 5, rating=5)]
    data = Dataset.of([Batch.of(events)])
    assert data.times.tolist() == [1, 2, 3, 4, 5]
    assert np.array_equal(data.ratings, [2, np.nan, np.nan, np.nan, 5], equal_nan=True)
    assert data.likes.tolist() == [False, True, True, True, True]


def test_an_export_brings_its_scale_and_catalog_and_own_types_can_be_named():
    Path("backup.jsonl").write_text(
        '{"streamrec":1,"scale":[0,10]}\n{"type":"item","item":"Z","title":"Zorro"}\n'
        '{"user":"ann","item":"A","rating":4}\n{"type":"share","user":"ann","item":"B"}\n'
    )
    data = Dataset.read("backup.jsonl", event_types={"share": 0.8})
    assert (data.scale.low, data.scale.high) == (0, 10)
    assert data.all_items == ["A", "B", "Z"]
    assert Dataset.read("backup.jsonl", scale=(1, 5), event_types={"share": 1}).scale.high == 5
