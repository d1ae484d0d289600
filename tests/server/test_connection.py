"""The methods of uvicorn's protocol that `Connection` overrides, none of which it documents."""

import json
import socket
from http.client import HTTPConnection, HTTPResponse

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
