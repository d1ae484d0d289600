"""Many partitions, on the embedded log, one Redis and a Redis Cluster."""

import json
import random
import re
from contextlib import closing
from pathlib import Path

import pytest
import redis

from streamrec import Client
from streamrec.errors import LogError, QueryError, SettingsError
from streamrec.events import Batch, Event
from streamrec.log import entries, partitions, snapshots
from streamrec.log.append import submit
from streamrec.log.bridge import BridgeCounts
from streamrec.log.partitions import open_logs
from streamrec.log.position import START, EntryId
from streamrec.log.protocol import Change, partition_of
from streamrec.server.run import BackgroundWorker
from streamrec.settings import load_settings
from streamrec.worker import loop
from tests.support.partitioned import any_store, cross, logs_in_use, run, user_in  # noqa: F401
from tests.support.servers import until
from tests.support.stores import built_from, entry, held, random_shop_event, state

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def store(any_store):  # noqa: F811
    return any_store


@pytest.fixture
def logs(store):
    with logs_in_use(store, partitions=3) as opened:
        yield opened


def test_the_hash_is_the_documented_one():
    known = re.findall(r"\| `(.+)` \| (\d+) \| (\d) \|", (DOCS / "reference/events.md").read_text())
    assert ("123456789", str(0xCBF43926), "2") in known  # CRC-32's published check value
    for user, checksum, of_four in known:
        assert (partition_of(user, 2**32), partition_of(user, 4)) == (int(checksum), int(of_four))


def test_the_documented_entries_are_where_they_belong(redis_url):
    section = (DOCS / "reference/events.md").read_text().partition("## Partitions")[2]
    with Client(redis_url=redis_url, partitions=4) as client, redis.from_url(redis_url) as producer:
        for line in re.findall(r"^XADD .*", section, re.MULTILINE):
            producer.execute_command(*line.split())
        assert (held(client, "42"), client.rejected()) == ({"318": 4.5}, [])
    with Client(redis_url=redis_url) as follower:
        assert held(follower, "42") == {"318": 4.5}


def test_they_hold_and_answer_what_one_engine_does(logs, client):
    rng = random.Random(1)
    events = [random_shop_event(rng) for _ in range(600)]
    for start in range(0, 600, 75):
        submit(logs, events[start : start + 70])
        for event in events[start + 70 : start + 75]:
            submit(logs, [event])
        assert state(client) == state(built_from(events[: start + 75]))
    whole = built_from(events)
    for user in "u1", "u2", "u3", "nobody":
        assert client.recommend(user).items == whole.recommend(user).items
        assert client.record(user, "user") == whole.record(user, "user")
    assert client.compact().ratings == client.status().ratings == whole.summary().ratings
    assert [(log.state().length, len(snapshots.kept(log))) for log in logs] == [(1, 2)] * 3
    assert (state(client), client.rejected()) == (state(whole), [])
    with pytest.raises(QueryError, match="several partitions"):
        client.recommend("u1", by="user")


def test_items_go_to_all_and_a_user_s_events_to_one(logs, client):
    user = user_in(1, 3)
    client.rate(user, "A", 4)
    client.upsert_user(user, age=30)
    client.rate_many([user] * 20, range(20), [3] * 20)
    assert [log.state().length for log in logs] == [0, 3, 0]
    assert submit(logs, [{"user": user, "item": "B", "rating": 1}]) == (
        f"0-0,{logs[1].state().last},0-0"
    )
    client.hide("A")
    assert [log.state().length for log in logs] == [1, 5, 1]
    assert client.status().entries == 7


def test_a_misplaced_event_is_rejected_naming_its_stream_and_can_be_resent(logs, client):
    user, other = user_in(2, 3), user_in(0, 3)
    rating = Event.parse({"user": user, "item": "B", "rating": 2}, 5)
    logs[0].append([entry(user=user, item="A", rating=4), entry(user=other, item="A", rating=1)])
    logs[1].append([entry(type="user", user=user, age=3), *entries.packed(Batch.of([rating]))])
    logs[1].append([entry(type="forget", user=other)])
    reasons = [found.reason.rpartition(" ")[2] for found in client.rejected()]
    assert reasons == ["streamrec:events:2-of-3"] * 3 + ["streamrec:events:0-of-3"]
    assert (client.status().ratings, client.status().rejected) == (1, 4)
    assert client.resend_rejected() == 4
    assert (held(client, user), held(client, other)) == ({"A": 4, "B": 2}, {})
    assert (client.record(user, "user").attributes, client.rejected()) == ({"age": "3"}, [])


def test_a_producer_s_item_event_counts_in_the_first_partition_and_is_rejected_elsewhere(
    logs, client
):
    logs[0].append([entry(type="item", item="A", title="First")])
    logs[2].append([entry(type="item", item="B", title="Third")])
    (found,) = client.rejected()
    assert (found.fields["item"], found.reason.split()[-1]) == ("B", "streamrec:events:0-of-3")
    assert (client.record("A").title, client.record("B")) == ("First", None)
    assert client.resend_rejected() == 1
    assert (client.record("B").title, client.rejected()) == ("Third", [])


def test_forgetting_drops_what_another_partition_set_aside(logs, client):
    logs[0].append([entry(user=user_in(1, 3), item="A", rating=4)])
    assert len(client.rejected()) == 1
    client.forget(user_in(1, 3))
    assert client.rejected() == []


def test_recorded_settings_reach_every_partition(logs, client):
    client.configure(scale=(1, 5), event_types={"share": 0.5})
    for log in logs:
        user = user_in(log.partition, 3)
        log.append([entry(user=user, item="A", rating=9), entry(type="share", user=user, item="B")])
    assert [found.fields["rating"] for found in client.rejected()] == ["9"] * 3
    assert client.status().ratings == 3
    client.clear_rejected()
    assert client.status().rejected == 0


