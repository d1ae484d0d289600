"""What both ends of the HTTP interface agree on."""

import hashlib
import ipaddress

from streamrec import errors

MAX_BODY_BYTES = 16 * 2**20
# How many rows a batch query may ask for, with each key.
MAX_ROWS, READER_ROWS = 1_000_000, 10_000
MAX_WAIT_SECONDS = 86_400.0
# Holds a `fingerprint`. A worker that follows another log refuses the request.
STORE_HEADER = "streamrec-store"
WORKER_HEADER = "streamrec-worker"

STATUSES: dict[type[errors.StreamrecError], int] = {
    errors.EventError: 400,
    errors.DeadlineError: 504,
    errors.QueryError: 400,
    errors.SettingsError: 400,
    errors.NoDataError: 409,
    errors.PluginError: 500,
    errors.LogError: 503,
    errors.StreamrecError: 500,
}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def fingerprint(store: str) -> str:
    """Lets a client recognise a worker's log without a key, and tells others nothing."""
    return hashlib.sha256(store.encode(errors="backslashreplace")).hexdigest()[:16]
