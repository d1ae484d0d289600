"""Producers write to a store that has lost entries, before the worker has noticed."""

import time
from functools import partial

import pytest

from streamrec import Client
from streamrec.errors import LogError
from streamrec.events import Kind
from streamrec.log import append, entries, keys, snapshots
from streamrec.log import settings as log_settings
from streamrec.log.position import START
from streamrec.log.records import Rules
from streamrec.server.run import BackgroundWorker
from streamrec.worker import maintenance
from streamrec.worker.pacing import Pacer
from streamrec.worker.restore import Restore
from streamrec.worker.self_repair import SelfRepair, is_needed
from tests.support.servers import until
from tests.support.site import STREAM
from tests.support.stores import entry, replayed, snapshot, state
from tests.worker.test_self_repair import HARMS, catch_up, settle


def test_the_first_write_to_an_emptied_store_resets_no_recorded_setting(site):
    site.client.configure((1, 5), event_types={"share": 0.5})
    site.client.track("u", "A", "share")
    holder = replayed(site.log, site.settings)
    expected = holder.rules
    site.redis.flushall()
    with Client(**site.store, scale=(1, 5)) as producer:
        producer.rate("u", "B", 4)
    holder.catch_up()
    maintenance.restore(site.log, holder)
    assert replayed(site.log, site.settings).rules == holder.rules == expected
    assert site.client.event_types()["share"] == 0.5


@pytest.mark.parametrize("harm", HARMS)
def test_a_setting_changed_after_a_loss_stands_beside_those_that_were_lost(site, harm):
    site.client.configure((1, 5), event_types={"share": 0.5})
    site.redis.save()
    site.client.configure(event_types={"share": 0.6, "save": 0.7})
    log_settings.set_weights([site.log], "before", {"a": 1})
    holder = replayed(site.log, site.settings)
    HARMS[harm](site)
    site.client.configure((0, 10))
    log_settings.set_weights([site.log], "after", {"b": 2})
    holder.catch_up()
    maintenance.restore(site.log, holder)
    rules = replayed(site.log, site.settings).rules
    assert (rules.scale, rules.event_types) == ((0, 10), {"share": 0.6, "save": 0.7})
    assert rules.weights == {"before": {"a": 1}, "after": {"b": 2}}
    assert rules == holder.rules


def test_a_write_that_is_retried_after_a_failover_counts_once_for_the_next_worker(site):
    purchase = {"type": "purchase", "user": "u", "item": "B", "streamrec:key": "once"}
    site.rate("A")
    site.client.configure((1, 5))
    snapshot(site.log, site.settings)
    site.redis.save()
    with BackgroundWorker(site.settings) as running:
        site.redis.xadd(STREAM, purchase)
        catch_up(running)
        expected = state(running.worker.engine)
        site.server.restart()
        site.redis.xadd(STREAM, purchase)
        settle(running)
        until(lambda: len(snapshots.kept(site.log)) == 2, 10)
        assert state(replayed(site.log, site.settings).engine) == expected


def test_a_forgotten_purchase_stays_gone_although_its_user_bought_the_item_again(site):
    site.client.track("back", "A", "purchase", timestamp=10)
    site.client.track("u", "A", "view", timestamp=10)
    site.redis.save()
    site.client.unrate("u", "A", timestamp=20)
    site.client.forget("back")
    site.client.track("back", "A", "purchase", timestamp=20)
    snapshot(site.log, site.settings)
    holder = replayed(site.log, site.settings)
    expected = state(holder.engine)
    site.server.restart()
    holder.catch_up()
    maintenance.restore(site.log, holder, site.settings)
    assert state(replayed(site.log, site.settings).engine) == expected
    assert list(holder.recent.forgets) == ["back"]


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("behind_goes_first", [True, False])
@pytest.mark.parametrize("latest", [(0, 10), None])
def test_a_replica_that_missed_a_setting_does_not_undo_it(site, harm, behind_goes_first, latest):
    site.client.rate("u", "A", 3)
    site.redis.save()
    site.client.configure((1, 5))
    behind = replayed(site.log, site.settings)
    log_settings.configure(site.log, scale=latest)
    ahead = replayed(site.log, site.settings)
    HARMS[harm](site)
    for replica in (behind, ahead) if behind_goes_first else (ahead, behind):
        replica.catch_up()
        maintenance.restore(site.log, replica)
    for replica in behind, ahead, replayed(site.log, site.settings):
        replica.catch_up()
        assert replica.rules.scale == latest
    assert log_settings.Recorded.read(site.log).scale == latest


