"""Fixtures and helpers for tests of many partitions."""

from contextlib import closing, contextmanager
from itertools import count

import pytest

from streamrec.catalog import CATALOG_TYPES
from streamrec.cli import main
from streamrec.log import partitions
from streamrec.log.bridge import Bridge, Translation
from streamrec.log.protocol import partition_of
from streamrec.settings import load_settings


@pytest.fixture(params=["sqlite", "redis_url", "redis_cluster_url"])
def any_store(request):
    if request.param == "sqlite":
        return {"data_dir": "data", "port": 0}
    return {"redis_url": request.getfixturevalue(request.param), "port": 0}


@contextmanager
def logs_in_use(store, **more):
    logs = partitions.open_logs(load_settings(**store, **more))
    try:
        yield logs
    finally:
        partitions.close(logs)


def user_in(partition, of):
    return next(f"u{n}" for n in count() if partition_of(f"u{n}", of) == partition)


def flags(store):
    return [f"--{name.replace('_', '-')}={value}" for name, value in store.items()]


def run(store, *words, status=0):
    with pytest.raises(SystemExit) as ended:
        main([*map(str, words), *flags(store)])
    assert ended.value.code == status


def cross(store, source):
    """Bridge all that the stream `theirs` holds."""
    names = Translation(types={name: name for name in CATALOG_TYPES}, skipped={"login"})
    with (
        logs_in_use(store) as logs,
        closing(Bridge(logs, load_settings(**store), "theirs", names, source)) as bridge,
    ):
        bridge.start()
        bridge.catch_up()
        return bridge.counts
