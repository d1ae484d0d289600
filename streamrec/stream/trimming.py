"""Removing entries that nothing can need again."""

import time

from streamrec.stream import snapshots
from streamrec.stream.heartbeat import heartbeats
from streamrec.stream.log import EntryId, Log


def trim(log: Log, retention: float) -> int:
    """Trim what every snapshot covers, every reader has read, and is `retention` seconds old."""
    kept, identity = snapshots.kept(log), log.state().identity
    # Until there is a second snapshot, the fallback for a damaged one is the whole log.
    if len(kept) < snapshots.KEPT or any(each.position.identity != identity for each in kept):
        return 0
    # A position's own entry stays, since its absence is what shows a lost tail.
    positions = [each.position for each in kept] + [beat.position for beat in heartbeats(log)]
    aged = EntryId(int(max(time.time() - retention, 0) * 1000), 0)
    return log.trim(min(aged, *(p.entry for p in positions if p), *log.groups().values()))
