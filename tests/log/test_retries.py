"""Writes that go by the order of the log: they win, and a second copy of one changes nothing."""

import time

import pytest

from streamrec.log import keys, snapshots
from streamrec.log.append import submit
from streamrec.log.position import START
from tests.support.serving import post, serving
from tests.support.stores import entry, held, replayed, snapshot, state

WRITES = {
    "rate": lambda client: client.rate("u", "A", 2),
    "rate_many": lambda client: client.rate_many(["u"] * 20, ["A"] * 20, [2] * 20),
    "unrate": lambda client: client.unrate("u", "A"),
    "forget": lambda client: client.forget("u"),
    "upsert": lambda client: client.upsert_item("A", stock=1),
    "update": lambda client: client.update_item("A", stock=1),
    "delete": lambda client: client.delete_item("A"),
    "hide": lambda client: client.hide("A"),
}


def tomorrow_morning():
    return time.time() + 9 * 3600


@pytest.mark.parametrize("write", ["rate", "rate_many", "unrate"])
def test_an_undated_edit_beats_a_rating_that_is_dated_ahead(client, write):
    client.rate("u", "A", 5, tomorrow_morning())
    client.rate("u", "B", 1)
    WRITES[write](client)
    assert held(client) == ({"B": 1} if write == "unrate" else {"A": 2, "B": 1})


def test_over_http_it_does_too_and_a_retry_names_its_key():
    edit, headers = {"user": "u", "item": "A", "rating": 2}, {"Idempotency-Key": "first"}

    def rating():
        return http.get("/v1/history", params={"user": "u", "fresh": True}).json()["ratings"][0]

    with serving([edit | {"rating": 5, "timestamp": tomorrow_morning()}], port=0) as http:
        http.post("/v1/events", json=edit, headers=headers).raise_for_status()
        assert rating()["rating"] == 2
        post(http, [edit | {"rating": 3}])
        http.post("/v1/events", json=edit, headers=headers).raise_for_status()
        assert rating()["rating"] == 3


@pytest.mark.parametrize("write", WRITES)
def test_a_write_that_is_sent_twice_undoes_nothing_between(client, log, settings, write):
    client.rate("u", "A", 5)
    WRITES[write](client)
    _, sent = log.read(START, 9).entries[-1]
    rating, record = entry(user="u", item="A", rating=4), entry(type="item", item="A", stock=7)
    log.append([rating, record, entry(type="unhide", item="A")])
    expected = state(replayed(log, settings).engine)
    snapshot(log, settings)
    log.append([sent])

    assert state(client) == expected
    log.drop_blob(snapshots.kept(log)[0].name)
    assert state(replayed(log, settings).engine) == expected
    assert held(client) == {"A": 4}


def test_a_producer_may_give_keys_of_its_own(client, log):
    forget = entry(type="forget", user="u", **{"streamrec:key": "a"})
    record = entry(type="item", item="A", **{"streamrec:key": "b"})
    log.append([forget, entry(user="u", item="A", rating=4), forget, record])
    assert (held(client), client.record("A").attributes) == ({"A": 4}, {})


def test_a_key_that_is_used_again_for_other_events_loses_none(client, log):
    for item in "AB":
        submit([log], [{"user": "u", "item": item, "rating": 1}], "the same")
    assert held(client) == {"A": 1, "B": 1}


def test_only_the_latest_keys_are_remembered(monkeypatch):
    monkeypatch.setattr(keys, "REMEMBERED", 2)
    recent = keys.RecentKeys()
    assert [recent.add(key) for key in (b"a", b"b", b"a", b"c")] == [True, True, False, True]
    restored = keys.RecentKeys(bytes(recent))
    assert [restored.add(key) for key in (b"b", b"c", b"a")] == [False, False, True]
