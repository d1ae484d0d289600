"""A disposable redis-server for tests."""

import os
import shutil
import socket
import subprocess
import time

import pytest


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def until(condition, seconds=60):
    """Return the first true value of `condition`, and fail if none comes."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value


class RedisServer:
    """A server on a free loopback port. It keeps its port and its files across restarts."""

    def __init__(self, directory, *options):
        if not shutil.which("redis-server"):
            if os.environ.get("CI"):
                pytest.fail("CI needs redis-server, and it is not installed")
            pytest.skip("redis-server is not installed")
        self.directory, self.options, self.port = directory, options, free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.start()

    def start(self):
        log = self.directory / "redis.log"
        log.write_text("")
        place = ["--bind", "127.0.0.1", "--port", self.port, "--dir", self.directory]
        command = ["redis-server", *place, "--logfile", log, "--save", "", *self.options]
        self.process = subprocess.Popen([str(word) for word in command])
        until(lambda: "Ready to accept" in log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, log.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.kill()
        self.start()
