"""The examples in the pages on events and HTTP work."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import httpx
import pytest
import redis

from streamrec.server.run import BackgroundWorker
from tests.support.stores import held

DOCS = Path(__file__).parents[2] / "docs"

pytestmark = pytest.mark.parametrize("store", ["redis"], indirect=True)


def test_the_sample_events_and_every_listed_route(store, settings, client, tally):
    producer = redis.Redis.from_url(store["redis_url"])
    for command in re.findall(
        r"^XADD .*", (DOCS / "reference/events.md").read_text("utf-8"), re.MULTILINE
    ):
        producer.execute_command(*command.split())
    pattern = r"^\| `(GET|POST) (\S+)`(?: with `(.*?)`)?"
    page = (DOCS / "reference/http.md").read_text("utf-8")
    listed = re.findall(pattern, page, re.MULTILINE)
    assert len(listed) >= 20

    with BackgroundWorker(settings) as running, httpx.Client(base_url=running.url) as http:
        assert (held(client, 42), client.rejected()) == ({"50": 3, "7": None}, [])
        for method, path, body in listed:
            response = http.request(method, path, json=json.loads(body) if body else None)
            assert (path, response.status_code) == (path, 200)
        documented = {path.partition("?")[0] for _, path, _ in listed}
        # The routes that write, and those of `Client` alone, are described without an example.
        documented |= {*re.findall(r"`(?:POST )?(/v1/\w+)`", page)}
        assert documented == http.get("/openapi.json").json()["paths"].keys()
        for command in re.findall(r"^curl (?:.*\\\n)*.*", page, re.MULTILINE):
            here = command.replace("\\\n", "").replace("localhost:8377", running.url)
            subprocess.run([*shlex.split(here), "--fail", "--noproxy", "*"], check=True)
        metrics = http.get("/metrics").text
        absent = {name for name in re.findall(r"`(streamrec_\w+)`", page) if name not in metrics}
        assert absent <= {
            "streamrec_snapshot_age_seconds",
            "streamrec_process_resident_memory_bytes",
        }
