"""Stores with a catalog and recorded types. Every later release must open them: never remake them.

Each has two snapshots of a trimmed log, plain and packed entries after them, and a rejected event.
The Redis one also has a bridge's position.
"""

import shutil
from pathlib import Path

import pytest

from streamrec.catalog import Record
from streamrec.log import snapshots
from streamrec.log.bridge import Bridge, BridgeCounts, Translation
from tests.support.partitioned import run
from tests.support.stores import state

STORES = Path(__file__).with_name("version_2")
ALIEN = Record(
    "Caf\u00e9 Alien",
    ("Film > Horror", "Space"),
    "In space.",
    {"year": 1979, "price": 2.5, "new": False, "studio": "007"},
)


@pytest.fixture(params=["sqlite", "redis"])
def store(request, start_redis):
    copy = shutil.copytree(STORES, Path("copy").resolve())
    if request.param == "sqlite":
        return {"data_dir": copy}
    return {"redis_url": start_redis("--dir", copy).url}


@pytest.mark.parametrize("newest_snapshot", ["kept", "lost"])
def test_it_opens_with_all_that_it_held(client, log, newest_snapshot):
    if newest_snapshot == "lost":
        log.drop_blob(snapshots.kept(log)[0].name)
    events, catalog = state(client)
    assert events == [
        ("ann", "Alien", "RATE", "4.0", 100),
        ("ann", "Moon", "BEHAVIOR", "0.5", 200),
        # A producer's own entry, which no snapshot covers yet, still names its type.
        ("bob", "Alien", "BEHAVIOR", "1.0", 300, "share", "", "None", ""),
        ("dee", "Moon", "BEHAVIOR", "1.0", 500),
    ]
    assert catalog == [
        ("hide", "item", "Heat", None),
        ("upsert", "item", "Alien", ALIEN),
        ("upsert", "item", "Moon", Record("Moon", attributes={"year": "2009"})),
        ("upsert", "user", "ann", Record(attributes={"age": 30})),
    ]
    types = client.event_types()
    assert (client.scale(), types["share"], types["view"]) == ((1, 5), 1, 0)
    assert client.status().problems == []
    assert [found.fields["type"] for found in client.rejected()] == ["save"]


@pytest.mark.parametrize("store", ["redis"], indirect=True)
def test_a_bridge_goes_on_where_it_was(log, settings):
    bridge = Bridge([log], settings, "clicks", Translation(skipped={"login"}))
    bridge.start()
    bridge.catch_up()
    assert (bridge.counts, bridge.source.state().length) == (BridgeCounts(), 1)


def test_the_original_file_brings_types_and_repeats_back_and_counts_nothing_twice(store, client):
    def kept():
        return sorted((each.timestamp, each.type) for each in client.interactions("dee"))

    assert kept() == [(500, "behavior")]
    Path("orders.csv").write_text("user,item,timestamp\ndee,Moon,500\ndee,Moon,600\n")
    for _ in range(2):
        run(store, "ingest", "orders.csv", "--type", "purchase")
        assert kept() == [(500, "purchase"), (600, "purchase")]
