"""The methods of uvicorn's protocol that `Connection` overrides, none of which it documents."""

import json
import socket
import subprocess
import sys
from contextlib import ExitStack, closing
from http.client import HTTPConnection, HTTPResponse

import pytest

from tests.support.serving import serving


def test_the_limit_on_a_head_counts_neither_bodies_nor_earlier_requests():
    with serving(port=0) as http:
        connection = HTTPConnection(http.base_url.host, http.base_url.port)
        headers = {"content-type": "application/json", "padding": "x" * 40_000}
        body = json.dumps({"user": "u", "item": "A", "rating": 1}) + " " * 1_000_000
        for _ in range(3):
            connection.request("POST", "/v1/events", body, headers)
            reply = connection.getresponse()
            assert "position" in json.load(reply)
        connection.sock.sendall(b"GET / HTTP/1.1\r\nunending: " + b"x" * 2**16)
        assert "64 KiB" in refusal(connection.sock)
        connection.close()


def test_a_request_that_is_not_http_is_refused_in_json():
    with (
        serving(port=0) as http,
        socket.create_connection((http.base_url.host, http.base_url.port)) as connection,
    ):
        connection.sendall(b"hello there\r\n\r\n")
        assert "not valid HTTP" in refusal(connection)


def refusal(connection):
    connection.settimeout(60)
    reply = HTTPResponse(connection)
    reply.begin()
    assert reply.status == 400
    return json.load(reply)["error"]


@pytest.mark.parametrize(
    "sent",
    [
        b"",
        b"GET /heal",
        b"GET /healthz HTTP/1.1\r\n\r\n",
        b"GET /healthz HTTP/1.1\r\n\r\nG",
        b"POST /v1/events HTTP/1.1\r\ncontent-type: application/json\r\ncontent-length: 9\r\n\r\n{",
    ],
)
def test_a_connection_that_falls_silent_is_closed(sent, monkeypatch):
    monkeypatch.setattr("streamrec.server.connection.IDLE_SECONDS", 0.1)
    with (
        serving(port=0) as http,
        socket.create_connection((http.base_url.host, http.base_url.port), 60) as connection,
    ):
        connection.sendall(sent)
        while connection.recv(1000):
            pass


def test_idle_connections_make_room_before_the_files_run_out():
    script = """
import resource, sys
from streamrec.server import connection
from streamrec.server.run import BackgroundWorker
from streamrec.settings import Settings

connection.IDLE_SECONDS = 3600
resource.setrlimit(resource.RLIMIT_NOFILE, (512, 512))
with BackgroundWorker(Settings(port=0)) as running:
    print(running.port, flush=True)
    sys.stdin.read()
"""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as worker, ExitStack() as idle:
        idle.callback(worker.kill)
        address = "127.0.0.1", int(worker.stdout.readline())
        for _ in range(600):
            idle.enter_context(socket.create_connection(address))
        probe = idle.enter_context(closing(HTTPConnection(*address, timeout=60)))
        probe.request("GET", "/healthz")
        assert probe.getresponse().status == 200
        assert b"Too many open files" not in worker.communicate()[1]
