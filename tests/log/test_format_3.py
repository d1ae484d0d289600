"""Stores with interactions, expiry and weights. Later releases must open them: never remake them.

Each has two snapshots of a trimmed log, plain and packed entries after them, a `forget` that was
sent again with its key, and a rejected event. Their events expire after a hundred years.
"""

import shutil
from pathlib import Path

import pytest

from streamrec.catalog import Record
from streamrec.events import Batch
from streamrec.log import snapshots

STORES = Path(__file__).with_name("version_3")
T = 1_700_000_000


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
    batch = Batch.join(list(client.dump()))
    *dated, edit = sorted(map(batch.event, range(len(batch))), key=lambda event: event.time)
    assert [(e.time - T, e.user, e.item, e.type_name, e.rating, *e[7:]) for e in dated] == [
        (1, "ann", "Moon", "impression", 0, "", None, "r1"),
        (2, "ann", "Moon", "view", 0.1, "", None, "r1"),
        (3, "bob", "Alien", "purchase", 1, "007", 19.9, ""),
        (4, "bob", "Alien", "purchase", 1, "Caf\u00e9", None, ""),
        (5, "bob", "Alien", "refund", 0, "007", None, ""),
        (6, "cy", "Moon", "rate", 2, "", None, ""),
        (7, "dee", "Moon", "share", 0.5, "", None, "r2"),
        (8, "dee", "Alien", "dwell", 0.75, "", None, ""),
        (9, "dee", "Heat", "purchase", 1, "9", 5, ""),
    ]
    assert (edit.user, edit.item, edit.rating) == ("ann", "Alien", 5)
    assert client.dump_catalog() == [
        ("upsert", "item", "Moon", Record("Moon", attributes={"stock": 0}))
    ]
    assert (client.scale(), client.expire_after()) == ((1, 5), 36_500 * 86_400)
    assert client.weights() == {
        "for-you": {"version": 1, "weights": {"trend": 1 / 3}},
        "recommend": {"version": 1, "weights": {}},
    }
    assert client.status().problems == []
    assert [found.fields["value"] for found in client.rejected()] == ["free"]
