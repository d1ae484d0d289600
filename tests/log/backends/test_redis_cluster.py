"""The log on a real Redis Cluster, while slots move and nodes fail."""

from contextlib import closing

import pytest
import redis
from redis.crc import key_slot

from streamrec import Client
from streamrec.errors import LogError
from streamrec.log.backends import redis_connection
from streamrec.server.run import BackgroundWorker
from streamrec.settings import load_settings
from tests.support.servers import RedisCluster, until
from tests.support.stores import held

SLOT = key_slot(b"streamrec:events")


@pytest.fixture
def cluster(tmp_path):
    with closing(RedisCluster(tmp_path)) as own:
        yield own


def test_partitions_spread_over_the_nodes_with_all_their_keys(redis_cluster_url):
    with Client(redis_url=redis_cluster_url, partitions=4) as client:
        client.rate_many(range(40), range(40), [3] * 40)
        client.compact()
    with redis.RedisCluster.from_url(redis_cluster_url) as producer:
        keys = [node.redis_connection.keys("*-of-4*") for node in producer.get_primaries()]
    assert sum(map(bool, keys)) > 1
    assert len({key_slot(key) for some in keys for key in some}) == 4


def test_a_user_needs_the_documented_rights_and_is_told_of_a_missing_one(
    _shared_cluster,
    redis_cluster_url,
    monkeypatch,
):
    rights = "on >secret ~streamrec:* ~{streamrec:* +@all -@dangerous +info"
    for node in _shared_cluster.nodes:
        node.call("ACL", "SETUSER", "able", *rights.split())
        node.call("ACL", "SETUSER", "blind", *rights.split(), "-cluster")
    with Client(redis_url=redis_cluster_url.replace("//", "//able:secret@"), partitions=4) as able:
        able.rate("u", "A", 1)
        assert held(able) == {"A": 1}
    monkeypatch.setattr(redis_connection, "_SETTLE_SECONDS", 0.1)
    blind = Client(redis_url=redis_cluster_url.replace("//", "//blind:secret@"))
    with blind, pytest.raises(LogError, match="grant CLUSTER SLOTS"):
        blind.status()


def test_a_worker_follows_its_slot_to_another_node_and_then_to_a_replica(cluster, monkeypatch):
    owner = cluster.nodes[SLOT * 3 // 16384]
    heir, seed = (node for node in cluster.nodes if node is not owner)
    replica, store = cluster.add_node(), {"redis_url": seed.url, "port": 0}
    cluster.settle()
    replica.call("CLUSTER", "REPLICATE", heir.id)
    with BackgroundWorker(load_settings(**store)), Client(**store) as client:
        client.rate("u", "A", 1)
        assert (held(client), client.status().worker is None) == ({"A": 1}, False)

        heir.call("CLUSTER", "SETSLOT", SLOT, "IMPORTING", owner.id)
        owner.call("CLUSTER", "SETSLOT", SLOT, "MIGRATING", heir.id)
        while keys := owner.call("CLUSTER", "GETKEYSINSLOT", SLOT, 100):
            owner.call("MIGRATE", "127.0.0.1", heir.port, "", 0, 5000, "KEYS", *keys)
        with monkeypatch.context() as patch:
            patch.setattr(redis_connection, "_SETTLE_SECONDS", 0.1)
            with pytest.raises(LogError, match="is moving streamrec's keys"):
                client.rate("u", "never", 1)
        for node in heir, owner, seed:
            node.call("CLUSTER", "SETSLOT", SLOT, "NODE", heir.id)
        client.rate("u", "B", 2)
        until(lambda: held(client) == {"A": 1, "B": 2})

        def has_both():
            with redis.Redis("127.0.0.1", replica.port, single_connection_client=True) as copy:
                copy.execute_command("READONLY")
                try:
                    return copy.xlen("streamrec:events") == 2
                except redis.RedisError:
                    return False

        until(has_both)
        heir.kill()
        with pytest.raises(LogError, match="unreachable"):
            client.rate("u", "never", 1)
        replica.call("CLUSTER", "FAILOVER", "TAKEOVER")
        for node in owner, seed:
            until(lambda node=node: _primary(node) == replica.port)
        client.rate("u", "C", 3)
        until(lambda: held(client) == {"A": 1, "B": 2, "C": 3})
        assert client.status().problems == []


def _primary(node):
    ranges = node.call("CLUSTER", "SLOTS")
    return next(primary[1] for first, last, primary, *_ in ranges if first <= SLOT <= last)
