"""What an export keeps of a whole engine."""

import random
from pathlib import Path

import pytest

from streamrec import Recommender
from streamrec.errors import FileError
from streamrec.events import Kind
from streamrec.files import Recorded, read_ratings, write_ratings

USERS, ITEMS = "abcdef", "ABCDEFGH"


def act(engines, seed, events):
    """Send the engines the same events, with many at equal times and out of order."""
    chance = random.Random(seed)
    for _ in range(events):
        user, item, time = chance.choice(USERS), chance.choice(ITEMS), chance.randrange(1, 20)
        what = chance.choice(["view", "click", "purchase", "dwell", "dwell", "unrate", 2])
        seconds = chance.randrange(400)
        for engine in engines:
            if what == "unrate":
                engine.unrate(user, item, time)
            elif what == 2:
                engine.rate(user, item, what, time)
            else:
                engine.track(user, item, what, time, seconds)


def restored(path):
    copy = Recommender()
    with read_ratings(path) as source:
        for batch in source.batches():
            copy.apply(batch)
    assert source.bad == []
    copy.apply_catalog(source.catalog)
    return copy, source


def histories(engine):
    return [engine.history(user) for user in USERS]


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_table_has_every_rating_and_interaction(name):
    act([original := Recommender()], 1, 200)
    stored = sum((batch.kinds != Kind.UNRATE).sum() for batch in original.dump())
    assert write_ratings(name, original.dump(20)) == stored > original.summary().ratings
    assert histories(restored(name)[0]) == histories(original)


def test_json_lines_gives_an_engine_that_goes_on_alike():
    act([original := Recommender()], 2, 200)
    original.upsert_item("A", title="Ä\n\u2028", categories=["x > y"], type="hide", user=1.5)
    original.upsert_user("a", age=3, member=True)
    original.hide("A")
    original.hide("unrated")
    settings = Recorded((1, 5), {"share": 0.8}, 86_400, {"for-you": {"trend": 1 / 3}})
    write_ratings("out.jsonl", original.dump(), original.dump_catalog(), settings)
    copy, source = restored("out.jsonl")
    assert source.settings == settings
    assert sorted(copy.dump_catalog()) == sorted(original.dump_catalog())
    for seed in range(5):
        assert histories(copy) == histories(original)
        act([original, copy], seed, 15)


def test_a_catalog_alone():
    Path("in.jsonl").write_text('{"type": "item", "item": 7, "title": "Pot"}\n')
    assert restored("in.jsonl")[0].record("7").title == "Pot"


def test_a_forget_removes_only_the_records_above_it():
    lines = [("user", "a"), ("forget", "a"), ("forget", "b"), ("user", "b")]
    text = "".join(f'{{"type": "{kind}", "user": "{user}"}}\n' for kind, user in lines)
    Path("in.jsonl").write_text(text + '{"user": "c", "item": "A", "rating": 1}')
    assert [event.id for event in restored("in.jsonl")[0].dump_catalog()] == ["b"]


def test_a_line_with_a_user_and_an_item_never_changes_the_catalog(read):
    assert read('{"type": "user", "user": "a", "item": "A", "rating": 4}').rows[0][2] == 4
    assert "unknown event type" in read('{"type": "hide", "user": "a", "item": "A"}').bad[0].reason


def test_bad_lines_keep_their_numbers(read):
    lines = ['{"type": "hide", "item": ""}', '{"user": 1, "item": 2, "rating": "x"}']
    assert [line for line, _ in read("\n".join(lines)).bad] == [1, 2]


@pytest.mark.parametrize(
    ("line", "cause"),
    [('{"streamrec": 3}', "upgrade"), ('{"streamrec": 1, "scale": [5, 1]}', "scale")],
)
def test_settings_that_cannot_be_read(read, line, cause):
    with pytest.raises(FileError, match=cause):
        read(line)
