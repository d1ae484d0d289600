"""Producers write to a store that has lost entries, before the worker has noticed."""

import pytest

from streamrec import Client
from streamrec.log import settings as log_settings
from streamrec.log import snapshots
from streamrec.server.run import BackgroundWorker
from streamrec.worker import maintenance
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
