"""Keeps the recorded settings through a loss of the log, until `restore` has put them back.

A configuration entry states all settings, and its writer took those that it did not change from
the store. After a loss those are outdated, so only what the entry changes may count.
"""

from collections import deque
from collections.abc import Mapping
from typing import Any

from streamrec.log.position import EntryId
from streamrec.log.reader import Losses
from streamrec.log.records import Rules

_REMEMBERED = 100


class RulesHistory:
    """The rules as the log stated them since `rules` at `entry`, the latest first."""

    def __init__(self, entry: EntryId, rules: Rules) -> None:
        self._stated = deque([(entry, rules)], _REMEMBERED)

    def follow(self, entry: EntryId, stated: Rules, held: Rules, losses: Losses) -> Rules:
        """The rules in force after a configuration entry, where `held` were before it."""
        base = self._in_the_store(losses) if losses.held_through else None
        self._stated.appendleft((entry, stated))
        if base is None:
            return stated
        merged = Rules(**_merged(base._asdict(), stated._asdict(), held._asdict()))
        # Weights are set for one pipeline at a time.
        merged = merged._replace(weights=_merged(base.weights, stated.weights, held.weights))
        if merged.expire_after != held.expire_after:
            return merged._replace(expired_before=stated.expired_before)
        return merged

    def _in_the_store(self, losses: Losses) -> Rules | None:
        """None if it went back further than is remembered."""
        kept_through = None if losses.is_recreated else losses.rolled_back_after
        for entry, rules in self._stated:
            if entry > losses.held_through[-1] or (kept_through and entry <= kept_through):
                return rules
        return Rules() if losses.is_recreated else None


def _merged(
    base: Mapping[str, Any], stated: Mapping[str, Any], held: Mapping[str, Any]
) -> dict[str, Any]:
    """`held`, with the changes from `base` to `stated`."""
    merged = dict(held)
    for name in {**base, **stated}:
        if name not in stated:
            merged.pop(name, None)
        elif stated[name] != base.get(name):
            merged[name] = stated[name]
    return merged
