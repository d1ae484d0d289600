"""Who a request comes from, and how much they may ask."""

import hashlib
import hmac
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from pydantic import SecretStr

from streamrec.api import requests, wire
from streamrec.errors import QueryError, SettingsError, StreamrecError
from streamrec.query import DESCRIBE, REPORT
from streamrec.query.request import Request
from streamrec.server.executors import Executors
from streamrec.settings import PipelineSpec, Settings

Headers = Mapping[bytes, bytes]

READER_BODY_BYTES = 2**20
READER_DEPTH = 1000
READER_REQUESTS = 256
# A reader's heavy queries get a quarter of the time at most.
_READER_REST = 3.0
_STORE_HEADER = wire.STORE_HEADER.encode()


class RefusedError(Exception):
    """An error with a status other than the one that its type implies."""

    def __init__(self, status: int, error: StreamrecError, **headers: str) -> None:
        self.status, self.error = status, error
        self.headers = {name.replace("_", "-"): value for name, value in headers.items()}


@dataclass(slots=True)
class Caller:
    """Everyone who holds one key."""

    read_only: bool
    max_body_bytes: int
    max_rows: int
    max_wait: float
    executors: Executors
    under_way: int = 0

    def admit(self, writes: bool) -> None:
        if not self.read_only:
            return
        if writes:
            raise RefusedError(403, SettingsError("this key can only read answers; use api_key"))
        if self.under_way >= READER_REQUESTS:
            message = f"the read-only key has {READER_REQUESTS} requests under way; try again"
            raise RefusedError(429, QueryError(message), retry_after="1")

    def check(self, asked: Request, pipelines: Mapping[str, PipelineSpec]) -> None:
        if (rows := requests.rows(asked)) > self.max_rows:
            message = f"a batch may ask for {self.max_rows} rows, not {rows}; split it"
            raise RefusedError(413, QueryError(message))
        if not self.read_only:
            return
        if asked.query.name in requests.ABOUT_ALL_USERS:
            raise _needs_api_key("list users; ask about one user")
        if asked.query.name == REPORT.name:  # it holds revenue
            raise _needs_api_key("read the report")
        # Each new component may cost a fit, or statistics that crowd out the configured ones.
        for part in requests.swapped_parts(asked):
            raise _needs_api_key(f"choose `{part}`; name a configured `pipeline`")
        if asked.query.name == DESCRIBE.name and not any(
            spec.model and asked["model"] in (name, spec.model) for name, spec in pipelines.items()
        ):
            raise _needs_api_key("describe this model; name a configured pipeline that has one")
        if requests.depth(asked) > READER_DEPTH:
            raise _needs_api_key(f"look beyond the best {READER_DEPTH}; lower `n` or `offset`")


class Auth:
    def __init__(self, settings: Settings, store: str) -> None:
        self._store = wire.fingerprint(store).encode()
        self.owner = Caller(
            False, wire.MAX_BODY_BYTES, wire.MAX_ROWS, wire.MAX_WAIT_SECONDS, Executors(0.0)
        )
        self._keys: list[tuple[bytes, Caller]] = []
        self._callers = [self.owner]
        if settings.api_key:
            self._keys.append((_digest_of(settings.api_key), self.owner))
        if settings.read_key:
            limits = READER_BODY_BYTES, wire.READER_ROWS, min(settings.wait, wire.MAX_WAIT_SECONDS)
            self._callers.append(reader := Caller(True, *limits, Executors(_READER_REST)))
            self._keys.append((_digest_of(settings.read_key), reader))

    def close(self) -> None:
        for caller in self._callers:
            caller.executors.close()

    def check_address(self, headers: Headers) -> None:
        # Without a key, a web page could reach loopback through a name of its own.
        if not self._keys and not _is_loopback(headers.get(b"host", b"localhost")):
            message = "this worker answers only to localhost; set api_key to use another name"
            raise RefusedError(403, SettingsError(message))
        if headers.get(_STORE_HEADER, self._store) != self._store:
            raise RefusedError(421, QueryError("this worker follows another log"))

    def identify(self, headers: Headers) -> Caller:
        if not self._keys:
            # Another site's page could not read the answer, but it could start expensive work.
            if headers.get(b"sec-fetch-site", b"none") not in (b"none", b"same-origin"):
                message = "this worker answers no other site's pages; call it from your server"
                raise RefusedError(403, SettingsError(message))
            return self.owner
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        # Digests are of one length, so the time taken does not even tell the key's length.
        digest = hashlib.sha256(given).digest()
        matches = [caller for key, caller in self._keys if hmac.compare_digest(digest, key)]
        if not matches or scheme.lower() != b"bearer":
            message = "the worker needs its api_key; set it, or send `Authorization: Bearer KEY`"
            raise RefusedError(401, SettingsError(message), www_authenticate="Bearer")
        return matches[0]


def check_keys(settings: Settings) -> None:
    """Refuse settings that would leave the worker more open than they seem to."""
    if not settings.api_key and not wire.is_loopback(settings.host):
        raise SettingsError(
            f"host {settings.host!r} is open to other machines; set api_key, or listen on 127.0.0.1"
        )
    if settings.read_key and settings.api_key in (None, settings.read_key):
        raise SettingsError("read_key limits nobody by itself; set a different api_key as well")


def _needs_api_key(what: str) -> RefusedError:
    return RefusedError(403, SettingsError(f"the read-only key cannot {what}, or use api_key"))


def _digest_of(key: SecretStr) -> bytes:
    return hashlib.sha256(key.get_secret_value().encode()).digest()


@lru_cache(maxsize=16)
def _is_loopback(host: bytes) -> bool:
    name = host[1:].partition(b"]")[0] if host.startswith(b"[") else host.partition(b":")[0]
    return wire.is_loopback(name.decode("latin-1"))
