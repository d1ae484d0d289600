"""`Client(url=...)`, `--url` and `AsyncClient`; and that no call lands in a store not meant."""

import asyncio
import random
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from streamrec import AsyncClient, Client, Recommender
from streamrec.cli import main
from streamrec.errors import EventError, LogError, QueryError, SettingsError
from streamrec.server import log_routes
from streamrec.server.run import BackgroundWorker
from streamrec.settings import load_settings
from tests.support.serving import KEYS, SHOP, listed, post, serving
from tests.support.stores import built_from, entry, random_shop_event, rows, state


@pytest.fixture
def worker():
    with BackgroundWorker(load_settings(data_dir="theirs", port=0)) as running:
        yield running
    assert not Path(".streamrec").exists()


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


WRITES = [
    lambda it: it.rate("u", "A", 4, 1),
    lambda it: it.rate_many(list("vvww"), list("ABBC"), [5, 4, 3, 5], [1, 2, 3, 4]),
    lambda it: it.track("guest", "C", "dwell", timestamp=5, seconds=30),
    lambda it: it.track_many(["x", "x"], ["B", "C"], ["cart", "view"], [6, 7]),
    lambda it: it.upsert_item("B", title="Caf\u00e9", categories="A>B", big=2**70, new=True),
    lambda it: it.upsert_user("w", age=30),
    lambda it: it.unrate("v", "B", 8),
    lambda it: it.merge("guest", into="u"),
    lambda it: it.forget("x"),
    lambda it: it.hide("A"),
]


def test_every_write_reaches_the_worker(worker):
    fresh = Recommender()
    with Client(url=worker.url) as client:
        for write in WRITES:
            write(client)
            write(fresh)
        assert repr(state(client)) == repr(state(fresh))
        assert client.recommend("u") == fresh.recommend("u")
        assert {rated.item for rated in client.history("u")} == {"A", "C"}
        assert client.store == client.status().worker == worker.url
    with Client(data_dir="theirs") as own:
        assert repr(state(own)) == repr(state(fresh))


@pytest.mark.parametrize("partitions", [1, 2])
def test_a_dump_comes_in_parts(partitions, monkeypatch):
    monkeypatch.setattr(log_routes, "_EVENTS_PER_PART", 10)
    rng = random.Random(1)
    events = [random_shop_event(rng) for _ in range(200)]
    with serving(port=0, partitions=partitions) as http, Client(url=str(http.base_url)) as client:
        post(http, [event | {"timestamp": 5} for event in events])
        with Client() as own:
            assert rows(client.dump()) == rows(own.dump()) != []
            assert rows([client.dump_user("u1")]) == rows([own.dump_user("u1")])
            assert sorted(client.dump_catalog(), key=repr) == sorted(own.dump_catalog(), key=repr)


def test_recorded_settings_hold_through_a_worker(worker):
    with Client(url=worker.url) as client:
        client.configure(scale=(1, 5), event_types={"share": 0.8})
        client.record_weights("mine", {"a": 1.0})
        client.track("u", "A", "share")
        assert (client.scale(), client.weights()) == ((1, 5), {"mine": {"a": 1.0}})
        assert client.history("u")[0].strength == pytest.approx(0.8, abs=0.01)
        with pytest.raises(EventError, match="outside the scale"):
            client.rate("u", "A", 6)
        worker.worker.logs[0].append([entry(user="u", item="A", rating="five")])
        assert [each.fields["rating"] for each in client.rejected()] == ["five"]
    for named, message in ({"scale": (0, 10)}, "configure"), ({"namespace": "other"}, "namespace"):
        with Client(url=worker.url, **named) as other:
            for attempt in (lambda: other.rate("u", "B", 3), lambda: other.recommend("u")):
                with pytest.raises(SettingsError, match=message):
                    attempt()


def test_commands_work_through_a_worker(worker, capsys):
    def run(*words):
        with pytest.raises(SystemExit) as ended:
            main([*words, "--url", worker.url])
        return ended.value.code, "".join(capsys.readouterr())

    Path("in.csv").write_text("user,item,rating\nann,A,5\nbob,A,5\nbob,B,5\n")
    for words in ["ingest", "in.csv"], ["rate", "cy", "A", "4"], ["export", "out.csv"], ["status"]:
        assert run(*words)[0] == 0
    assert "B" in run("recommend", "ann")[1]
    assert len(Path("out.csv").read_text().splitlines()) == 5
    for words in ["compact"], ["repair"], ["repartition", "2"], ["rejected", "--clear"]:
        status, said = run(*words)
        assert (status, "needs the store itself" in said) == (1, True), said


def test_the_read_only_key_only_asks():
    with (
        serving(SHOP, data_dir="theirs", port=0, **KEYS) as http,
        Client(url=str(http.base_url), api_key=KEYS["read_key"]) as client,
    ):
        assert client.recommend("42").items
        for attempt in (
            lambda: client.rate("u", "A", 1),
            lambda: client.merge("42", "ann"),
            lambda: client.configure(scale=(0, 9)),
            lambda: client.record_weights("recommend", None),
            client.dump_catalog,
        ):
            with pytest.raises(SettingsError, match="can only read"):
                attempt()


