"""`status` shows the worker and the cause while the store's disk takes no writes."""

import json
import sys
import time
from pathlib import Path

import pytest

from streamrec import Client
from streamrec.log import records
from streamrec.server.run import BackgroundWorker
from streamrec.settings import load_settings
from tests.support.processes import finish, fork
from tests.support.servers import until


def _status_once_no_file_can_be_written(report):
    import resource

    records.HEARTBEAT_INTERVAL, records.HEARTBEAT_LIFETIME = 0.05, 0.3
    with BackgroundWorker(load_settings(port=0)) as running, Client() as client:
        client.rate("u", "A", 1)
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1, limits[1]))
        time.sleep(2 * records.HEARTBEAT_LIFETIME)
        until(running.worker.problems, 10)
        with Client() as newcomer:
            status = newcomer.status()
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        until(lambda: not client.status().problems)
    report.write_text(json.dumps([status.worker, status.problems]))


@pytest.mark.skipif(sys.platform == "win32", reason="it has no limit on the size of files")
def test_with_the_embedded_log():
    report = Path("report.json").resolve()
    assert finish(fork(_status_once_no_file_can_be_written, report)) == 0
    worker, problems = json.loads(report.read_text())
    assert worker and "takes no writes" in problems[0] and "free space" in problems[0]


def test_with_a_redis_that_cannot_save(start_redis, monkeypatch):
    monkeypatch.setattr(records, "HEARTBEAT_INTERVAL", 0.05)
    monkeypatch.setattr(records, "HEARTBEAT_LIFETIME", 0.3)
    server = start_redis("--save", 3600, 1)
    store = {"redis_url": server.url, "port": 0}
    with BackgroundWorker(load_settings(**store)), Client(**store) as client:
        client.rate("u", "A", 1)
        until(lambda: client.status().worker)
        (server.directory / "dump.rdb").mkdir()
        server.call("BGSAVE")
        until(lambda: not server.call("KEYS", "*:worker:*"))
        with Client(**store) as newcomer:
            status = newcomer.status()
    assert status.worker and any("cannot save to its disk" in each for each in status.problems)
