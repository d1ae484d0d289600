"""A Redis for tests of what happens when it fails."""

from contextlib import closing

import pytest
import redis

from streamrec import Client
from streamrec.log.partitions import open_log
from streamrec.settings import load_settings
from tests.support.stores import entry, replayed, rows

STREAM = "streamrec:events"
DURABLE = "--appendonly", "yes", "--appendfsync", "always"


class Site:
    """A Redis that a test may harm, and the ways to reach it."""

    def __init__(self, server):
        self.server = server
        self.store = {"redis_url": server.url, "port": 0}
        self.settings = load_settings(**self.store)
        self.log = open_log(self.settings)
        self.client = Client(**self.store)
        self.redis = redis.Redis.from_url(server.url)

    def rate(self, items, user="u"):
        return [self.log.append([entry(user=user, item=item, rating=3)]) for item in items]

    def afresh(self):
        """What a process that starts now holds. It must find nothing wrong."""
        replay = replayed(self.log, self.settings)
        assert not replay.losses
        return rows(replay.engine.dump())

    def close(self):
        for opened in self.client, self.log, self.redis:
            opened.close()


@pytest.fixture
def site(start_redis):
    """Without persistence: a restart goes back to the latest SAVE."""
    with closing(Site(start_redis())) as opened:
        yield opened
