"""Expiry and learned weights, which the log records so that every replica has the same."""

import time
import zlib
from types import SimpleNamespace

import pytest

from streamrec import Client, expiry
from streamrec.errors import SettingsError
from streamrec.log import settings as log_settings
from streamrec.log import snapshots
from streamrec.log.position import START
from streamrec.log.protocol import Change
from streamrec.log.settings import Recorded
from streamrec.worker import replay as replay_module
from tests.support.partitioned import run
from tests.support.stores import entry, held, replayed, snapshot, state

DAY = 86_400
WEIGHTS = {"version": 1, "weights": {"trend": 1 / 3, "caf\u00e9": -1e-300}}


def days_ago(days):
    return time.time() - days * DAY


def set_clock(monkeypatch, days):
    """This machine's clock, as far as expiry reads it. The store keeps its own."""
    clock = SimpleNamespace(time=lambda: days_ago(-days), monotonic=time.monotonic)
    for module in log_settings, replay_module:
        monkeypatch.setattr(module, "time", clock)


@pytest.fixture
def _history(client):
    client.rate("u", "old rating", 4, days_ago(40))
    client.track("u", "old view", "view", days_ago(40))
    client.unrate("u", "old tombstone", days_ago(40))
    client.track("u", "A", "purchase", days_ago(40), order="old order")
    client.track("u", "A", "view", days_ago(20))
    client.rate("u", "B", 5, days_ago(1))


@pytest.mark.usefixtures("_history")
def test_old_events_leave_answers_and_snapshots_and_cannot_come_back(client, log, settings):
    running = replayed(log, settings)
    client.configure(expire_after="30d")
    client.rate("u", "old latecomer", 3, days_ago(35))
    assert [rated.item for rated in client.history("u")] == ["B", "A"]
    assert client.history("u")[1].strength == pytest.approx(0.1)

    running.catch_up()
    assert state(running.engine) == state(replayed(log, settings).engine) == state(client)
    assert snapshots.save(log, running.capture())
    name = snapshots.kept(log)[0].name
    chunks = [log.chunk(name, index) for index in range(log.blobs()[name])]
    stored = b"".join(zlib.decompress(chunk[10:]) for chunk in chunks)
    assert b'"B"' in stored and b'"old ' not in stored


@pytest.mark.usefixtures("_history")
def test_a_wrong_clock_on_one_machine_expires_nothing(client, log, settings, monkeypatch):
    client.configure(expire_after="30d")
    expected = state(client)
    set_clock(monkeypatch, days=3650)
    assert state(replayed(log, settings).engine) == expected


@pytest.mark.usefixtures("_history")
def test_the_cutoff_moves_on_by_an_entry_in_the_log(client, log, settings, monkeypatch):
    with monkeypatch.context() as earlier:
        set_clock(earlier, days=-15)
        client.configure(expire_after="30d")
        assert len(held(client)) == 4
    before = log.state().added
    assert [rated.item for rated in replayed(log, settings).engine.history("u")] == ["B", "A"]
    assert log.state().added > before
    assert len(held(client)) == 2


@pytest.mark.usefixtures("_history")
def test_without_expiry_old_events_can_be_sent_again(client, log, settings):
    client.configure(expire_after="30d")
    assert len(held(client)) == 2
    client.configure(expire_after=None)
    client.rate("u", "from a backup", 3, days_ago(35))
    assert sorted(held(client)) == ["A", "B", "from a backup"]
    assert state(replayed(log, settings).engine) == state(client)


def test_a_process_that_names_another_period_refuses_to_run(store, client):
    with Client(**store, expire_after="90d") as first:
        first.rate("u", "A", 1)
    assert client.expire_after() == 90 * DAY
    with Client(**store, expire_after="12h") as other, pytest.raises(SettingsError) as refusal:
        other.rate("u", "A", 2)
    assert "expire_after is set to 12h here, but is 90d in the log" in str(refusal.value)


def test_the_cutoff_moves_in_steps_of_at_most_an_hour():
    assert [expiry.cutoff(1000, now) for now in (500, 2000, 2009, 2010)] == [0, 1000, 1000, 1010]
    assert expiry.cutoff(365 * DAY, 400 * DAY + 3599) == 35 * DAY


def test_weights_are_set_and_reset_for_one_pipeline_at_a_time(client, log, settings):
    client.rate("u", "A", 1)
    running = replayed(log, settings)
    for pipeline in "recommend", "for-you":
        client.record_weights(pipeline, WEIGHTS)
    client.configure(scale=(1, 5))
    client.record_weights("recommend", None)
    running.catch_up()
    assert running.engine.weights() == client.weights() == {"for-you": WEIGHTS}


def test_weights_and_expiry_outlast_maintenance_and_a_backup(store, client):
    client.rate("u", "A", 1)
    client.configure(expire_after="30d")
    client.record_weights("for-you", WEIGHTS)
    client.compact()
    client.repartition(2)
    client.compact()
    run(store, "export", "backup.jsonl")
    run({"data_dir": "copy"}, "ingest", "backup.jsonl")
    for place in store, {"data_dir": "copy"}:
        with Client(**place) as opened:
            assert (held(opened), opened.expire_after()) == ({"A": 1}, 30 * DAY)
            assert opened._local().current().engine.weights() == {"for-you": WEIGHTS}


@pytest.mark.parametrize("document", [{"a": float("nan")}, {"a": "x" * 20_000}, [1], {"a": {1}}])
def test_weights_that_cannot_be_stored_are_refused(client, document):
    client.rate("u", "A", 1)
    with pytest.raises(SettingsError, match="must be a JSON object of at most"):
        client.record_weights("for-you", document)
    assert client.weights() == {}


def test_settings_can_be_recorded_before_any_data(store, client):
    run(store, "configure", "--scale", "1,5", "--expire-after", "2d")
    assert (client.scale(), client.expire_after()) == ((1, 5), 2 * DAY)
    run(store, "configure", "--expire-after", "never")
    assert (client.scale(), client.expire_after()) == ((1, 5), None)


def test_what_an_earlier_release_accepted_is_still_accepted(client, log, settings):
    """It ignored these fields, and `impression` was a name like any other."""
    odd = [
        entry(type="purchase", user="u", item="A", value="EUR 5"),
        entry(type="hide", item="B", reason="sold out"),
    ]
    types = b'"event_types": {"impression": 0, "share": 1}'
    old = b'{"version": 2, "initial_scale": null, "scale": null, "identity": "a", %s}' % types
    log.swap("settings", None, Change(old, identity="a", entries=odd))
    assert (list(held(client)), client.event_types()["share"]) == (["A"], 1)
    assert Recorded.read(log).upgraded_at == log.state().last > START

    log.append(odd)
    assert len(client.rejected()) == 2
    snapshot(log, settings)
    assert [event.id for event in client.dump_catalog()] == ["B"]
