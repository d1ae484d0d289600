"""Events that are set aside, and sending them again."""

import pytest

from streamrec import Client
from streamrec.catalog import MAX_RECORD_LENGTH
from streamrec.events import Batch
from streamrec.log import entries
from tests.support.stores import entry, held, replayed


@pytest.fixture
def client(store):
    with Client(**store, scale=(1, 5)) as opened:
        opened.rate("u", "A", 3, timestamp=100)
        yield opened


def test_each_is_kept_once_with_its_fields_and_reason(client, log, settings):
    source = log.append([entry(user="u", item=b"\xff", rating=4, shop="north")])
    for _ in range(3):
        replayed(log, settings)
    (found,) = client.rejected()
    assert (found.entry, found.time) == (str(source), source.time)
    assert found.fields == {"user": "u", "item": "\\xff", "rating": "4", "shop": "north"}
    assert "item" in found.reason and "Unicode" in found.reason


def test_resending_keeps_first_times_and_leaves_what_still_fails(client, log):
    arrival = log.append([entry(user="u", item="B", rating=9), entry(user="u", item="C", rating=9)])
    log.append(list(entries.packed(Batch.parse(["u"], ["D"], [8], [200], 0))))
    log.append([entry(user="u", item="E", rating="five"), entry(user="u", item="F", rating=99)])
    client.rate("u", "B", 2, timestamp=arrival.time + 1)
    assert (client.resend_rejected(), client.status().rejected) == (0, 5)

    client.configure((0, 10))
    assert (client.resend_rejected(), client.resend_rejected()) == (3, 0)
    assert [(rated.item, rated.rating, rated.timestamp) for rated in client.history("u")] == [
        ("B", 2, arrival.time + 1),
        ("C", 9, arrival.time),
        ("D", 8, 200),
        ("A", 3, 100),
    ]
    assert [found.fields["item"] for found in client.rejected()] == ["E", "F"]
    assert client.status().rejected == 2


def test_resending_cannot_bring_back_a_forgotten_user(client, log):
    log.append([entry(user="u", item="B", rating=9), entry(user="v", item="u", rating=9)])
    assert len(client.rejected()) == 2
    client.forget("u")
    log.append([entry(user="u", item="C", rating=9)])
    client.configure(None)
    assert client.resend_rejected() == 2
    assert (held(client), held(client, "v")) == ({"C": 9}, {"u": 9})


def test_a_huge_event_is_kept_short_and_never_resent_in_part(client, log):
    log.append([entry(user="u", item="B", rating="9" + "0" * 20_000 + "e-20000")])
    assert len(client.rejected()[0].fields["rating"]) < 17_000
    client.configure(None)
    assert client.resend_rejected() == 0


def test_cleared_events_stay_cleared(client, log, settings):
    log.append([entry(nonsense="")])
    client.clear_rejected()
    replayed(log, settings)
    assert (client.rejected(), client.status().rejected) == ([], 0)


def test_an_update_that_makes_a_record_too_long_is_set_aside_in_its_turn(client, log, settings):
    half = "x" * (MAX_RECORD_LENGTH // 2)
    client.update_item("A", one=half)
    follower = replayed(log, settings)
    client.update_item("A", two=half)
    log.append([entry(user="u", item="B", rating=9)])
    client.update_item("A", stock=1)
    follower.catch_up()
    fresh = replayed(log, settings)
    update, rating = client.rejected()
    assert (update.fields["type"], update.fields["item"]) == ("update-item", "A")
    assert "longer than 100,000 characters" in update.reason and rating.fields["item"] == "B"
    for replay in follower, fresh:
        assert replay.engine.record("A").attributes == {"one": half, "stock": 1}
