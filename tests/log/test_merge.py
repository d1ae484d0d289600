"""Merging a guest into a user, within a partition and across two."""

from contextlib import suppress
from itertools import count

import pytest

from streamrec import Client
from streamrec.errors import EventError, LogError
from streamrec.events import Batch
from streamrec.log import append
from streamrec.log.merge import merge
from tests.support.partitioned import logs_in_use, run, user_in
from tests.support.serving import serving
from tests.support.stores import built_from, entry, held, state

GUEST, USER = user_in(0, of=2), user_in(1, of=2)
AS_GUEST = [
    {"type": "view", "item": "A", "timestamp": 10, "recommendation": "r1"},
    {"type": "purchase", "item": "A", "timestamp": 20, "order": "7", "value": 2.5},
    {"item": "B", "rating": 9, "timestamp": 30},
    {"item": "C", "rating": 1, "timestamp": 5},
]
AS_USER = [
    {"type": "view", "item": "A", "timestamp": 1},
    {"item": "C", "rating": 4, "timestamp": 6},
]
BEFORE = [event | {"user": GUEST} for event in AS_GUEST] + [e | {"user": USER} for e in AS_USER]


def merged(*more):
    return state(built_from([event | {"user": USER} for event in [*AS_USER, *AS_GUEST, *more]]))


@pytest.fixture(params=[1, 2])
def logs(store, request):
    with logs_in_use(store, partitions=request.param) as opened, Client(**store) as client:
        client.configure(scale=(1, 10))
        append.submit(opened, BEFORE)
        yield opened


def stored_by(client, user):
    return Batch.join([batch.take(append.rows_of(batch, [user])) for batch in client.dump()])


def test_it_equals_the_user_having_done_it_all_however_often_it_runs(store, logs, client):
    client.unrate(GUEST, "D", 40)
    client.upsert_user(GUEST, country="FR")
    client.configure(scale=(1, 5))
    for _ in range(2):
        run(store, "merge", GUEST, USER)
        assert (state(client), client.rejected()) == (merged(), [])


def test_an_interrupted_merge_loses_nothing_and_can_be_finished(logs, client, monkeypatch):
    def fail(*_):
        raise LogError("the store went away")

    with monkeypatch.context() as patch, pytest.raises(LogError):
        patch.setattr(append, "send", fail)
        client.merge(GUEST, into=USER)
    assert sorted(held(client, GUEST)) == ["A", "B", "C"]
    client.merge(GUEST, into=USER)
    assert state(client) == merged()


def test_what_the_guest_does_during_the_merge_is_kept(logs, client):
    late = {"type": "cart", "item": "E", "timestamp": 50}

    def read(guest):
        events = stored_by(client, guest)
        logs[0].append([entry(**late, user=guest)])
        return events

    assert merge(logs, GUEST, USER, read).events == len(AS_GUEST) + 1
    assert state(client) == merged(late)


def test_a_crash_after_the_forget_loses_nothing_that_came_during_the_read(
    logs, client, monkeypatch
):
    late, send = {"type": "cart", "item": "E", "timestamp": 50}, append.send

    def read(guest):
        events = stored_by(client, guest)
        logs[0].append([entry(**late, user=guest)])
        return events

    def send_and_fail(*given):
        send(*given)
        raise LogError("the store went away")

    with monkeypatch.context() as patch, pytest.raises(LogError):
        patch.setattr(append, "send", send_and_fail)
        merge(logs, GUEST, USER, read)
    assert state(client) == merged(late)


def test_what_comes_just_before_the_forget_is_kept(logs, client, monkeypatch):
    late, send = {"type": "cart", "item": "E", "timestamp": 50}, append.send

    def send_second(*given):
        logs[0].append([entry(**late, user=GUEST)])
        return send(*given)

    monkeypatch.setattr(append, "send", send_second)
    merge(logs, GUEST, USER, lambda guest: stored_by(client, guest))
    assert state(client) == merged(late)


class FailingLog:
    """A log whose writes share a countdown. At 0 one fails, before or after it takes effect."""

    def __init__(self, log, countdown, takes_effect):
        self._log, self._countdown, self._takes_effect = log, countdown, takes_effect

    def __getattr__(self, name):
        found = getattr(self._log, name)

        def write(*given):
            if next(self._countdown):
                return found(*given)
            if self._takes_effect:
                found(*given)
            raise LogError("the store went away")

        return write if name in ("append", "swap") else found


@pytest.mark.parametrize("takes_effect", [False, True])
def test_it_can_be_retried_after_a_failure_of_any_write(logs, client, monkeypatch, takes_effect):
    sent, send = [], append.send

    def guest_does_something():
        sent.append({"type": "cart", "item": f"E{len(sent)}", "timestamp": 50})
        logs[0].append([entry(**sent[-1], user=GUEST)])

    def send_second(*given):
        guest_does_something()
        return send(*given)

    monkeypatch.setattr(append, "send", send_second)
    for writes in count():
        guest_does_something()
        countdown = count(writes, -1)
        with suppress(LogError):
            failing = [FailingLog(log, countdown, takes_effect) for log in logs]
            merge(failing, GUEST, USER, lambda guest: stored_by(client, guest))
            break
        merge(logs, GUEST, USER, lambda guest: stored_by(client, guest))
        assert state(client) == merged(*sent), writes
    assert writes >= 3


def test_a_retry_copies_nothing_of_a_guest_who_was_forgotten_since(logs, client, monkeypatch):
    def fail(*_):
        logs[0].append([entry(type="cart", item="E", timestamp=50, user=GUEST)])
        raise LogError("the store went away")

    with monkeypatch.context() as patch, pytest.raises(LogError):
        patch.setattr(append, "send", fail)
        client.merge(GUEST, into=USER)
    client.forget(GUEST)
    client.merge(GUEST, into=USER)
    assert state(client) == merged()


def test_a_user_who_is_forgotten_meanwhile_stays_forgotten(logs, client):
    def read(guest):
        events = stored_by(client, guest)
        client.forget(USER)
        return events

    merge(logs, GUEST, USER, read)
    assert state(client) == ([], [])


def test_a_merge_into_oneself_is_refused(logs, client):
    with pytest.raises(EventError, match="into itself"):
        merge(logs, 7, "7", lambda guest: stored_by(client, guest))


@pytest.mark.parametrize("partitions", [1, 2])
def test_through_a_worker(partitions):
    with serving(BEFORE, port=0, partitions=partitions) as http, Client() as client:
        reply = http.post("/v1/merge", json={"user": GUEST, "into": "other"}).raise_for_status()
        assert reply.json()["events"] == len(AS_GUEST)
        client.merge("other", into=USER)
        assert state(client) == merged()
