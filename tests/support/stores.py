"""Fixtures and helpers for tests that go through a log."""

import time
from contextlib import closing
from itertools import groupby

import pytest

from streamrec import Client, Recommender
from streamrec.catalog import CATALOG_TYPES, CatalogEvent
from streamrec.events import Batch, Event
from streamrec.log import settings as log_settings
from streamrec.log import snapshots
from streamrec.log.partitions import open_log
from streamrec.log.records import Rules
from streamrec.settings import load_settings
from streamrec.worker.replay import Replay


@pytest.fixture(params=["sqlite", "redis"])
def store(request):
    """The settings that name an empty log, of each kind in turn."""
    if request.param == "sqlite":
        return {"data_dir": "data", "port": 0}
    return {"redis_url": request.getfixturevalue("redis_url"), "port": 0}


@pytest.fixture
def settings(store):
    return load_settings(**store)


@pytest.fixture
def log(settings):
    with closing(open_log(settings)) as opened:
        yield opened


@pytest.fixture
def client(store):
    with Client(**store) as opened:
        yield opened


def eager(store):
    """Settings under which snapshots and trimming happen all the time."""
    return load_settings(**store, snapshot_interval=0.02, retention=0)


def entry(**fields):
    """A plain entry, as a producer sends it."""
    texts = [part for field in fields.items() for part in field]
    return [text if isinstance(text, bytes) else str(text).encode() for text in texts]


def replayed(log, settings):
    replay = Replay(log, settings)
    replay.load()
    replay.catch_up()
    return replay


def snapshot(log, settings):
    """Take a snapshot of the whole log, and return it."""
    log_settings.establish(log, Rules())
    assert snapshots.save(log, replayed(log, settings).capture())
    return snapshots.kept(log)[0]


def rewrite(log, blob, change):
    """Replace a blob's chunks by `change(chunks)`."""
    chunks = [log.chunk(blob, index) for index in range(log.blobs()[blob])]
    log.drop_blob(blob)
    for chunk in change(chunks):
        log.extend_blob(blob, chunk)


def held(client, user="u"):
    return {rated.item: rated.rating for rated in client.history(user)}


def rows(batches):
    """Dumped events, in a form that compares equal whatever their order."""
    batch = Batch.join(list(batches))
    events = map(batch.event, range(len(batch)))
    return sorted(map(_row, events))


def _row(e):
    details = (e.type, e.order, repr(e.value), e.recommendation) if any(e[6:]) else ()
    return e.user, e.item, e.kind.name, repr(e.rating), e.time, *details


def built_from(events):
    """A fresh engine that was given `events`, each as a producer's fields, and saw no log."""
    engine = Recommender()
    for of_catalog, run in groupby(events, lambda event: event.get("type") in CATALOG_TYPES):
        if of_catalog:
            engine.apply_catalog([CatalogEvent.parse(event) for event in run])
        else:
            engine.apply(Batch.of([Event.parse(event, time.time()) for event in run]))
    return engine


def random_event(rng, users=12, items=15):
    """A dated rating, edit or deletion. Times repeat and arrive out of order."""
    user, item, roll = f"u{rng.randrange(users)}", f"i{rng.randrange(items)}", rng.random()
    if roll < 0.02:
        return {"type": "forget", "user": user}
    where = {"user": user, "item": item, "timestamp": rng.randrange(1, 10_000)}
    if roll < 0.2:
        return {"type": "unrate" if roll < 0.15 else "like"} | where
    return where | {"rating": rng.randrange(2, 11) / 2}


def random_shop_event(rng):
    """As `random_event`, or behaviour, or a change to the catalog."""
    user, item, roll = f"u{rng.randrange(12)}", f"i{rng.randrange(15)}", rng.random()
    if roll < 0.4:
        return random_event(rng)
    if roll < 0.45:
        return {"type": "forget", "user": user}
    if roll < 0.75:
        kind = rng.choice(["view", "click", "cart", "purchase", "dwell"])
        when = {"timestamp": rng.randrange(1, 10_000), "seconds": rng.randrange(400)}
        return {"type": kind, "user": user, "item": item} | when
    kind = rng.choice(["item", "user", *CATALOG_TYPES])
    subject = {"user": user} if CATALOG_TYPES[kind][1] == "user" else {"item": item}
    if kind in ("hide", "unhide"):
        return {"type": kind} | subject
    return {
        "type": kind,
        "title": f"{roll:.3}",
        "categories": rng.choice(["A > B|C", "C"]),
    } | subject


def state(holder):
    """All that an engine or a client holds, in a form that compares equal whatever its order."""
    catalog = sorted(holder.dump_catalog(), key=lambda event: event[:3])
    return rows(holder.dump()), catalog