def test_a_setting_that_is_changed_during_a_restore_stands(site, monkeypatch):
    site.client.rate("u", "A", 3)
    site.redis.save()
    site.client.configure((1, 5))
    holder, catch_up = replayed(site.log, site.settings), Restore._catch_up

    def catch_up_and_be_overtaken(restore):
        catch_up(restore)
        monkeypatch.undo()
        site.client.configure(event_types={"share": 0.5})

    site.server.restart()
    holder.catch_up()
    monkeypatch.setattr(Restore, "_catch_up", catch_up_and_be_overtaken)
    maintenance.restore(site.log, holder)
    assert replayed(site.log, site.settings).rules[:2] == ((1, 5), {"share": 0.5})
    assert holder.rules[:2] == ((1, 5), {"share": 0.5})


def settled(site, *replicas):
    """What the replicas and a new process hold, once each has restored what it finds to."""
    for replica in replicas * 2:
        replica.catch_up()
        if is_needed(replica):
            maintenance.restore(site.log, replica, site.settings)
    for replica in replicas:
        replica.catch_up()
    return [state(each.engine) for each in (*replicas, replayed(site.log, site.settings))]


def before_appending(site, monkeypatch, is_wanted, action):
    """Call `action` once, just before a restore appends a frame that `is_wanted`."""
    add = site.log.append

    def interposed(some):
        packed = [entries.unwrap(START, each) for each in some if each[0] == entries.PACKED]
        if any(map(is_wanted, packed)):
            monkeypatch.undo()
            action()
        return add(some)

    monkeypatch.setattr(site.log, "append", interposed)


@pytest.mark.parametrize("by_xadd", [True, False])
@pytest.mark.parametrize("retry_comes", ["before", "during", "after"])
@pytest.mark.parametrize(
    "write",
    [
        {"type": "update-item", "item": "A", "stock": 5},
        {"type": "item", "item": "A", "stock": 5},
        {"type": "forget", "user": "u"},
        {"user": "u", "item": "B", "rating": 1},
        {"type": "unrate", "user": "u", "item": "B"},
        {"type": "purchase", "user": "u", "item": "C"},
    ],
    ids=lambda write: write.get("type", "rate"),
)
def test_a_retried_write_that_only_one_replica_had_read_counts_once(
    site, monkeypatch, write, retry_comes, by_xadd
):
    site.client.rate("u", "A", 3)
    site.client.upsert_user("u", age=1)
    site.redis.save()
    behind = replayed(site.log, site.settings)
    encoded = entries.encode([entries.checked(write, time.time(), Rules())])
    sent = list(keys.keyed([entry(**write)] if by_xadd else encoded))
    site.log.append(sent)
    site.client.update_item("A", stock=4)
    site.client.rate("u", "B", 5)
    ahead = replayed(site.log, site.settings)
    expected = state(ahead.engine)
    site.server.restart()
    retry = partial(site.log.append, sent)
    if retry_comes == "before":
        retry()
    elif retry_comes == "during":
        before_appending(site, monkeypatch, lambda frame: getattr(frame.header, "keys", 0), retry)
    ahead.catch_up()
    maintenance.restore(site.log, ahead)
    if retry_comes == "after":
        retry()
    assert settled(site, behind, ahead) == [expected] * 3


def test_a_retry_brings_back_no_user_whom_only_one_replica_knew_to_be_forgotten(site):
    site.rate("A", "other")
    site.redis.save()
    sent = list(keys.keyed([entry(type="purchase", user="u", item="A")]))
    site.log.append(sent)
    behind = replayed(site.log, site.settings)
    site.client.forget("u")
    ahead = replayed(site.log, site.settings)
    expected = state(ahead.engine)
    site.server.restart()
    site.log.append(sent)
    assert settled(site, behind, ahead) == [expected] * 3


def forgets(frame):
    return frame.batch is not None and Kind.FORGET.value in frame.batch.kinds


def interrupted_after_its_forgets(site, monkeypatch, restore):
    """An event gets in just before the repeated forget, and the restore's next write fails."""

    def fail():
        raise LogError("Redis is unreachable")

    def overtake():
        site.client.rate("back", "B", 5, timestamp=20)
        before_appending(site, monkeypatch, lambda frame: not forgets(frame), fail)

    before_appending(site, monkeypatch, forgets, overtake)
    with pytest.raises(LogError):
        restore()


