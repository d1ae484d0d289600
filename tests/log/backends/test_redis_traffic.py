"""Large entries cross the network only when they are to be applied."""

import numpy as np

from streamrec import Client
from streamrec.log.partitions import open_log
from streamrec.settings import load_settings
from tests.support.stores import held, replayed


def test_polling_and_asking_for_the_end_move_only_a_little(start_redis):
    server = start_redis()
    settings = load_settings(redis_url=server.url)
    with Client(redis_url=server.url) as client:
        client.rate_many(*np.random.default_rng(0).integers(1, [900, 900, 6, 10**9], (20_000, 4)).T)
    log = open_log(settings)
    replay = replayed(log, settings)
    server.call("CONFIG", "RESETSTAT")
    # What an idle worker does in a second, and what a query makes it ask.
    for _ in range(10):
        replay.advance(0.001)
    replay.catch_up()
    log.state()
    log.close()
    assert sum(int(server.info(f"total_net_{way}_bytes")) for way in ("output", "input")) < 10_000


def test_a_user_who_may_not_run_scripts_is_served_all_the_same(start_redis):
    server = start_redis("--user", "shop", "on", ">secret", "~*", "+@all", "-@scripting")
    with Client(redis_url=server.url.replace("//", "//shop:secret@")) as client:
        client.rate("u", "A", 1)
        client.compact()
        assert held(client) == {"A": 1}
