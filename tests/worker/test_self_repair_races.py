"""Producers write to a store that has lost entries, before the worker has noticed."""

import time

import pytest

from streamrec import Client
from streamrec.log import entries, keys, snapshots
from streamrec.log import settings as log_settings
from streamrec.log.records import Rules
from streamrec.server.run import BackgroundWorker
from streamrec.worker import maintenance
from streamrec.worker.restore import Restore
from streamrec.worker.self_repair import is_needed
from tests.support.servers import until
from tests.support.site import STREAM
from tests.support.stores import replayed, snapshot, state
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


@pytest.mark.parametrize("retry_comes_first", [True, False])
@pytest.mark.parametrize(
    "write",
    [
        {"type": "update-item", "item": "A", "stock": 5},
        {"type": "item", "item": "A", "stock": 5},
        {"type": "forget", "user": "u"},
        {"user": "u", "item": "B", "rating": 1},
        {"type": "purchase", "user": "u", "item": "B"},
    ],
    ids=lambda write: write.get("type", "rate"),
)
def test_replicas_agree_on_a_retried_write_that_only_one_had_read(site, write, retry_comes_first):
    site.client.rate("u", "A", 3)
    site.redis.save()
    behind = replayed(site.log, site.settings)
    sent = list(keys.keyed(entries.encode([entries.checked(write, time.time(), Rules())])))
    site.log.append(sent)
    site.client.update_item("A", stock=4)
    site.client.rate("u", "B", 5)
    ahead = replayed(site.log, site.settings)
    site.server.restart()
    for is_retry in retry_comes_first, not retry_comes_first:
        ahead.catch_up()
        site.log.append(sent) if is_retry else maintenance.restore(site.log, ahead)
    for replica in behind, ahead, behind:
        replica.catch_up()
        if is_needed(replica):
            maintenance.restore(site.log, replica)
    assert state(behind.engine) == state(ahead.engine)
    assert state(replayed(site.log, site.settings).engine) == state(ahead.engine)
