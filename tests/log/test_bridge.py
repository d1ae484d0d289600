"""`streamrec bridge`, between real stores."""

import json
import random
import re
import shlex
import threading
from contextlib import closing
from pathlib import Path

import pytest
import redis

from streamrec import Client
from streamrec.errors import SettingsError
from streamrec.log.bridge import Bridge, BridgeCounts, Checkpoint, Translation
from streamrec.log.decode import decode
from streamrec.log.entries import checked
from streamrec.log.partitions import open_log
from streamrec.log.position import START, EntryId
from streamrec.log.records import Rules
from streamrec.settings import load_settings
from tests.support.processes import finish, start_command
from tests.support.servers import until
from tests.support.stores import built_from, entry, state

KEY = "shop:clicks"
NAMES = {"customer": "user", "sku": "item", "action": "type"}
SHOP = Translation(NAMES, {"order": "purchase", "product": "item"}, {"login"})
FLAGS = "--field", "customer=user,sku=item", "--field", "action=type", "--type", "order=purchase"
DURABLE = "--appendonly", "yes", "--appendfsync", "always"
READ_ONLY = "+xread", "+xrange", "+xrevrange", "+xinfo", "+type"


class Shop:
    """Another Redis, where the bridge has only the right to read."""

    def __init__(self, server):
        self.server, self.redis = server, redis.Redis.from_url(server.url)
        self.url = server.url.replace("//", "//bridge:secret@")

    def send(self, customer="u", sku="A", action="view", **more):
        fields = {"customer": customer, "sku": sku, "action": action} | more
        return EntryId.parse(self.redis.xadd(KEY, fields))


@pytest.fixture
def shop(start_redis):
    server = start_redis(*DURABLE, "--user", "bridge", "on", ">secret", f"~{KEY}", *READ_ONLY)
    return Shop(server)


@pytest.fixture
def cross(log, settings, shop):
    def run(translation=SHOP, key=KEY, source=shop.url, name=None, from_start=False):
        with closing(Bridge([log], settings, key, translation, source, name)) as bridge:
            bridge.start(from_start)
            bridge.catch_up()
            return bridge.counts

    return run


def items(client, user="u"):
    return sorted(rated.item for rated in client.history(user))


def test_it_maps_skips_and_dates_each_entry_by_its_own_arrival(cross, shop, client, log):
    sent = shop.send(action="order", email="private", user="not this one", timestamp="")
    shop.send(action="login")
    shop.send(sku="B", action="dwell", seconds=30, timestamp=1000)
    shop.redis.xadd(KEY, {"customer": "u", "sku": "C", "rating": 4, "timestamp": 2000})
    shop.redis.xadd(KEY, {"action": "product", "sku": "A", "title": "Lamp", "watts": 40})
    assert (cross(), cross()) == (BridgeCounts(appended=4, skipped=1), BridgeCounts())
    expected = [
        {"type": "purchase", "user": "u", "item": "A", "timestamp": sent.time},
        {"type": "dwell", "user": "u", "item": "B", "seconds": 30, "timestamp": 1000},
        {"user": "u", "item": "C", "rating": 4, "timestamp": 2000},
        {"type": "item", "item": "A", "title": "Lamp", "watts": "40"},
    ]
    assert state(client) == state(built_from(expected))
    assert "private" not in repr(log.read(START, 10))


def test_an_undated_edit_wins_unless_it_is_from_the_backlog(cross, shop, client):
    def ratings():
        return {rated.item: rated.rating for rated in client.history("u")}

    ahead = shop.send(action="rate", rating=2).time + 9 * 3600
    client.rate_many(["u"] * 3, list("ABC"), [5] * 3, [ahead] * 3)
    cross()
    assert ratings() == {"A": 5, "B": 5, "C": 5}
    shop.send(sku="B", action="rate", rating=1)
    shop.send(sku="C", action="unrate")
    cross()
    assert ratings() == {"A": 5, "B": 1}
    for _ in range(20):  # enough to be packed
        shop.send(action="rate", rating=3)
    cross()
    client.rate("u", "B", 4)
    cross(from_start=True)
    assert ratings() == {"A": 3, "B": 4}


