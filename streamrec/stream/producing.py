"""Appending events that arrive as fields, as they do over HTTP."""

import time
from collections.abc import Mapping, Sequence

from streamrec.errors import EventError
from streamrec.stream import entries, recorded
from streamrec.stream.log import Log
from streamrec.stream.records import Rules


def submit(log: Log, events: Sequence[Mapping[str, object]]) -> str:
    """Check and date events of any type, and append them in order: all, or none if one is bad.

    Return the id of the last entry, which a query can wait for.
    """
    rules, now = recorded.agreed(log, Rules()), time.time()
    accepted = []
    for index, given in enumerate(events):
        try:
            if not isinstance(given, Mapping):
                raise EventError("it must be an object with fields such as user and item")
            accepted.append(entries.checked(given, now, rules))
        except EventError as error:
            raise EventError(f"event {index}: {error}") from None
    return str(log.append(list(entries.encode(accepted))) if accepted else log.state().last)
