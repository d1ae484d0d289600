"""Fixtures for every test."""

import gc
import os
import signal
import sys
from contextlib import closing
from functools import cache

import pytest

from streamrec.jit import interpret
from streamrec.plugin import registry
from streamrec.threads import CORES
from streamrec.worker import front, loop
from tests.support.servers import RedisCluster, RedisServer
from tests.support.stores import client, log, settings, store  # noqa: F401

# A shell starts background jobs with Ctrl-C ignored, and the tests' children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Tests have tiny data, and are to run the machine code. Whether it is cached must not show.
interpret.stop_interpreting()
interpret._has_announced = True
# A process needs the warm-up once, however many workers its tests start.
loop.compile_kernels = front.compile_kernels = cache(loop.compile_kernels)


def pytest_xdist_auto_num_workers():
    """Many tests spend their time waiting for a server."""
    return CORES + 1


def pytest_collection_finish():
    """Every full garbage collection would otherwise walk all the tests and what they import."""
    gc.collect()
    gc.freeze()


def pytest_make_parametrize_id(val, argname):
    """Parallel runs need the same test names in each process, and gzip's bytes hold the time."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture(scope="session", autouse=True)
def _installed_plugins():
    """Spare each new engine the search for entry points, unless a test has changed the path."""
    search, path = registry._installed, list(sys.path)
    found = search()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "_installed", lambda: found if sys.path == path else search())
        yield


@pytest.fixture(autouse=True)
def _clean_surroundings(tmp_path, monkeypatch):
    """Run in an empty directory, without the developer's own settings."""
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith("STREAMREC_"):
            monkeypatch.delenv(name)


@pytest.fixture
def start_redis(tmp_path_factory):
    """Start private Redis servers, each with the given redis-server options."""
    servers = []

    def start(*options):
        servers.append(RedisServer(tmp_path_factory.mktemp("redis"), *options))
        return servers[-1]

    yield start
    for server in servers:
        server.kill()


@pytest.fixture
def redis_url(start_redis):
    """The address of a private, empty, real Redis."""
    return start_redis().url


@pytest.fixture(scope="session")
def _shared_cluster(tmp_path_factory):
    with closing(RedisCluster(tmp_path_factory.mktemp("cluster"))) as cluster:
        yield cluster


@pytest.fixture
def redis_cluster_url(_shared_cluster):
    """The address of one node of an empty, real Redis Cluster of three. Tests share the nodes."""
    for node in _shared_cluster.nodes:
        node.call("FLUSHALL")
    return _shared_cluster.nodes[0].url
