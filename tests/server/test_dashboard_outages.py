"""The dashboard when the worker, its store or a shard fails, and behind a proxy.

Each test watches on a desktop and on a phone at once.
"""

# ruff: noqa: F811

import os
import signal
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from playwright.sync_api import expect

from streamrec.errors import LogError
from streamrec.server.run import BackgroundWorker
from streamrec.settings import load_settings
from streamrec.worker import loop
from streamrec.worker.shard import ThreadHost
from tests.support.browser import SCREENS, assert_fits, screens, skip_pause, visit  # noqa: F401
from tests.support.processes import finish, start_worker
from tests.support.servers import free_port, until
from tests.support.serving import SHOP, post, serving
from tests.support.stores import entry

pytestmark = pytest.mark.parametrize("store", ["sqlite"], indirect=True)


@pytest.fixture
def watch(visit):
    def open_both(address, **options):
        pages = [visit(address, screen, "#user=42", **options) for screen in SCREENS]
        for page in pages:
            expect(page.locator("#first .link").first).to_have_text("Clay teapot")
        return pages

    return open_both


def expect_state(pages, state, alert=None):
    for page in pages:
        skip_pause(page)
    for page in pages:
        expect(page.locator("#state")).to_have_text(state)
        if alert:
            expect(page.locator("#alerts")).to_contain_text(alert)
            expect(page.locator("#alerts")).to_be_in_viewport()
            assert_fits(page)


def test_a_frozen_worker_shows_within_five_seconds(store, watch):
    port = free_port()
    worker = start_worker(store | {"port": port})
    try:
        transport = httpx.HTTPTransport(retries=8)
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", transport=transport) as http:
            until(lambda: http.get("/readyz").is_success)
            post(http, SHOP)
        pages = watch(http.base_url, paused=True)
        os.kill(worker.pid, signal.SIGSTOP)
        for page in pages:
            page.clock.run_for(5000)
            expect(page.locator("#state")).to_have_text("not answering")
            expect(page.locator("#alerts")).to_contain_text("What you see is from")
            expect(page.locator("main")).to_have_css("filter", "grayscale(1)")
        os.kill(worker.pid, signal.SIGCONT)
        for page in pages:
            expect(page.locator("#state")).to_have_text("live")
            expect(page.locator("main")).to_have_css("filter", "none")
    finally:
        finish(worker, kill_after=0)


def sample(pages, times=1):
    """Lets each paused page take its next sample, a second after the last."""
    for page in pages * times:
        drawn = page.query_selector("#memory-plot svg")
        page.clock.run_for(1000)
        page.wait_for_function("drawn => !drawn.isConnected", arg=drawn)


def test_plots_hold_users_traffic_and_a_restart_is_a_gap_that_brings_new_pipelines(store, watch):
    store |= {"port": free_port()}
    with serving(SHOP, **store) as http:
        pages = watch(http.base_url, paused=True)
        for page in pages:
            page.get_by_label("Compared with").select_option(label="popular")
            expect(page.locator("#second .list")).not_to_have_attribute("inert", "")
        for _ in range(3):
            http.get("/v1/recommend?user=42")
        sample(pages)
        for page in pages:
            expect(page.locator("#queries-plot strong")).to_have_text("3")
    sample(pages)
    for page in pages:
        expect(page.locator("#state")).to_have_text("unreachable")
    with serving(**store, pipelines={"added": {"n": 1}}):
        sample(pages, 2)
        for page in pages:
            expect(page.locator("#memory-plot polyline")).to_have_count(2)
            expect(page.locator("#events-plot .y-axis")).to_have_text("210")
            expect(page.get_by_label("Compared with")).to_have_value("model=popular")
            page.clock.resume()
            skip_pause(page)
            page.get_by_label("Compared with").select_option(label="added")
            expect(page.locator("#second li")).to_have_count(1)


def test_a_redis_outage_is_named_and_refuses_changes(store, start_redis, watch):
    redis = start_redis("--appendonly", "yes", "--appendfsync", "always")
    with serving(SHOP, redis_url=redis.url, port=0, wait=0.1) as http:
        pages = watch(http.base_url)
        redis.kill()
        until(lambda: http.worker.freshness.outage)
        expect_state(pages, "needs attention", str(redis.port))
        for page in pages:
            expect(page.locator("#first")).to_contain_text("may miss the latest events")
            page.get_by_label("Allow changes").check()
            page.locator(".remove").click()
            expect(page.locator("#notice")).to_contain_text("Nothing was changed")
        redis.start()
        until(lambda: not http.get("/v1/status").json()["problems"])
        expect_state(pages, "live")


def test_a_lost_shard_is_named_until_it_is_back(store, watch):
    hosts, is_down = {}, threading.Event()

    def start_shard(settings, number):
        if is_down.is_set():
            raise LogError("its machine is gone")
        hosts[number] = ThreadHost(settings, number)
        return hosts[number]

    with BackgroundWorker(load_settings(**store, partitions=2), start_shard) as running:
        with httpx.Client(base_url=running.url, trust_env=False) as http:
            post(http, SHOP)
        pages = watch(running.url)
        is_down.set()
        hosts[1].release()
        until(running.worker.absences)
        expect_state(pages, "needs attention", "partition 1 is down")
        for page in pages:
            expect(page.locator("#first .error")).to_contain_text("partition 1")
        is_down.clear()
        until(lambda: not running.worker.absences())
        expect_state(pages, "live")
        for page in pages:
            expect(page.locator("#first .link").first).to_have_text("Clay teapot")


def test_a_backlog_shows_its_size(store, log, watch, monkeypatch):
    stalled, release, advance = threading.Event(), threading.Event(), loop.Replay.advance

    def stall(*arguments):
        stalled.set()
        release.wait()
        return advance(*arguments)

    with serving(SHOP, **store) as http:
        monkeypatch.setattr(loop.Replay, "advance", stall)
        try:
            stalled.wait()
            log.append([entry(user="42", item=item, rating=5) for item in ("lamp", "atlas")])
            pages = watch(http.base_url)
            until(lambda: http.get("/v1/status").json()["stale"])
            expect_state(pages, "behind", "do not reflect yet: 2")
            for page in pages:
                expect(page.locator("#lag-plot strong")).to_have_text("2")
        finally:
            release.set()
        http.get("/v1/status?fresh=true")
        expect_state(pages, "live")
        for page in pages:
            expect(page.locator("#history li")).to_have_count(3)


@contextmanager
def proxy(http, prefix):
    """Serves a worker under a path, and nothing else."""

    class Forward(BaseHTTPRequestHandler):
        def forward(self):
            if not self.path.startswith(f"{prefix}/"):
                self.send_error(404)
                return
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            path, headers = self.path.removeprefix(prefix), dict(self.headers)
            reply = http.request(self.command, path, headers=headers, content=body)
            self.send_response_only(reply.status_code)
            for header in reply.headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(reply.content)

        do_GET = do_POST = forward  # noqa: N815

    with ThreadingHTTPServer(("127.0.0.1", 0), Forward) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}{prefix}"
        finally:
            server.shutdown()


def test_it_works_under_a_proxys_path(store, watch):
    with serving(SHOP, **store) as http, proxy(http, "/tools/recs") as address:
        for page, title in zip(watch(address), ["Desk lamp", "A long novel"], strict=True):
            page.get_by_label("Allow changes").check()
            page.locator("#first").get_by_label(f"Rate “{title}” 4").click()
            expect(page.locator("#history .link").first).to_have_text(title)
            expect(page.locator("#state")).to_have_text("live")