def test_an_interrupted_restore_is_finished_though_another_worker_has_made_one(site, monkeypatch):
    """The other began from a snapshot, so it takes the repeated forget, which hits a new event."""
    site.client.forget("back")
    site.client.rate("back", "A", 4, timestamp=10)
    old = replayed(site.log, site.settings)
    snapshot(site.log, site.settings)
    young = replayed(site.log, site.settings)
    site.redis.flushall()
    for replica in old, young:
        replica.catch_up()
    first, second = (SelfRepair(site.log, site.settings, name, Pacer()) for name in "ab")
    interrupted_after_its_forgets(site, monkeypatch, lambda: first.run(old, take_turns=False))
    assert second.run(young, take_turns=False)
    old.catch_up()
    assert first.run(old, take_turns=False)
    assert [row[:2] for row in site.afresh()] == [("back", "A"), ("back", "B")]


def test_a_replica_puts_back_what_the_forget_of_a_killed_one_has_hit(site, monkeypatch):
    (read,) = site.rate("C", "back")
    (outdated,) = replayed(site.log, site.settings).engine.dump()
    site.client.forget("back")
    site.client.rate("back", "A", 4, timestamp=10)
    site.client.upsert_user("back", age=1)
    killed, survivor = (replayed(site.log, site.settings) for _ in "ab")
    snapshot(site.log, site.settings)
    young = replayed(site.log, site.settings)
    append.append_batch([site.log], outdated, restored_at=read)  # so the forget must be repeated
    interrupted_after_its_forgets(site, monkeypatch, lambda: maintenance.restore(site.log, killed))
    for ratings, catalog in settled(site, survivor, young):
        assert [row[1] for row in ratings] == ["A", "B"]
        assert [event.id for event in catalog] == ["back"]


def test_a_snapshot_of_a_replica_that_missed_a_lost_change_does_not_outdate_it(site):
    site.client.upsert_item("A", title="old")
    site.redis.save()
    site.client.upsert_item("A", title="new")
    ahead = replayed(site.log, site.settings)
    site.server.restart()
    site.rate("B")
    snapshot(site.log, site.settings)
    young = replayed(site.log, site.settings)
    ahead.catch_up()
    expected = state(ahead.engine)
    site.redis.flushall()
    assert settled(site, young, ahead) == [expected] * 3


def test_a_restore_is_repeated_if_its_last_write_is_lost_unread(site, monkeypatch):
    site.client.rate("u", "A", 3)
    holder, catch_up = replayed(site.log, site.settings), Restore._catch_up
    site.redis.flushall()
    holder.catch_up()

    def crash_and_catch_up(restore):
        monkeypatch.undo()
        site.server.restart()
        catch_up(restore)

    def save():
        site.redis.save()
        monkeypatch.setattr(Restore, "_catch_up", crash_and_catch_up)

    before_appending(site, monkeypatch, lambda frame: getattr(frame.header, "keys", 0), save)
    with pytest.raises(LogError, match="lost entries again"):
        maintenance.restore(site.log, holder)
    assert is_needed(holder)


def test_a_forget_that_a_snapshot_includes_erases_nothing_when_it_is_repeated(site):
    site.client.forget("back")
    site.rate("A", "back")
    behind = replayed(site.log, site.settings)
    site.client.upsert_user("back", age=1)
    site.rate("B", "back")
    snapshot(site.log, site.settings)
    young = replayed(site.log, site.settings)
    expected = state(young.engine)
    site.redis.flushall()
    assert settled(site, behind, young) == [expected] * 3


@pytest.mark.parametrize("write", [{"item": "A", "rating": 1}, {"type": "user", "age": 1}])
def test_a_repeated_forget_erases_what_a_stale_replica_gave_one_from_a_snapshot(site, write):
    site.rate("A")
    append.submit([site.log], [write | {"user": "gone"}])
    stale = replayed(site.log, site.settings)
    site.client.forget("gone")
    old = replayed(site.log, site.settings)
    snapshot(site.log, site.settings)
    young = replayed(site.log, site.settings)
    expected, held_at = state(young.engine), stale.position.entry
    if "item" in write:
        append.append_batch([site.log], *stale.engine.dump(), restored_at=held_at)
    else:
        append.append_catalog([site.log], stale.engine.dump_catalog(), restored_at=held_at)
    assert settled(site, old, young) == [expected] * 3


