"""A worker with a small shop's data, and an HTTP client for it."""

import ssl
from contextlib import contextmanager

import httpx

from streamrec.server.run import BackgroundWorker
from streamrec.settings import load_settings

# Workers speak plain HTTP, and loading the usual certificates is most of a new client's cost.
PLAIN_HTTP = {"trust_env": False, "verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}
KEYS = {"api_key": "own\u00e9r", "read_key": "reader"}
TITLES = {
    "kettle": ("Steel kettle", "Home > Kitchen"),
    "teapot": ("Clay teapot", "Home > Kitchen"),
    "lamp": ("Desk lamp", "Home"),
    "novel": ("A long novel", "Books"),
    "atlas": ("World atlas", "Books"),
}
BOUGHT = {
    "ann": ["kettle", "teapot", "novel"],
    "bob": ["kettle", "teapot", "lamp"],
    "cy": ["novel", "atlas"],
    "42": ["kettle"],
}
SHOP = [
    *(
        {"type": "item", "item": item, "title": title, "categories": [category]}
        for item, (title, category) in TITLES.items()
    ),
    *(
        {"user": user, "item": item, "rating": 5, "timestamp": 1000}
        for user, items in BOUGHT.items()
        for item in items
    ),
    {"user": "cy", "item": "lamp", "rating": 1, "timestamp": 1000},
]


def bearing(key):
    return {"authorization": f"Bearer {key}".encode()} if key else {}


@contextmanager
def serving(events=(), **settings):
    """The client bears `api_key`, if there is one, and has the `worker` as an attribute."""
    headers = bearing(settings.get("api_key"))
    with (
        BackgroundWorker(load_settings(**settings)) as running,
        httpx.Client(base_url=running.url, headers=headers, timeout=60, **PLAIN_HTTP) as http,
    ):
        http.worker = running.worker
        if events:
            post(http, events)
        yield http


def post(http, events):
    """Send events, and return once they are applied."""
    position = http.post("/v1/events", json=events).raise_for_status().json()["position"]
    assert not http.get("/v1/status", params={"after": position}).json()["stale"]


def listed(response):
    return [found["item"] for found in response.raise_for_status().json()["items"]]
