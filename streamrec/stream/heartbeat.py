"""What each running worker publishes about itself, in the store of the log that it follows."""

from contextlib import suppress

from pydantic import ValidationError

from streamrec.stream.log import START, EntryId, Log, Position
from streamrec.stream.records import Stored

INTERVAL = 1.0
LIFETIME = 6.0


class Heartbeat(Stored):
    worker: str
    host: str
    port: int
    position: Position | None
    """None until the worker has loaded its state."""
    problems: list[str]
    repaired: EntryId = START
    """The latest request for a repair that the worker has dealt with."""
    restored: int = 0
    """How many events it appended for that request."""


def heartbeats(log: Log) -> list[Heartbeat]:
    beats = []
    for beat in log.heartbeats():
        with suppress(ValidationError):
            beats.append(Heartbeat.model_validate_json(beat))
    return beats