def test_a_restore_of_other_users_casts_no_doubt_on_a_forget_in_the_snapshot(site):
    site.client.forget("back")
    site.rate("A", "back")
    old = replayed(site.log, site.settings)
    snapshot(site.log, site.settings)
    young = replayed(site.log, site.settings)
    site.redis.flushall()
    site.rate("A")
    for replica in old, young:
        replica.catch_up()
    site.client.forget("u")
    site.rate("A")
    maintenance.restore(site.log, young)
    site.rate("B", "back")
    young.catch_up()
    expected = state(young.engine)
    site.redis.flushall()
    assert settled(site, young, old) == [expected] * 3


CHANGES = {
    "upsert": lambda client: client.upsert_item("A", title="new"),
    "update": lambda client: client.update_item("A", stock=0),
    "delete": lambda client: client.delete_item("A"),
    "delete a user": lambda client: client.delete_user("gone"),
    "unhide": lambda client: client.unhide("H"),
    "forget": lambda client: client.forget("gone"),
}


@pytest.mark.parametrize("harm", ["all flushed", "tail lost"])
@pytest.mark.parametrize("behind_goes_first", [True, False])
@pytest.mark.parametrize("change", CHANGES)
def test_a_replica_that_is_behind_a_snapshot_undoes_nothing(site, change, behind_goes_first, harm):
    site.rate("X")
    site.redis.save()
    site.client.upsert_item("A", title="old", stock=5)
    site.client.hide("H")
    site.rate("A", "gone")
    site.client.upsert_user("gone", age=1)
    behind = replayed(site.log, site.settings)
    CHANGES[change](site.client)
    snapshot(site.log, site.settings)
    site.rate("Y")
    snapshot(site.log, site.settings)  # which knows of the change only from the first
    young = replayed(site.log, site.settings)
    expected = state(young.engine)
    HARMS[harm](site)
    replicas = (behind, young) if behind_goes_first else (young, behind)
    assert settled(site, *replicas) == [expected] * 3


def test_a_replica_that_is_far_behind_undoes_no_update(site, monkeypatch):
    monkeypatch.setattr("streamrec.worker.recent._REMEMBERED_UPDATES", 2)
    site.client.upsert_item("A", stock=5)
    behind = replayed(site.log, site.settings)
    for item in "ABC":
        site.client.update_item(item, stock=0)
    ahead = replayed(site.log, site.settings)
    expected = state(ahead.engine)
    site.redis.flushall()
    assert settled(site, behind, ahead) == [expected] * 3


@pytest.mark.parametrize("from_a_snapshot", [True, False])
@pytest.mark.parametrize("retry_comes", ["before", "during"])
@pytest.mark.parametrize(
    "write", [{"type": "user", "age": 1}, {"item": "A", "rating": 4, "timestamp": 10}]
)
def test_a_dated_retry_or_a_record_brings_back_no_forgotten_user(
    site, monkeypatch, write, retry_comes, from_a_snapshot
):
    site.rate("X")
    sent = list(keys.keyed([entry(user="gone", **write)]))
    site.log.append(sent)
    site.client.forget("gone")
    if from_a_snapshot:
        snapshot(site.log, site.settings)
    holder = replayed(site.log, site.settings)
    expected = state(holder.engine)
    site.redis.flushall()
    retry = partial(site.log.append, sent)
    if retry_comes == "before":
        retry()
    else:
        before_appending(site, monkeypatch, lambda frame: getattr(frame.header, "keys", 0), retry)
    assert settled(site, holder) == [expected] * 2


@pytest.mark.parametrize("is_forgotten", [True, False])
def test_taking_back_a_retry_drops_only_a_forgotten_users_rejected_events(site, is_forgotten):
    site.client.configure((1, 5))
    site.log.append([entry(type="share", user="u", item="Z")])
    holder = replayed(site.log, site.settings)
    site.redis.save()
    sent = list(keys.keyed([entry(type="view", user="u", item="A")]))
    site.log.append(sent)
    if is_forgotten:
        site.client.forget("u")
    holder.catch_up()
    expected = state(holder.engine)
    site.server.restart()
    site.log.append(sent)
    assert settled(site, holder) == [expected] * 2
    assert len(site.client.rejected()) == (0 if is_forgotten else 1)
