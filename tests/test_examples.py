import json
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
import redis

from streamrec.server.run import BackgroundWorker
from streamrec.settings import load_settings

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(*command):
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


@pytest.fixture
def start_worker(redis_url, monkeypatch):
    """Starts the worker as the examples' page does, and tells the examples where it is."""
    monkeypatch.setenv("STREAMREC_REDIS_URL", redis_url)
    monkeypatch.setenv("no_proxy", "*")

    @contextmanager
    def start(**settings):
        with BackgroundWorker(load_settings(namespace="example", port=0, **settings)) as running:
            monkeypatch.setenv("WORKER_URL", running.url)
            yield running

    return start


@contextmanager
def browsing():
    command = [sys.executable, EXAMPLES / "shop.py", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as shop:
        try:
            with httpx.Client(base_url=shop.stdout.readline().split()[-1], timeout=60) as browser:
                yield browser
        finally:
            shop.kill()


def shelves(response):
    """The text of each list on a page, by its heading."""
    found = re.findall(r"<h2>(.*?)</h2><ul>(.*?)</ul>", response.raise_for_status().text)
    return {name: re.sub(r"<(?!li>).*?>", "", body).split("<li>")[1:] for name, body in found}


def test_every_example_is_listed_and_has_a_test():
    listing = (EXAMPLES / "README.md").read_text(encoding="utf-8")
    for script in [*EXAMPLES.glob("*.py"), *EXAMPLES.glob("*.sh")]:
        assert f"({script.name})" in listing
        assert f"test_{script.stem}" in globals()


def test_custom_similarity():
    # Everyone who rated Gattaca or Solaris also rated Alien, as did four of Arrival's five raters.
    assert run(sys.executable, EXAMPLES / "custom_similarity.py") == [
        "1.00  Gattaca (3 co-raters)",
        "1.00  Solaris (3 co-raters)",
        "0.80  Arrival (4 co-raters)",
    ]


def test_walkthrough(start_worker):
    with start_worker():
        lines = run(EXAMPLES / "walkthrough.sh")
    answers = [json.loads(line) for line in lines if not line.startswith("#")]
    best, stars, alike, withdrawn, history, status, rejected, forgotten = answers
    assert (best["items"][0]["title"], best["items"][0]["because"][0]["id"]) == ("Moon", "alien")
    assert 4 < stars["rating"] <= 5
    # Two of Alien's three raters are all of Moon's.
    nearest = alike["neighbors"][0]
    assert (nearest["id"], nearest["similarity"]) == ("moon", pytest.approx(2 / 3, abs=1e-3))
    assert [entry["title"] for entry in withdrawn["items"]] == ["Amélie"]
    assert [entry["item"] for entry in history["ratings"]] == ["moon", "alien"]
    assert status["rejected"] == 1
    assert "five" in rejected["rejections"][0]["reason"]
    assert forgotten["ratings"] == []


def test_notebook(start_worker):
    with start_worker() as worker:
        lines = run(sys.executable, EXAMPLES / "notebook.py")
    # All who bought the kettle before ivo went on to the teapot, and from there to the leaves.
    assert any(re.search(r"ivo +Clay teapot +28", line) for line in lines)
    assert lines[-2:] == [
        f"For ivo: Clay teapot here, and Clay teapot from {worker.url}",
        "After buying Clay teapot: Sencha leaves",
    ]


def test_shop(start_worker, redis_url, monkeypatch):
    monkeypatch.setenv("STREAMREC_READ_KEY", "reader")
    config = EXAMPLES / "shop.toml"
    with start_worker(api_key="owner", config=config) as worker, browsing() as browser:
        # The first use of a query may compile it, for longer than the shop would wait.
        owner = {"Authorization": "Bearer owner"}
        for query in (
            "similar?id=tent&pipeline=product",
            *(f"recommend?pipeline=home&explain=true&user={who}" for who in ("jo", "jo&item=tent")),
        ):
            httpx.get(f"{worker.url}/v1/{query}&fresh=true", headers=owner, timeout=300)

        also = shelves(browser.get("/product/tent"))["Customers also bought"]
        assert set(also[:2]) == {"Camping stove $45", "Storm lantern $19"}
        cart = shelves(browser.post("/add/kettle"))
        assert cart["Your cart"] == ["Steel kettle"]
        assert cart["On the way to free delivery"][0] == "Sencha leaves $9"

        with redis.Redis.from_url(redis_url, decode_responses=True) as log:
            log.xadd("example:events", {"type": "update-item", "item": "teapot", "title": "<b>Pot"})
            browser.post("/add/lantern")
            bought = shelves(browser.post("/pay"))["For you"]
            sent = [fields for _, fields in log.xrevrange("example:events", count=2)]
        assert "&lt;b&gt;Pot $28 goes with Steel kettle" in bought
        assert (sent[0]["stock"], sent[1]["user"]) == ("0", browser.cookies["visitor"])
        also = shelves(browser.get("/product/tent"))["Customers also bought"]
        assert "Storm lantern $19" not in also  # the last one is sold
        assert browser.get("/nothing").status_code == 404

        worker.stop()
        assert list(shelves(browser.get("/"))) == ["Everything"]
