"""A small web shop. It sends events with a plain Redis client, asks the worker over HTTP, and
imports nothing from streamrec. Its widgets are the pipelines in shop.toml. README.md says how to
start the two.

python examples/shop.py
"""

import argparse
import csv
import json
import logging
import os
import secrets
import time
from collections.abc import Iterable
from html import escape
from http.cookies import SimpleCookie
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote
from urllib.request import Request, urlopen

from redis import Redis, RedisError

REDIS_URL = os.environ.get("STREAMREC_REDIS_URL", "redis://localhost:6379")
WORKER_URL = os.environ.get("WORKER_URL", "http://localhost:8377")
KEY = os.environ.get("STREAMREC_READ_KEY")
STREAM = "example:events"
PATIENCE_SECONDS = 5
FREE_DELIVERY = 60

redis = Redis.from_url(REDIS_URL, decode_responses=True, socket_timeout=PATIENCE_SECONDS)


def rows(name: str) -> list[dict[Any, Any]]:
    with Path(__file__).with_name(name).open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


PRODUCTS = {product["item"]: product for product in rows("products.csv")}
CARTS: dict[str, list[str]] = {}


def send_the_past() -> None:
    for product in PRODUCTS.values():
        redis.xadd(STREAM, {"type": "item", **product})
    for line in rows("orders.csv"):
        bought = {"user": line["customer"], "item": line["product"], "order": line["order"]}
        redis.xadd(STREAM, {"type": "purchase", **bought, "timestamp": line["date"]})


def send(kind: str, **fields: Any) -> str | None:
    """Send an event, and return its position. With a timestamp, a retry does no harm."""
    try:
        return str(redis.xadd(STREAM, {"type": kind, **fields, "timestamp": time.time()}))
    except RedisError as error:
        logging.warning("an event was not sent: %s", error)
        return None


def widget(heading: str, route: str, **parameters: object) -> str:
    """A list from the worker, as HTML. If the worker is away, the page goes without."""
    given = {name: value for name, value in parameters.items() if value is not None}
    request = Request(
        f"{WORKER_URL}/v1/{route}",
        json.dumps({"wait": 2, **given}).encode(),
        {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {KEY}"} if KEY else {}),
    )
    try:
        with urlopen(request, timeout=PATIENCE_SECONDS) as response:
            answer = json.load(response)
    except OSError as error:
        logging.warning("left out %r: %s", heading, error)
        return ""
    found = answer["neighbors"] if route == "similar" else answer["items"]
    lines = (
        link(entry.get("item") or entry["id"], entry["title"]) + details(entry) for entry in found
    )
    return listing(heading, lines)


def listing(heading: str, lines: Iterable[str]) -> str:
    return f"<h2>{heading}</h2><ul>{''.join(f'<li>{line}' for line in lines)}</ul>"


def link(item: str, title: str | None) -> str:
    return f'<a href="/product/{quote(item)}">{escape(title or item)}</a>'


def details(entry: dict[str, Any]) -> str:
    """The price, and the visitor's own product that did most for this one."""
    price = f" ${escape(str(entry['fields']['price']))}"
    own = [p for p in entry.get("because") or [] if p["kind"] == "rating" and p["id"] in PRODUCTS]
    if not own:
        return price
    strongest = max(own, key=lambda part: part["weight"])
    return f"{price} <small>goes with {escape(PRODUCTS[strongest['id']]['title'])}</small>"


def button(label: str, action: str) -> str:
    return f'<form method="post" action="{quote(action)}"><button>{label}</button></form>'


def home_page(user: str, after: str | None = None) -> str:
    for_you = widget("For you", "recommend", user=user, pipeline="home", explain=True, after=after)
    return for_you + listing("Everything", (link(k, p["title"]) for k, p in PRODUCTS.items()))


def product_page(user: str, item: str) -> str:
    send("view", user=user, item=item)
    title, price = (escape(PRODUCTS[item][name]) for name in ("title", "price"))
    offer = f"<h1>{title}</h1>{button(f'Add for ${price}', f'/add/{item}')}"
    return offer + widget("Customers also bought", "similar", id=item, pipeline="product")


def cart_page(user: str) -> str:
    cart = CARTS.get(user, [])
    page = listing("Your cart", (link(item, PRODUCTS[item]["title"]) for item in cart))
    if (missing := FREE_DELIVERY - sum(float(PRODUCTS[item]["price"]) for item in cart)) > 0:
        options = {"user": user, "items": cart, "pipeline": "cart", "vars": {"limit": missing}}
        page += widget("On the way to free delivery", "recommend", **options)
    return page + button("Pay", "/pay")


def add_to_cart(user: str, item: str) -> str:
    if int(PRODUCTS[item]["stock"]) > 0 and item not in CARTS.setdefault(user, []):
        CARTS[user].append(item)
    return cart_page(user)


def pay(user: str) -> str:
    order, position = secrets.token_hex(4), None
    for item in CARTS.pop(user, []):
        product = PRODUCTS[item]
        product["stock"] = int(product["stock"]) - 1
        send("purchase", user=user, item=item, order=order, value=product["price"])
        position = send("update-item", item=item, stock=product["stock"])
    # `after` makes the answer wait for this very order, on any replica.
    return "<h1>Thank you</h1>" + home_page(user, after=position)


class Shop(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        cookie = SimpleCookie(self.headers.get("Cookie", "")).get("visitor")
        user = cookie.value if cookie and cookie.value.isalnum() else secrets.token_hex(8)
        match self.command, unquote(self.path[1:]).split("/"):
            case "GET", [""]:
                body = home_page(user)
            case "GET", ["product", item] if item in PRODUCTS:
                body = product_page(user, item)
            case "GET", ["cart"]:
                body = cart_page(user)
            case "POST", ["add", item] if item in PRODUCTS:
                body = add_to_cart(user, item)
            case "POST", ["pay"]:
                body = pay(user)
            case _:
                self.send_error(404)
                return
        self.send_response(200)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.send_header("Set-Cookie", f"visitor={user}; Path=/; HttpOnly; SameSite=Lax")
        self.end_headers()
        menu = '<a href="/">Shop</a> <a href="/cart">Cart</a>'
        self.wfile.write(f"<!doctype html><title>Shop</title>{menu}{body}".encode())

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