def test_bad_entries_are_set_aside_whole_and_can_be_resent(cross, shop, client):
    sent = shop.send(action="share", via="mail")
    shop.send(customer=b"\xff")
    shop.send(sku="B", action="hide")
    shop.send(sku="B")
    assert cross() == BridgeCounts(appended=1, set_aside=3)
    share, _, hide = client.rejected()
    assert (share.fields["via"], hide.fields["type"]) == ("mail", "source:hide")
    client.configure(event_types={"share": 0.5})
    assert (client.resend_rejected(), client.dump_catalog()) == (1, [])
    assert {rated.item: rated.timestamp for rated in client.history("u")}["A"] == sent.time


def test_it_notices_entries_trimmed_ahead_of_it_and_no_others(cross, shop, client, caplog):
    def trim(keep):
        shop.redis.xtrim(KEY, keep, approximate=False)

    for sku in "AB":
        shop.send(sku=sku)
    trim(1)
    assert cross() == BridgeCounts(appended=1)
    shop.send(sku="C")
    trim(1)
    assert (cross(), caplog.text) == (BridgeCounts(appended=1), "")
    ids = [shop.send(sku=sku) for sku in "DEF"]
    trim(1)
    assert (cross(), cross()) == (BridgeCounts(appended=1, missed=2), BridgeCounts())
    assert "2 entries after" in caplog.text and f"before {ids[2]}" in caplog.text
    assert items(client) == ["B", "C", "F"]


def test_it_follows_a_stream_that_comes_late_or_is_recreated(cross, shop, client, caplog):
    assert cross() == BridgeCounts()
    assert "does not exist yet" in caplog.text
    for sku in "AB":
        shop.send(sku=sku)
    cross()
    shop.redis.delete(KEY)
    shop.redis.xadd(KEY, {"customer": "u", "sku": "C", "action": "view"}, id="1-1")
    assert (cross(), items(client)) == (BridgeCounts(appended=1), ["A", "B", "C"])
    assert "was recreated" in caplog.text


def test_a_wrong_setup_is_refused_before_anything_is_passed_over(cross, shop, client, start_redis):
    shop.redis.set(KEY, "text")
    with pytest.raises(SettingsError, match="is a string"):
        cross()
    shop.redis.delete(KEY)
    shop.send()
    for translation, said in (
        (Translation(), "fields are 'customer', 'sku', 'action'"),
        (Translation({"customer": "usr"}), "did you mean 'user'"),
        (Translation(NAMES, {"purchase": "order"}), "unknown event type 'order'"),
    ):
        with pytest.raises(SettingsError, match=said):
            cross(translation)
    assert cross() == BridgeCounts(appended=1)

    other = Shop(start_redis())
    other.send(sku="B")
    with pytest.raises(SettingsError, match="its own --name"):
        cross(source=other.server.url)
    assert cross(source=other.server.url, name="other") == BridgeCounts(appended=1)
    assert (cross(from_start=True), items(client)) == (BridgeCounts(appended=1), ["A", "B"])


def test_in_the_log_s_own_redis_it_leaves_their_stream_alone_and_refuses_ours(redis_url):
    settings, theirs = load_settings(redis_url=redis_url), redis.Redis.from_url(redis_url)
    theirs.xadd(KEY, {"user": "u", "item": "A"})
    before = theirs.dump(KEY)
    with closing(open_log(settings)) as log:
        with pytest.raises(SettingsError, match="is a streamrec log"):
            Bridge([log], settings, "streamrec:events", SHOP).start()
        bridge = Bridge([log], settings, KEY, Translation(default_type="view"))
        bridge.start()
        bridge.catch_up()
    assert (bridge.counts, theirs.dump(KEY)) == (BridgeCounts(appended=1), before)


