"""Keeps the recorded settings through a loss of the log, until `restore` has put them back.

A configuration entry states all settings, and its writer took those that it did not change from
the store. After a loss those are outdated, so only what the entry changes may count. Where
replicas restore different settings, those of the one that had read the later change win.
"""

from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

from streamrec.log.frames import Configuration
from streamrec.log.position import START, EntryId
from streamrec.log.reader import Losses
from streamrec.log.records import Rules

_REMEMBERED = 100


class _Stated(NamedTuple):
    entry: EntryId
    rules: Rules
    restored_at: EntryId | None = None


class RulesHistory:
    """The rules as the log stated them since `rules` at `entry`, the latest first."""

    def __init__(self, entry: EntryId, rules: Rules) -> None:
        self._stated = deque([_Stated(entry, rules)], _REMEMBERED)

    def follow(self, entry: EntryId, header: Configuration, held: Rules, losses: Losses) -> Rules:
        """The rules in force after a configuration entry, where `held` were before it."""
        stated = Rules.of(header)
        if header.restored_at is None:
            rules = self.with_changes(held, stated, losses)
        else:
            rules = held if header.restored_at < (self.version(losses) or START) else stated
        self._stated.appendleft(_Stated(entry, stated, header.restored_at))
        return rules

    def version(self, losses: Losses) -> EntryId | None:
        """During a loss, the last entry from before it that is known to have changed them."""
        if not losses.held_through:
            return None
        return max(
            each.entry if each.entry <= losses.held_through[0] else each.restored_at or START
            for each in self._stated
        )

    def with_changes(self, held: Rules, stated: Rules, losses: Losses) -> Rules:
        """`held`, with what `stated` changes in the rules that the store last stated."""
        base = self._in_the_store(losses) if losses.held_through else None
        if base is None:
            return stated
        merged = Rules(**_merged(base._asdict(), stated._asdict(), held._asdict()))
        # Weights are set for one pipeline at a time.
        merged = merged._replace(weights=_merged(base.weights, stated.weights, held.weights))
        if merged.expire_after != held.expire_after:
            return merged._replace(expired_before=stated.expired_before)
        return merged

    def restored(self, held: Rules, recorded: Rules, losses: Losses) -> Rules:
        """`held`, with any change to the store's record that has not been read yet."""
        if self._in_the_store(losses) is None:
            return held
        return self.with_changes(held, recorded, losses)

    def _in_the_store(self, losses: Losses) -> Rules | None:
        """None if it went back further than is remembered."""
        kept_through = None if losses.is_recreated else losses.rolled_back_after
        for entry, rules, _ in self._stated:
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
