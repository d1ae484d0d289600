"""A streaming, plugin-based recommender whose answers always equal a fresh build."""

from importlib import import_module
from typing import TYPE_CHECKING

from streamrec.errors import StreamrecError

if TYPE_CHECKING:
    from streamrec.client.async_client import AsyncClient
    from streamrec.client.client import Client
    from streamrec.recommender import Recommender

__all__ = ["AsyncClient", "Client", "Recommender", "StreamrecError"]

# Imported on first use, so that the command line starts without numba or redis.
_HOMES = {
    "AsyncClient": "streamrec.client.async_client",
    "Client": "streamrec.client.client",
    "Recommender": "streamrec.recommender",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
