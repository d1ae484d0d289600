"""Notices a log whose entry ids no longer tell the time, for `status` and for trimming.

Ids only rise. After a producer has chosen one in the future, as with a time in microseconds, Redis
gives every later entry that id's time.
"""

import time

from streamrec.fields import MAX_SECONDS_AHEAD
from streamrec.log.protocol import LogState


def is_stuck(state: LogState) -> bool:
    return state.last.milliseconds / 1000 > time.time() + MAX_SECONDS_AHEAD


def problems(state: LogState) -> list[str]:
    if not is_stuck(state):
        return []
    return [
        f"a producer chose the entry id {state.last.milliseconds}, which is not the time in "
        "milliseconds, so Redis can no longer date entries that have no timestamp; have it use * "
        "as the id, and move to a new namespace with `streamrec export` and `streamrec ingest`"
    ]