def test_the_count_is_recorded_by_the_first_write(store):
    with Client(**store) as early, Client(**store, partitions=2) as first:
        assert early.scale() is None
        first.rate("u", "A", 1)
        early.rate("u", "B", 2)
        assert held(first) == {"A": 1, "B": 2}
        assert "*-of-2" in early.store
    for other in 1, 3:
        with pytest.raises(SettingsError, match=f"set to {other} here, but is 2 in the log"):
            open_logs(load_settings(**store, partitions=other))


def test_a_log_that_was_begun_with_one_partition_keeps_it(store, log):
    log.append([entry(user="u", item="A", rating=1)])
    with Client(**store, partitions=2) as client, pytest.raises(SettingsError, match="is 1 in"):
        client.rate("u", "B", 1)
    with Client(**store, partitions=1) as client:
        client.rate("u", "B", 2)
        assert (held(client), log.record("partitions")) == ({"A": 1, "B": 2}, None)


def test_a_damaged_count_is_not_taken_for_one(logs, log, settings):
    assert log.swap("partitions", log.record("partitions"), Change(b"?"))
    with pytest.raises(LogError, match="damaged"):
        partitions.count(settings)


def test_a_loss_in_one_partition_is_named_and_repaired(logs, client):
    user = user_in(2, 3)
    last = logs[2].append([entry(user=user, item=item, rating=1) for item in "AB"])
    logs[2].trim(last)
    (problem,) = client.status().problems
    assert problem.startswith("partition 2: events are missing")
    with pytest.raises(LogError, match="cannot repartition: events are missing"):
        client.repartition(2)
    assert client.repair().missing == 1
    assert (client.status().problems, held(client, user)) == ([], {"B": 1})


def test_ingest_and_export_cover_all_partitions(store, capsys):
    lines = [f"u{n % 17},i{n % 23},{1 + n % 5},{n + 1}" for n in range(200)]
    Path("in.csv").write_text("\n".join(["user,item,rating,timestamp", *lines]))
    run(store, "ingest", "in.csv", "--partitions", 4)
    run(store, "export", "out.jsonl")
    run(store, "ingest", "out.jsonl", "--namespace", "copy")
    capsys.readouterr()
    run(store, "status", "--json")
    assert json.loads(capsys.readouterr().out)["ratings"] == 200
    with Client(**store) as client, Client(**store, namespace="copy") as copy:
        assert state(client) == state(copy)


def test_a_bridge_routes_each_entry_once(store, logs, client, redis_url):
    rng = random.Random(2)
    events = [random_shop_event(rng) for _ in range(200)]
    with redis.from_url(redis_url) as theirs:
        for event in [*events, {"type": "login"}, {"user": "u1", "item": "A", "rating": "?"}]:
            theirs.xadd("theirs", event)
    assert cross(store, redis_url) == BridgeCounts(appended=200, skipped=1, set_aside=1)
    lengths = [log.state().length for log in logs]
    assert (cross(store, redis_url), [log.state().length for log in logs]) == (
        BridgeCounts(),
        lengths,
    )
    assert (state(client), len(client.rejected())) == (state(built_from(events)), 1)


def test_a_partition_out_of_range_is_refused(logs, settings):
    with closing(partitions.open_partition(settings, 2)) as log:
        assert (log.partition, log.partitions, log.latest(EntryId(9, 9))) == (2, 3, START)
    with pytest.raises(SettingsError, match="no partition 3"):
        partitions.open_partition(settings, 3)


def test_a_running_worker_repairs_a_partition_whose_stream_was_deleted(redis_cluster_url):
    store, users = {"redis_url": redis_cluster_url, "port": 0}, [user_in(n, 2) for n in (0, 1)]
    with (
        BackgroundWorker(load_settings(**store, partitions=2)),
        Client(**store) as client,
        redis.RedisCluster.from_url(redis_cluster_url) as other,
    ):
        client.rate_many(users, ["A", "B"], [1, 2])
        assert client.status().ratings == 2
        other.delete("streamrec:events:1-of-2")
        until(lambda: other.xlen("streamrec:events:1-of-2"))
        until(lambda: not client.status().problems)
        other.xadd("streamrec:events", {"user": users[0], "item": "C", "rating": 3})
        assert "still sends to" in client.status().problems[0]
        assert client.repartition(2).late == 1
        assert [held(client, user) for user in users] == [{"A": 1, "C": 3}, {"B": 2}]
    with Client(**store) as client:
        assert (client.status().ratings, client.status().problems) == (3, [])


def test_a_running_worker_records_a_lost_count_again(redis_url, monkeypatch):
    monkeypatch.setattr(loop, "_IN_USE_SECONDS", 0.05)
    store, users = {"redis_url": redis_url, "port": 0}, [user_in(n, 2) for n in (0, 1)]
    with BackgroundWorker(load_settings(**store, partitions=2)), redis.from_url(redis_url) as other:
        with Client(**store) as client:
            client.rate_many(users, ["A", "B"], [1, 2])
            assert client.status().ratings == 2
        late = {"user": users[0], "item": "C", "rating": 3}
        other.pipeline().flushall().xadd("streamrec:events", late).execute()
        until(lambda: partitions.count(load_settings(**store)) == 2, 10)
        until(lambda: other.exists("{streamrec:events:1-of-2}:workers"))
        until(lambda: other.exists("{streamrec:events:0-of-2}:workers"))
        with Client(**store) as client:
            until(lambda: all(other.xlen(f"streamrec:events:{n}-of-2") for n in (0, 1)))
            assert client.repartition(2).late == 1
    with Client(**store) as client:
        assert [held(client, user) for user in users] == [{"A": 1, "C": 3}, {"B": 2}]
