"""Appending events that arrive as fields, as they do over HTTP."""

import time
from collections.abc import Mapping, Sequence

from streamrec.errors import EventError
from streamrec.stream import entries, recorded, routing
from streamrec.stream.log import START, Log
from streamrec.stream.records import Rules


def submit(logs: Sequence[Log], events: Sequence[Mapping[str, object]]) -> str:
    """Check and date events of any type, and append them in order: all, or none if one is bad.

    Return what a query can wait for: the id of the last entry in each partition, joined by commas.
    That of a partition which got none of the events is 0-0.
    """
    rules, now = recorded.agreed(logs[0], Rules()), time.time()
    accepted = []
    for index, given in enumerate(events):
        try:
            if not isinstance(given, Mapping):
                raise EventError("it must be an object with fields such as user and item")
            accepted.append(entries.checked(given, now, rules))
        except EventError as error:
            raise EventError(f"event {index}: {error}") from None
    if not accepted:
        return ",".join(str(log.state().last) for log in logs)
    shares = [(log, list(routing.encode(accepted, log))) for log in logs]
    return ",".join(str(log.append(share) if share else START) for log, share in shares)