def test_it_goes_on_after_an_outage_of_either_side(shop, start_redis, caplog):
    ours = start_redis(*DURABLE)
    settings = load_settings(redis_url=ours.url)
    with closing(open_log(settings)) as log, Client(redis_url=ours.url) as client:
        bridge = Bridge([log], settings, KEY, SHOP, shop.url)
        bridge.start()
        thread = threading.Thread(target=bridge.follow)
        thread.start()
        try:
            for count, (server, sku) in enumerate([(shop.server, "A"), (ours, "B")], start=1):
                server.kill()
                until(lambda count=count: caplog.text.count("waiting") == count)
                server.start()
                shop.send(sku=sku)
                until(lambda count=count: bridge.counts.appended == count)
        finally:
            bridge.stop()
            thread.join()
        assert items(client) == ["A", "B"]
    assert "secret" not in caplog.text


def test_twins_killed_at_any_moment_append_each_entry_once_and_in_order(store, log, shop):
    rng, sent = random.Random(0), []
    where = [
        word for name, value in store.items() for word in (f"--{name.replace('_', '-')}", value)
    ]
    words = "bridge", KEY, *FLAGS, "--source", shop.url, *where

    def crossed():
        stored = Checkpoint.parse(log.record(f"bridge:{KEY}"))
        return stored.position.count if stored else 0

    def feed():
        sent.append((str(len(sent)), shop.send(sku=len(sent), action="order").time))
        return crossed()

    twins = [start_command(*words) for _ in range(2)]
    for turn in range(6):
        goal = len(sent) + rng.randrange(1, 40)
        until(lambda goal=goal: feed() >= goal)
        assert finish(twins[turn % 2], kill_after=rng.random() / 100) == -9
        twins[turn % 2] = start_command(*words)
    for twin in twins:
        finish(twin, kill_after=0)

    last = start_command(*words, "--json", output="said")
    feed()
    until(
        lambda: (
            crossed() == len(sent)
            and Path("said").exists()
            and "following" in Path("said").read_text()
        )
    )
    last.terminate()
    assert finish(last) == 0
    assert json.loads(Path("said").read_text().splitlines()[-1])["missed"] == 0
    batches = [step.batch for step in decode(log.scan(START, 100_000)[0], Rules())]
    assert [pair for b in batches for pair in zip(b.items.tolist(), b.times, strict=True)] == sent


def test_once_ends_with_a_status_that_says_whether_all_came_over(shop):
    words = "bridge", KEY, *FLAGS, "--skip", "login", "--source", shop.url, "--once"
    for action, status, said in ("login", 0, "skipped 1"), ("odd", 1, "set aside 1"):
        shop.send(action=action)
        assert finish(start_command(*words, output="said")) == status
        assert said in Path("said").read_text() and "secret" not in Path("said").read_text()


def test_the_example_in_the_docs(redis_url):
    page = (Path(__file__).parents[2] / "docs/guides/bridge.md").read_text("utf-8")
    for command in re.findall(r"^XADD .*", page, re.MULTILINE):
        redis.Redis.from_url(redis_url).execute_command(*command.split())
    (typed,) = re.findall(r"```sh\nstreamrec (.*?)```", page.replace("\\\n", ""), re.DOTALL)
    assert finish(start_command(*shlex.split(typed), "--redis-url", redis_url, "--once")) == 0
    with Client(redis_url=redis_url) as client:
        assert items(client, 42) == ["kettle", "teapot"]


def test_an_interactions_details_are_mapped_and_other_fields_stay_behind():
    names = Translation({"invoice": "order", "value": "ignore"}, {"sold-out": "hide"})
    theirs = entry(type="purchase", user="u", item="A", invoice="7", value="red")
    event = checked(names.apply(START, theirs), 0, Rules())
    assert (event.type, event.order, event.value) == ("purchase", "7", None)
    hiding = names.apply(START, entry(type="sold-out", item="A", sender="warehouse"))
    assert checked(hiding, 0, Rules()).action == "hide"
