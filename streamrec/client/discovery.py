"""Finds the running worker of a log, for a client that has no `url`."""

from collections.abc import Iterator
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from typing import NamedTuple

from pydantic_core import from_json

from streamrec.api import wire
from streamrec.client.http import CONNECT_SECONDS, Remote
from streamrec.errors import LogError, SettingsError
from streamrec.log.protocol import Log
from streamrec.log.records import Heartbeat, heartbeats
from streamrec.settings import Settings

Address = tuple[str, int]

_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "": "127.0.0.1", "::": "::1"}


class _Identity(NamedTuple):
    worker: str
    store: str

    def follows(self, log: Log, beats: list[Heartbeat]) -> bool:
        is_same_name = self.store == wire.fingerprint(log.name)
        return is_same_name or any(beat.worker == self.worker for beat in beats)


def find_worker(log: Log, settings: Settings) -> Remote | None:
    """A worker that follows `log`. Until one has shown that it does, it is sent nothing."""
    outage = None
    try:
        beats = heartbeats(log)
    except LogError as error:
        beats, outage = [], error
    for address in dict.fromkeys(_addresses(beats, settings)):
        if (found := _probe(address)) and found.follows(log, beats):
            return Remote(wire.url(*address), settings, found.store)
    if outage:
        raise outage
    return None


def named_worker(log: Log, settings: Settings) -> Remote | None:
    """The worker at `host` and `port`, if it shows without the store that it follows `log`."""
    if (address := named_address(settings)) and (found := _probe(address)):
        return Remote(wire.url(*address), settings, found.store) if found.follows(log, []) else None
    return None


def named_address(settings: Settings) -> Address | None:
    if {"host", "port"} & settings.model_fields_set and settings.port:
        return _LOOPBACK_OF.get(settings.host, settings.host), settings.port
    return None


def confirm_default_store(log: Log, address: Address, is_argument: bool) -> None:
    """Refuse the default store to a caller who has named only a worker, and may mean another.

    A local address from the environment or the file also says where a worker is yet to listen.
    """
    if found := _probe(address):
        if found.follows(log, heartbeats(log)):
            return
        cause = "has another store"
    elif log.exists() or (wire.is_loopback(address[0]) and not is_argument):
        return
    else:
        cause = "does not answer"
    url = wire.url(*address)
    raise SettingsError(
        f"the worker at {url} {cause}, and this would use {log.name}; "
        f"set url to {url} to use that worker, or data_dir to use this store"
    )


def _addresses(beats: list[Heartbeat], settings: Settings) -> Iterator[Address]:
    """Whoever can write to the store can forge a heartbeat, so one counts only on a known host."""
    if named := named_address(settings):
        yield named
    for beat in beats:
        host = _LOOPBACK_OF.get(beat.host, beat.host)
        if wire.is_loopback(host) and 0 < beat.port < 2**16:
            yield host, beat.port


def _probe(address: Address) -> _Identity | None:
    with (
        suppress(OSError, HTTPException, ValueError, LookupError, TypeError),
        closing(HTTPConnection(*address, timeout=CONNECT_SECONDS)) as connection,
    ):
        connection.request("GET", "/healthz")
        response = connection.getresponse()
        # A worker that is stuck answers with an error, and still says who it is.
        if store := response.getheader(wire.STORE_HEADER):
            return _Identity(response.getheader(wire.WORKER_HEADER, ""), store)
        health = from_json(response.read(1000))
        return _Identity(str(health["worker"]), str(health["store"]))
    return None
