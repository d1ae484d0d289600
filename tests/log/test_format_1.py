"""Stores that the first release wrote. Every later one must open them: never make them anew.

Each has two snapshots of a trimmed log, every kind of entry after them, and a rejected event.
"""

import shutil
from contextlib import closing
from pathlib import Path

import pytest

from streamrec import Client
from streamrec.log import snapshots
from streamrec.log.partitions import open_log
from streamrec.settings import load_settings
from tests.support.stores import rows

STORES = Path(__file__).with_name("version_1")


@pytest.fixture(params=["sqlite", "redis"])
def store(request, start_redis):
    copy = shutil.copytree(STORES, Path("copy").resolve())
    if request.param == "sqlite":
        return {"data_dir": copy}
    return {"redis_url": start_redis("--dir", copy).url}


@pytest.mark.parametrize("newest_snapshot", ["kept", "lost"])
def test_it_opens_with_all_that_it_held(store, newest_snapshot):
    if newest_snapshot == "lost":
        with closing(open_log(load_settings(**store))) as log:
            log.drop_blob(snapshots.kept(log)[0].name)
    with Client(**store) as client:
        assert rows(client.dump()) == [
            ("ann", "007", "RATE", "2.3", 200.5),
            ("ann", "Alien", "UNRATE", "nan", 1000),
            ("bob", "Alien", "LIKE", "nan", 600),
            ("bob", "Caf\u00e9", "RATE", "4.0", 300),
            ("bob", "Moon", "UNRATE", "nan", 500),
            ("cy", "Alien", "RATE", "3.0", 700),
            ("cy", "Moon", "RATE", "10.0", 800),
            ("dee", "Moon", "RATE", "11.0", 900),
        ]
        assert (client.scale(), client.status().problems) == ((0, 10), [])
        assert [found.fields["rating"] for found in client.rejected()] == ["9", "five"]
        assert client.resend_rejected() == 1
        assert [rated.item for rated in client.history("ann")] == ["Heat", "007"]
