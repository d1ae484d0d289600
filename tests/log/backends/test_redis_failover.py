"""The log while Redis fails over, pauses, or has very many callers."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from streamrec import Client
from streamrec.errors import LogError
from streamrec.log.backends.redis import RedisLog
from streamrec.log.time_limit import time_limit
from streamrec.server.run import BackgroundWorker
from streamrec.settings import load_settings
from tests.support.servers import Address, RedisSentinel, free_port, until
from tests.support.stores import held


def test_writes_follow_a_failover_behind_one_address(start_redis):
    old, new = start_redis(), start_redis()
    new.follow(old)
    with closing(Address(old)) as address:
        store = {"redis_url": address.url, "port": 0}
        with BackgroundWorker(load_settings(**store)) as running, Client(**store) as client:
            client.rate("u", "A", 1)
            until(lambda: new.call("XLEN", "streamrec:events"))
            new.call("REPLICAOF", "NO", "ONE")
            old.follow(new)
            with pytest.raises(LogError, match="read-only replica"):
                client.rate("u", "never", 1)
            until(lambda: any("read-only" in each for each in running.worker.problems()))

            address.target = new
            client.rate("u", "B", 2)
            until(lambda: not client.status().problems)
            assert held(client) == {"A": 1, "B": 2}


@pytest.fixture
def watch(tmp_path_factory):
    sentinels = []

    def start(*lines):
        sentinels.append(RedisSentinel(tmp_path_factory.mktemp("sentinel"), *lines))
        return sentinels[-1]

    yield start
    for sentinel in sentinels:
        sentinel.kill()


def test_sentinel_leads_to_the_primary_and_then_to_its_successor(start_redis, watch):
    old, new = start_redis(), start_redis()
    new.follow(old)
    sentinel = watch(
        f"sentinel monitor shop 127.0.0.1 {old.port} 1",
        "sentinel down-after-milliseconds shop 300",
    )
    until(lambda: any(b"ok" in facts for facts in sentinel.call("SENTINEL", "REPLICAS", "shop")))
    store = {"redis_url": sentinel.url, "port": 0}
    with BackgroundWorker(load_settings(**store)), Client(**store) as client:
        client.rate("u", "A", 1)
        until(lambda: new.call("XLEN", "streamrec:events"))
        old.kill()
        until(lambda: b"%d" % new.port in sentinel.call("SENTINEL", "MASTER", "shop"))
        client.rate("u", "B", 2)
        until(lambda: not client.status().problems)
        assert (held(client), bool(client.status().worker)) == ({"A": 1, "B": 2}, True)


def test_a_url_can_name_several_sentinels_a_primary_and_both_passwords(start_redis, watch):
    server = start_redis("--requirepass", "hunter2")
    sentinel = watch(
        "requirepass hunter3",
        f"sentinel monitor shop 127.0.0.1 {server.port} 1",
        "sentinel auth-pass shop hunter2",
        f"sentinel monitor other 127.0.0.1 {start_redis().port} 1",
    )
    hosts = f"127.0.0.1:{free_port()},127.0.0.1:{sentinel.port}"
    url = f"redis://:hunter2@{hosts}/3?sentinel=shop&sentinel_password=hunter3"
    with Client(redis_url=url) as client:
        client.rate("u", "A", 1)
    with Client(redis_url=f"redis://:hunter2@127.0.0.1:{server.port}/3") as direct:
        assert held(direct) == {"A": 1}

    with pytest.raises(LogError, match="live primary named 'shap'") as refused:
        Client(redis_url=url.replace("shop", "shap")).status()
    assert "hunter" not in str(refused.value)
    with pytest.raises(LogError, match="is a sentinel of other, shop; name one"):
        Client(redis_url=f"redis://:hunter3@127.0.0.1:{sentinel.port}").status()


def test_many_threads_wait_their_turn_through_a_pause(start_redis):
    server = start_redis()
    with Client(redis_url=server.url) as client, ThreadPoolExecutor(150) as threads:
        client.rate("u", "first", 1)
        server.call("CLIENT", "PAUSE", 700)
        list(threads.map(lambda item: client.rate("u", item, 3), range(150)))
        assert len(held(client)) == 151


@pytest.mark.parametrize("is_connected", [True, False])
def test_a_paused_server_holds_a_call_only_until_its_time_limit(start_redis, is_connected):
    server = start_redis()
    with closing(RedisLog(server.url + "?socket_timeout=600", "test")) as log:
        if is_connected:
            log.state()
        server.call("CLIENT", "PAUSE", 60_000)
        began = time.monotonic()
        with pytest.raises(LogError, match="Timeout"), time_limit(1):
            log.state()
        assert time.monotonic() - began < 30
