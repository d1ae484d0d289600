"""Disposable Redis servers and clusters for tests.

REDIS_SERVER in the environment names the program to run, such as another version or Valkey.
"""

import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from contextlib import suppress

import pytest
import redis

_PROGRAM = os.environ.get("REDIS_SERVER", "redis-server")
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

    _READY = "Ready to accept"

    def __init__(self, directory, *options):
        if not shutil.which(_PROGRAM):
            if os.environ.get("CI") or "REDIS_SERVER" in os.environ:
                pytest.fail(f"{_PROGRAM} is needed, and it is not installed")
            pytest.skip("redis-server is not installed")
        self.directory, self.options, self.port = directory, options, free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.start()

    def start(self):
        log = self.directory / "redis.log"
        log.write_text("")
        place = ["--bind", "127.0.0.1", "--port", self.port, "--dir", self.directory]
        self.process = subprocess.Popen(list(map(str, self._command([*place, "--logfile", log]))))
        until(lambda: self._READY in log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, log.read_text()

    def _command(self, place):
        return [_PROGRAM, *place, "--save", "", *self.options]

    def info(self, name):
        lines = self.call("INFO", "ALL").decode().splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line).get(name)

    def follow(self, primary):
        """Become a replica, and return once the copy is whole."""
        primary.call("CONFIG", "SET", "repl-diskless-sync-delay", 0)
        self.call("REPLICAOF", "127.0.0.1", primary.port)
        until(lambda: self.info("master_link_status") == "up")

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


class RedisSentinel(RedisServer):
    """Its options are the lines of its file of settings."""

    _READY = "+monitor"

    def _command(self, place):
        settings = self.directory / "sentinel.conf"
        settings.write_text("\n".join([*self.options, "sentinel announce-ip 127.0.0.1", ""]))
        return [_PROGRAM, settings, "--sentinel", *place]


class Address:
    """One address for whichever server is its `target`, as a managed service has.

    Connections that are open stay with the server that they reached. With `record`, `heard` has
    all that has passed.
    """

    def __init__(self, target, record=False):
        self.target, self.heard = target, bytearray() if record else None
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                threading.Thread(target=self._connect, args=[near], daemon=True).start()

    def _connect(self, near):
        place = "127.0.0.1", self.target.port
        with near, suppress(OSError), socket.create_connection(place) as far:
            back = threading.Thread(target=self._pass_on, args=[far, near], daemon=True)
            back.start()
            self._pass_on(near, far)
            back.join()

    def _pass_on(self, source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(2**16):
                if self.heard is not None:
                    self.heard += data
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()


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
