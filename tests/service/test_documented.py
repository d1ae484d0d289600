"""The examples in the pages on events and HTTP work."""

import json
import re
from pathlib import Path

import httpx
import pytest
import redis

from streamrec.service.server import BackgroundWorker
from tests.stream.stores import held

DOCS = Path(__file__).parents[2] / "docs"

pytestmark = pytest.mark.parametrize("store", ["redis"], indirect=True)


def test_the_sample_events_and_every_listed_route(store, settings, client):
    producer = redis.Redis.from_url(store["redis_url"])
    for command in re.findall(r"^XADD .*", (DOCS / "events.md").read_text("utf-8"), re.MULTILINE):
        producer.execute_command(*command.split())
    pattern = r"^\| `(GET|POST) (\S+)`(?: with `(.*?)`)?"
    listed = re.findall(pattern, (DOCS / "http.md").read_text("utf-8"), re.MULTILINE)
    assert len(listed) >= 11

    with BackgroundWorker(settings) as running, httpx.Client(base_url=running.url) as http:
        assert (held(client, 42), client.rejected()) == ({"50": 3, "7": None}, [])
        for method, path, body in listed:
            response = http.request(method, path, json=json.loads(body) if body else None)
            assert (path, response.status_code) == (path, 200)
