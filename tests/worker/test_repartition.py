"""`streamrec repartition`."""

import json
import random
import shutil
from itertools import count
from pathlib import Path

import pytest
import redis

from streamrec import Client
from streamrec.errors import LogError, SettingsError
from streamrec.log import partitions
from streamrec.log.append import submit
from streamrec.log.backends.sqlite import SqlitePool
from streamrec.log.bridge import BridgeCounts
from streamrec.log.records import Heartbeat
from streamrec.worker import loop
from tests.support.partitioned import any_store, cross, logs_in_use, run, user_in  # noqa: F401
from tests.support.stores import built_from, entry, held, random_shop_event, state

embedded = pytest.mark.parametrize("any_store", ["sqlite"], indirect=True)


@pytest.fixture
def store(any_store):  # noqa: F811
    return any_store


def fill(store, seed, size=150, **more):
    rng = random.Random(seed)
    events = [random_shop_event(rng) for _ in range(size)]
    with logs_in_use(store, **more) as logs:
        submit(logs, events)
    return events


def test_nothing_is_lost_or_brought_back_on_the_way_there_and_back(store, client, log):
    events = fill(store, 0)
    log.append([entry(user="bad", item="A", rating="?")])
    client.configure(scale=(0, 6), event_types={"share": 0.5})
    for seed, number in enumerate([4, 2, 4, 1, 2], start=1):
        with Client(**store) as operator:
            assert operator.repartition(number).ratings == built_from(events).summary().ratings
        assert state(client) == state(built_from(events))
        events += fill(store, seed, partitions=number)
        assert (client.status().problems, client.status().rejected) == ([], 1)
    assert (client.scale(), client.event_types()["share"]) == ((0, 6), 0.5)
    assert [found.fields["user"] for found in client.rejected()] == ["bad"]


def test_a_client_that_slept_through_two_moves_does_not_answer_from_before(store, client):
    client.rate("u", "A", 1)
    client.rate("other", "A", 1)
    assert held(client) == {"A": 1}
    with Client(**store) as operator:
        operator.repartition(2)
        operator.forget("u")
        operator.repartition(1)
    assert held(client) == {}


def test_a_late_undated_rating_does_not_undo_a_newer_one(client, log):
    client.repartition(2)
    arrived = log.append([entry(user="u", item="A", rating=1)]).time
    client.rate("u", "A", 2, timestamp=arrived + 1)
    assert (client.repartition(2).late, held(client)) == (1, {"A": 2})


def test_ratings_outside_a_later_scale_move_too(client):
    client.rate("u", "A", 9)
    client.configure(scale=(1, 5))
    client.repartition(2)
    assert held(client) == {"A": 9}


def test_events_for_former_streams_are_noticed_and_brought_over(store, client, log, capsys):
    client.rate_many(["u", "gone"], ["A", "A"], [1, 1])
    run(store, "repartition", 3)
    assert "Moved 2 ratings from 1 to 3 partitions" in capsys.readouterr().out
    late = [entry(user="u", item="B", rating=2), entry(type="forget", user="gone")]
    log.append([*late, entry(type="item", item="B", title="Late"), entry(user="u", item="C")])
    (problem,) = client.status().problems
    assert log.name in problem
    assert "streamrec repartition 3" in problem
    run(store, "repartition", 3, "--json")
    assert json.loads(capsys.readouterr().out)["late"] == 3
    assert (held(client), held(client, "gone")) == ({"A": 1, "B": 2}, {})
    assert (client.record("B").title, len(client.rejected())) == ("Late", 1)
    assert (client.status().problems, client.repartition(3).late) == ([], 0)


def test_a_late_forget_does_not_erase_what_followed_it(settings, client):
    client.repartition(3)
    client.repartition(2)
    user = user_in(2, 3)
    with partitions.opened(settings, 3) as former:
        forget = {"type": "forget", "user": user}
        with pytest.raises(SettingsError, match="out of use"):
            submit(former, [forget])
        with pytest.MonkeyPatch.context() as patch:  # as a writer that had just been let through
            patch.setattr("streamrec.log.settings.agreed", lambda log, named: named)
            submit(former, [forget, {"user": user, "item": "A", "rating": 1}])
    client.repartition(2)
    assert held(client, user) == {"A": 1}


def test_what_producers_sent_to_the_new_streams_early_wins(settings, client):
    user = user_in(1, 2)
    client.rate(user, "A", 1)
    client.upsert_item("A", title="Old")
    with partitions.opened(settings, 2) as new:
        new[1].append([entry(type="forget", user=user), entry(user=user, item="B", rating=2)])
        for log in new:
            log.append([entry(type="item", item="A", title="New")])
    client.repartition(2)
    assert (held(client, user), client.record("A").title) == ({"B": 2}, "New")


def test_a_bridge_goes_on_where_it_was(store, client, redis_url):
    with redis.from_url(redis_url) as theirs:
        for turn, number in enumerate([3, 1, 2, 3]):
            theirs.xadd("theirs", {"user": f"u{turn}", "item": "A", "rating": 1})
            assert cross(store, redis_url) == BridgeCounts(appended=1)
            client.repartition(number)
    assert (cross(store, redis_url), client.status().ratings) == (BridgeCounts(), 4)


@embedded
def test_former_files_keep_nothing_of_a_forgotten_user(client):
    client.rate("someone-private", "A", 1)
    client.repartition(2)
    client.forget("someone-private")
    client.compact()
    assert not any(b"someone-private" in file.read_bytes() for file in Path("data").iterdir())


@embedded
def test_it_refuses_while_a_worker_runs_and_bad_numbers(client, log):
    client.rate("u", "A", 1)
    beat = Heartbeat(worker="w", host="", port=0, position=None, problems=[])
    log.announce("w", beat.model_dump_json().encode(), 60)
    with pytest.raises(LogError, match="while a worker runs"):
        client.repartition(2)
    for number in 0, 257:
        with pytest.raises(SettingsError, match="invalid number of partitions"):
            client.repartition(number)
    assert held(client) == {"A": 1}


@embedded
def test_a_worker_that_was_overlooked_ends(client, log, settings, monkeypatch):
    monkeypatch.setattr(loop, "_IN_USE_SECONDS", 0)
    overlooked = loop.Worker(log, settings, ("", 0))
    client.repartition(2)
    with pytest.raises(SettingsError, match="out of use"):
        overlooked.run()


class KilledError(BaseException):
    pass


@embedded
def test_it_can_be_cut_off_before_any_write_and_run_again(store, monkeypatch):
    expected = state(built_from(fill(store, 7, 60, partitions=2)))
    with logs_in_use(store) as logs:
        logs[0].append([entry(user="bad", item="A", rating="?")])
    writing, refusals = SqlitePool.writing, 0
    for allowed in count():
        copy = {"data_dir": shutil.copytree("data", f"copy-{allowed}")}
        writes = count()

        def limited(link, writes=writes, allowed=allowed):
            if next(writes) >= allowed:
                raise KilledError
            return writing(link)

        with monkeypatch.context() as patch, Client(**copy) as client:
            patch.setattr(SqlitePool, "writing", limited)
            try:
                client.repartition(1)
                break
            except KilledError:
                pass
        with Client(**copy) as client:
            try:
                assert state(client) == expected
            except SettingsError as error:
                refusals += "run `streamrec repartition 1` again" in str(error)
                with pytest.raises(SettingsError, match="is not finished"):
                    client.repartition(3)
            client.repartition(1)
            assert (state(client), client.status().problems) == (expected, [])
            assert len(client.rejected()) == 1
    assert 10 < refusals < allowed
