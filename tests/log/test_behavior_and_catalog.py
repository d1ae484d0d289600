"""Behaviour, its recorded types and the catalog, through the log."""

import base64
import random

import pytest

from streamrec import Client
from streamrec.catalog import CatalogEvent, Record
from streamrec.errors import EventError, SettingsError
from streamrec.fields import BEHAVIORS
from streamrec.log import frames
from streamrec.log.append import submit
from streamrec.log.position import START
from streamrec.log.protocol import NewerFormatError
from streamrec.server.run import BackgroundWorker
from streamrec.settings import load_settings
from tests.support.stores import built_from, entry, random_shop_event, replayed, snapshot, state


def strengths(client):
    return {rated.item: rated.strength for rated in client.history("u")}


@pytest.mark.parametrize("seed", range(2))
def test_any_mix_of_entries_and_snapshots_equals_a_fresh_build(client, log, settings, seed):
    rng, events = random.Random(seed), []
    with BackgroundWorker(settings) as running:
        for turn in range(8):
            some = [random_shop_event(rng) for _ in range(100)]
            submit([log], some) if turn % 2 else log.append([entry(**event) for event in some])
            events += some
            if turn == 3:
                log.trim(min(snapshot(log, settings).position.entry, caught_up(running)))
        caught_up(running)
        expected = state(built_from(events))
        assert state(running.worker.engine) == state(client) == expected
    client.compact()
    assert state(replayed(log, settings).engine) == expected
    assert client.rejected() == []


def caught_up(running):
    assert not running.worker.freshness.wait(30).stale
    return running.worker.freshness.position.entry


def test_forget_takes_the_record_before_it_and_not_the_one_after(client, log):
    before, after = (entry(type="user", user=user, age=1) for user in ("before", "after"))
    forgets = [entry(type="forget", user=user) for user in ("before", "after")]
    log.append([before, entry(type="item", item="before"), *forgets, after])
    assert [event[1:3] for event in client.dump_catalog()] == [
        ("item", "before"),
        ("user", "after"),
    ]


def test_a_type_counts_from_its_recording_and_earlier_events_can_be_resent(client, log, settings):
    client.track("u", "A", "view")
    arrival = log.append([entry(type="share", user="u", item="B")])
    with pytest.raises(EventError, match="unknown type of behavior 'share'"):
        client.track("u", "B", "share")
    client.configure(event_types={"share": 0.5, "view": 0.75})
    log.trim(snapshot(log, settings).position.entry)
    log.append([entry(type="view", user="u", item="C")])

    assert client.resend_rejected() == 1
    assert strengths(client) == pytest.approx({"A": 0.1, "B": 0.5, "C": 0.75}, abs=0.01)
    assert {rated.item: rated.timestamp for rated in client.history("u")}["B"] == arrival.time
    assert replayed(log, settings).rules.event_types == {"share": 0.5, "view": 0.75}


def test_configure_leaves_what_it_is_not_given(client):
    client.rate("u", "A", 1)
    client.configure(event_types={"share": 0.5})
    client.configure((1, 5))
    assert (client.scale(), client.event_types()) == ((1, 5), BEHAVIORS | {"share": 0.5})
    client.configure(event_types={})
    assert (client.scale(), client.event_types()) == ((1, 5), BEHAVIORS)
    with pytest.raises(SettingsError, match="means something else"):
        client.configure(event_types={"hide": 1})


def test_the_first_types_hold_from_the_first_entry_and_others_are_refused(store, client, log):
    log.append([entry(type="share", user="u", item="A")])
    with BackgroundWorker(load_settings(**store, event_types={"share": 1})):
        pass
    assert strengths(client) == {"A": 1}
    with Client(**store, event_types={"share": 0.5}) as other:
        for attempt in lambda: other.hide("A"), lambda: other.recommend("u"):
            with pytest.raises(SettingsError, match=r"'share' is set to 0.5.*streamrec configure"):
                attempt()


def test_submit_appends_all_or_none_and_gives_the_last_entry(store, log):
    with Client(**store, scale=(1, 5)) as client:
        client.rate("u", "A", 1)
        good = [{"type": "view", "user": "u", "item": 7}] * 20 + [{"type": "hide", "item": 7}]
        before = log.state()
        for bad in {"user": "u", "item": "B", "rating": 9}, {"type": "item"}, {"type": []}, "text":
            with pytest.raises(EventError, match=r"^event 21: "):
                submit([log], [*good, bad])
        assert (log.state(), submit([log], [])) == (before, str(before.last))

        assert submit([log], good) == str(log.state().last)
        submitted = state(client)
        log.append([fields for _, fields in log.read(before.last, 100).entries])
        assert state(client) == submitted  # they have keys, so a repeat changes nothing
        assert sorted(strengths(client)) == ["7", "A"]


def test_a_bad_record_is_set_aside_or_refused_alone(client, log):
    log.append([entry(type="item", item="A", title=b"\xff"), entry(type="item", item="B")])
    good = CatalogEvent("upsert", "item", "C", Record())
    for bad in Record(text="x" * 100_001), Record(attributes={"a": "\ud800"}), Record(title=None):
        with pytest.raises(EventError):
            client.apply_catalog([good, good._replace(record=bad)])
    assert [event.id for event in client.dump_catalog()] == ["B"]
    assert [found.reason for found in client.rejected()] == ["title is not valid Unicode"]


def test_whatever_record_a_fold_accepts_survives_a_snapshot(client, log, settings):
    awkward = f'{{"a": -{"9" * 4300}, "b": 1e999, "c": 1e308, "": [1, true], "d": "\\u0000"}}'
    log.append([entry(type="item", item="A", attributes=awkward)])
    long = Record(text="\x00" * 100_000)
    client.apply_catalog([CatalogEvent("upsert", "item", str(k), long) for k in range(30)])
    expected = client.dump_catalog()
    snapshot(log, settings)
    replay = replayed(log, settings)
    assert (replay.engine.dump_catalog(), replay.damaged, len(expected)) == (expected, {}, 31)


@pytest.mark.parametrize(
    ("write", "version"),
    [
        (lambda client: client.rate_many(["u"], ["B"], [2]), 1),
        (lambda client: client.hide("A"), 2),
        (lambda client: client.configure(event_types={"share": 1}), 2),
        (lambda client: client.track_many(["u"], ["B"], "cart"), 3),
        (lambda client: client.update_item("A", stock=0), 3),
    ],
)
def test_only_what_an_earlier_release_would_misread_is_closed_to_it(
    client, log, monkeypatch, write, version
):
    client.rate("u", "A", 1)
    write(client)
    frame = base64.b64decode(log.read(START, 9).entries[-1][1][1])
    monkeypatch.setattr(frames, "VERSION", version)
    assert frames.unseal(frame, "it")
    monkeypatch.setattr(frames, "VERSION", version - 1)
    with pytest.raises(NewerFormatError, match=f"version {version}"):
        frames.unseal(frame, "it")