def test_a_worker_that_is_down_is_an_error(closed_port):
    with Client(url=f"http://127.0.0.1:{closed_port}") as client:
        for attempt in (
            lambda: client.rate("u", "A", 1),
            lambda: client.history("u"),
            client.plugins,
        ):
            with pytest.raises(LogError, match=f"{closed_port} does not answer"):
                attempt()
    assert list(Path().iterdir()) == []


def test_a_proxy_gets_its_path_and_its_error_is_named():
    paths = []

    class Proxy(BaseHTTPRequestHandler):
        def do_POST(self):
            paths.append(self.path)
            self.rfile.read(int(self.headers["content-length"]))
            self.send_error(502)

    with HTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{server.server_port}/recs/"
        try:
            with pytest.raises(LogError, match="status 502"):
                Client(url=url).trending()
            with pytest.raises(LogError, match="status 502"):
                asyncio.run(AsyncClient(url=url).trending())
        finally:
            server.shutdown()
    assert paths == ["/recs/v1/trending"] * 2


def test_an_address_alone_never_means_the_default_store(worker, closed_port):
    for port in worker.port, closed_port:
        with Client(host="127.0.0.1", port=port) as client:
            for attempt in (lambda: client.rate("u", "A", 1), lambda: client.recommend("u")):
                with pytest.raises(SettingsError, match=f"set url to http://127.0.0.1:{port}"):
                    attempt()


def test_the_address_in_a_shared_file_may_be_of_a_worker_yet_to_start(closed_port):
    Path("streamrec.toml").write_text(f"port = {closed_port}")
    with Client() as client:
        client.rate("u", "A", 1)
        assert client.history("u")


def test_the_address_of_the_default_stores_own_worker_is_fine():
    with serving(port=0) as http, Client(port=http.base_url.port) as client:
        client.rate("u", "A", 1)
        assert client.status().ratings == 1


def test_the_nearest_setting_names_the_store(monkeypatch):
    Path("streamrec.toml").write_text('url = "http://worker.invalid"')
    assert load_settings().url
    assert load_settings(data_dir="here").url is None
    monkeypatch.setenv("STREAMREC_REDIS_URL", "redis://store.invalid")
    assert load_settings().url is None
    assert load_settings(url="http://worker.invalid").url
    with pytest.raises(SettingsError, match="STREAMREC_REDIS_URL names a Redis"):
        load_settings(data_dir="here")


@pytest.mark.parametrize(
    "url", ["host:80", "redis://host", "http://", "http://a:b@c", "http://a:x"]
)
def test_a_bad_url_is_refused(url):
    with pytest.raises(SettingsError, match="invalid setting url"):
        Client(url=url)


def test_a_repeated_post_with_its_key_counts_once():
    with serving(SHOP, port=0) as http:
        forget, key = {"type": "forget", "user": "ann"}, {"idempotency-key": "k"}
        http.post("/v1/events", json=forget, headers=key).raise_for_status()
        post(http, [{"user": "ann", "item": "lamp", "rating": 3}])
        http.post("/v1/events", json=forget, headers=key).raise_for_status()
        assert http.get("/v1/history?user=ann&fresh=true").json()["total"] == 1


def test_the_read_only_key_fills_in_a_pipelines_variables():
    cheap = {"cheap": {"filter": "price < limit", "vars": {"limit": 0}, "keep_seen": True}}
    with serving(SHOP, port=0, pipelines=cheap, **KEYS) as http:
        post(http, [{"type": "update-item", "item": "lamp", "price": 20}])
        reader = {"authorization": "Bearer reader"}
        for limit, expected in (50, ["lamp"]), (10, []):
            asked = {"user": "42", "pipeline": "cheap", "vars": {"limit": limit}}
            assert listed(http.post("/v1/recommend", json=asked, headers=reader)) == expected


@pytest.mark.parametrize("way", ["url", "found", "alone"])
def test_an_async_client_equals_a_recommender(way, worker):
    fresh = built_from([])
    where = {"url": worker.url} if way == "url" else {"data_dir": way.replace("found", "theirs")}

    async def use():
        async with AsyncClient(**where) as client:
            for write in WRITES:
                await write(client)
                write(fresh)
            users = list("uvw") * 20
            answers = await asyncio.gather(*map(client.recommend, users))
            assert answers == list(map(fresh.recommend, users))
            many = await client.recommend_many(users, 2)
            assert list(many["item"]) == list(fresh.recommend_many(users, 2)["item"])
            assert bool((await client.status()).worker) == (way != "alone")
            with pytest.raises(QueryError, match="did you mean 'pearson'"):
                await client.similar("B", similarity="person")

    asyncio.run(use())


def test_an_async_client_outlives_its_loop_and_its_worker():
    client = AsyncClient()
    asyncio.run(client.rate("u", "A", 1))

    async def ask_twice():
        with serving(port=0):
            first = await client.history("u")
        return first, await client.history("u")

    for _ in range(2):
        first, second = asyncio.run(ask_twice())
        assert first == second != []
    asyncio.run(client.close())
