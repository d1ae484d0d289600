"""Fixtures for every test."""

import os

import pytest

from tests.stream.servers import RedisServer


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
