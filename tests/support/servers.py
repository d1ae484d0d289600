"""Disposable Redis servers and clusters for tests."""

import os
import shutil
import socket
import subprocess
import sys
import time
from collections import deque

import pytest
import redis

_RESERVED = deque()


def free_port():
    """A loopback port that no parallel test is given, even while its server is down.

    Linux hands out no port that a socket is bound to, yet lets a server listen on it if both set
    SO_REUSEADDR. Other systems refuse that, so there the port is merely free just now.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    port = holder.getsockname()[1]
    _RESERVED.append(holder)
    if len(_RESERVED) > (64 if sys.platform == "linux" else 0):
        _RESERVED.popleft().close()
    return port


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

    def call(self, *command):
        with redis.Redis("127.0.0.1", self.port, protocol=2, retry=None) as client:
            client.response_callbacks.clear()
            return client.execute_command(*command)


class RedisCluster:
    """Three primaries on loopback, with a third of the slots each."""

    def __init__(self, directory):
        self.directory, self.nodes = directory, []
        try:
            for first, last in (0, 5460), (5461, 10922), (10923, 16383):
                self.add_node().call("CLUSTER", "ADDSLOTSRANGE", first, last)
            self.settle()
        except BaseException:
            self.close()
            raise

    def add_node(self):
        directory, bus = self.directory / str(len(self.nodes)), free_port()
        directory.mkdir()
        options = ["--cluster-enabled", "yes", "--cluster-port", bus]
        options += ["--cluster-announce-ip", "127.0.0.1", "--repl-diskless-sync-delay", 0]
        node = RedisServer(directory, *options)
        self.nodes.append(node)
        node.id = node.call("CLUSTER", "MYID")
        node.call("CLUSTER", "SET-CONFIG-EPOCH", len(self.nodes))
        for other in self.nodes[:-1]:
            other.call("CLUSTER", "MEET", "127.0.0.1", node.port, bus)
        return node

    def settle(self):
        """Wait until every node serves, and knows every other."""

        def is_ready(node):
            known = node.call("CLUSTER", "NODES")
            serves = b"cluster_state:ok" in node.call("CLUSTER", "INFO")
            return serves and all(other.id in known for other in self.nodes)

        until(lambda: all(map(is_ready, self.nodes)))

    def close(self):
        for node in self.nodes:
            node.kill()
