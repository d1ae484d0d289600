"""A small web shop. It sends events with a plain Redis client, asks the worker over HTTP, and
imports nothing from streamrec. README.md says how to start the two.

python examples/shop.py
"""

import argparse
import csv
import json
import logging
import os
import secrets
import time
from html import escape
from http.cookies import SimpleCookie
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlencode
from urllib.request import Request, urlopen

from redis import Redis, RedisError

REDIS_URL = os.environ.get("STREAMREC_REDIS_URL", "redis://localhost:6379")
WORKER_URL = os.environ.get("WORKER_URL", "http://localhost:8377")
KEY = os.environ.get("STREAMREC_READ_KEY")
STREAM = "example:events"
PATIENCE_SECONDS = 5

redis = Redis.from_url(REDIS_URL, decode_responses=True, socket_timeout=PATIENCE_SECONDS)


def rows(name: str) -> list[dict[Any, Any]]:
    with Path(__file__).with_name(name).open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


PRODUCTS = {product["item"]: product for product in rows("products.csv")}


def send_the_past() -> None:
    for product in PRODUCTS.values():
        redis.xadd(STREAM, {"type": "item", **product})
    for visit in rows("visits.csv"):
        redis.xadd(STREAM, {**visit, "timestamp": time.time() - 86_400 * int(visit["days_ago"])})


def track(user: str, item: str, kind: str) -> str | None:
    """Send an event, and return its position. With a timestamp, a retry does no harm."""
    try:
        return str(
            redis.xadd(STREAM, {"type": kind, "user": user, "item": item, "timestamp": time.time()})
        )
    except RedisError as error:
        logging.warning("an event was not sent: %s", error)
        return None


def shelf(heading: str, route: str, **parameters: object) -> str:
    """A list from the worker, as HTML. If the worker is away, the page goes without."""
    given = {name: value for name, value in parameters.items() if value is not None}
    request = Request(
        f"{WORKER_URL}/v1/{route}?{urlencode({'n': 3, 'wait': 2, **given})}",
        headers={"Authorization": f"Bearer {KEY}"} if KEY else {},
    )
    try:
        with urlopen(request, timeout=PATIENCE_SECONDS) as response:
            found = json.load(response)["items"]
    except OSError as error:
        logging.warning("left out %r: %s", heading, error)
        return ""
    return listing(heading, [entry for entry in found if entry["item"] in PRODUCTS])


def listing(heading: str, entries: list[dict[str, Any]]) -> str:
    lines = (
        f'<li><a href="/{quote(entry["item"])}">{escape(entry["title"])}</a>{reason(entry)}'
        for entry in entries
    )
    return f"<h2>{heading}</h2><ul>{''.join(lines)}</ul>"


def reason(entry: dict[str, Any]) -> str:
    """Name the visitor's own product that did most for this one."""
    own = [p for p in entry.get("because") or [] if p["kind"] == "rating" and p["id"] in PRODUCTS]
    if not own:
        return ""
    strongest = max(own, key=lambda part: part["weight"])
    return f" <small>goes with {escape(PRODUCTS[strongest['id']]['title'])}</small>"


def front_page(user: str) -> str:
    return (
        shelf("For you", "recommend", user=user, explain="true")
        + shelf("Trending outdoors", "trending", categories="Outdoors")
        + listing("Everything", list(PRODUCTS.values()))
    )


def product_page(user: str, item: str) -> str:
    track(user, item, "view")
    title, price = (escape(PRODUCTS[item][name]) for name in ("title", "price"))
    offer = f'<h1>{title}</h1><form method="post"><button>Buy for ${price}</button></form>'
    return offer + shelf("People who bought this also bought", "recommend", item=item)


def thank_you_page(user: str, item: str) -> str:
    # `after` makes the answer wait for this very purchase, on any replica.
    position = track(user, item, "purchase")
    more = shelf("For you", "recommend", user=user, explain="true", after=position)
    return f"<h1>Thank you</h1>{more}"


class Shop(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        cookie = SimpleCookie(self.headers.get("Cookie", "")).get("visitor")
        user = cookie.value if cookie and cookie.value.isalnum() else secrets.token_hex(8)
        if not (item := unquote(self.path[1:])):
            body = front_page(user)
        elif item in PRODUCTS:
            body = (thank_you_page if self.command == "POST" else product_page)(user, item)
        else:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.send_header("Set-Cookie", f"visitor={user}; Path=/; HttpOnly; SameSite=Lax")
        self.end_headers()
        self.wfile.write(f'<!doctype html><title>Shop</title><a href="/">Shop</a>{body}'.encode())

    def do_POST(self) -> None:
        self.do_GET()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="A small shop with recommendations.")
    parser.add_argument("--port", type=int, default=8000)
    with ThreadingHTTPServer(("127.0.0.1", parser.parse_args().port), Shop) as server:
        try:
            send_the_past()
            print(f"The shop is open at http://127.0.0.1:{server.server_port}", flush=True)
            server.serve_forever()
        except RedisError as error:
            raise SystemExit(f"Start Redis, or set STREAMREC_REDIS_URL. {error}") from None
        except KeyboardInterrupt:
            pass
