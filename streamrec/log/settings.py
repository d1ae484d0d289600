"""The settings that decide what is stored, which the log holds so that all processes agree.

Entries carry each change to the replay. A record repeats the outcome, so that a writer can check
its events without reading the log.
"""

import json
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pydantic import Field

from streamrec import expiry
from streamrec.errors import SettingsError
from streamrec.log.position import START, EntryId
from streamrec.log.protocol import Change, Log
from streamrec.log.records import EventTypes, Record, Rules, Scale, StoredRules, Weights
from streamrec.log.types import Fields

# Every writer reads the record before each write, so it has to stay small.
MAX_WEIGHTS_BYTES = 16_384
MAX_LEARNED_PIPELINES = 32


class Recorded(Record, StoredRules):
    """The rules in force at the start of the log, and at its end."""

    name = "settings"

    initial_scale: Scale
    """In force from the first entry on, since producers may write before any worker runs."""
    initial_event_types: EventTypes = Field(default_factory=dict)
    identity: str | None
    """Makes the record differ for each log, so that two processes cannot both name one."""
    retired: bool = False
    """Whether the log is out of use. Writers read this record anyway, so they learn it here."""
    retirements: int = 0
    """How often it has gone out of use. Each time, it was emptied."""
    upgraded_at: EntryId | None = None
    """The log's last entry when a release of format 3 first used it. None until then."""

    @classmethod
    def of(cls, initial: Rules, current: Rules, identity: str | None) -> "Recorded":
        check_weights(current.weights)
        return cls(
            version=max(initial.version, current.version),
            initial_scale=initial.scale,
            initial_event_types=dict(initial.event_types),
            identity=identity,
            upgraded_at=START,
            **current._asdict(),
        )

    @property
    def initial(self) -> Rules:
        return Rules(self.initial_scale, self.initial_event_types)


def establish(log: Log, rules: Rules, restored_at: EntryId | None = None) -> None:
    """Give a log that no streamrec process has used yet its identity and its first settings."""

    def decide(recorded: Recorded | None) -> Change | None:
        state = log.state()
        named = state.identity is not None
        if recorded and named:
            upgraded = recorded.model_copy(update={"upgraded_at": state.last})
            return None if recorded.upgraded_at else upgraded.change()
        first = Rules.of(recorded) if recorded else rules
        identity = None if named else secrets.token_hex(8)
        return Recorded.of(first, first, identity).change(
            identity=identity,
            entries=[entry(first, None if recorded else restored_at)] if any(first) else [],
        )

    Recorded.update(log, decide)


def configure(log: Log, **changes: Any) -> None:
    """Record some fields of `Rules` for the entries that follow. The others stay as they are."""

    def changed(rules: Rules) -> Rules:
        if changes.get("expire_after", rules.expire_after) != rules.expire_after:
            rules = rules._replace(expired_before=0.0)  # a longer period lets old events in again
        return rules._replace(**changes)

    establish(log, Rules(**changes))
    _change(log, changed)


def restore(log: Log, restored: Callable[[Rules], Rules], restored_at: EntryId) -> None:
    """Record what `restored` makes of the log's rules.

    There is an entry even if they stay the same, since a replica may hold older ones.
    """
    _change(log, restored, restored_at)


def set_weights(logs: Sequence[Log], pipeline: str, document: Mapping[str, Any] | None) -> None:
    """Record one pipeline's learned weights in established logs or, with None, remove them."""

    def changed(rules: Rules) -> Rules:
        others = {name: kept for name, kept in rules.weights.items() if name != pipeline}
        return rules._replace(weights=others if document is None else others | {pipeline: document})

    # Answers go by the first partition, so it changes last.
    for log in reversed(logs):
        _change(log, changed)


def check_weights(weights: Weights) -> None:
    if len(weights) > MAX_LEARNED_PIPELINES:
        raise SettingsError(
            f"at most {MAX_LEARNED_PIPELINES} pipelines can have learned weights; "
            "drop some with `streamrec learn --reset`"
        )
    for pipeline, document in weights.items():
        try:
            text = json.dumps(document, allow_nan=False, separators=(",", ":"))
        except (TypeError, ValueError):
            text = ""
        if not text.startswith("{") or len(text) > MAX_WEIGHTS_BYTES:
            raise SettingsError(
                f"the weights of pipeline {pipeline[:40]!r} must be a JSON object of at most "
                f"{MAX_WEIGHTS_BYTES:,} bytes, with finite numbers"
            )


def move_cutoff(log: Log) -> None:
    """Record the cutoff that `expire_after` now implies, if it has risen."""
    from streamrec.log import entries, frames

    def moved(rules: Rules, now: float) -> Rules:
        due = expiry.cutoff(rules.expire_after, now) if rules.expire_after else 0.0
        return rules._replace(expired_before=max(due, rules.expired_before))

    found, now = Recorded.read(log), time.time()
    if not found or found.retired or moved(Rules.of(found), now) == Rules.of(found):
        return
    # Expiry cannot be undone, so the store's clock must agree with this machine's.
    asked = log.append([entries.control(frames.ControlEntry(purpose="clock"))])
    _change(log, lambda rules: moved(rules, min(now, asked.milliseconds / 1000)))


def _change(log: Log, change: Callable[[Rules], Rules], restored_at: EntryId | None = None) -> None:
    def decide(recorded: Recorded | None) -> Change | None:
        if recorded is None:
            return None
        if (rules := change(Rules.of(recorded))) == Rules.of(recorded) and restored_at is None:
            return None
        changed = Recorded.of(recorded.initial, rules, recorded.identity)
        use = recorded.model_dump(include={"retired", "retirements"})
        use["upgraded_at"] = recorded.upgraded_at
        return changed.model_copy(update=use).change(entries=[entry(rules, restored_at)])

    Recorded.update(log, decide)


def retire(log: Log, retired: bool = True) -> None:
    """Make `agreed` refuse the log, or accept it again."""

    def decide(recorded: Recorded | None) -> Change | None:
        if recorded is None or recorded.retired == retired:
            return None
        use = {"retired": retired, "retirements": recorded.retirements + retired}
        return recorded.model_copy(update=use).change()

    establish(log, Rules())
    Recorded.update(log, decide)


def upgraded_at(log: Log) -> EntryId:
    """The last of the entries that were sent to a release before format 3."""
    found = Recorded.read(log)
    return (found.upgraded_at or log.state().last) if found else START


def agreed(log: Log, named: Rules) -> Rules:
    """The log's rules, or `named` while it has no settings. Naming other ones is an error."""
    return agree(log, Recorded.read(log), named)


def agree(log: Log, recorded: Recorded | None, named: Rules) -> Rules:
    """`agreed`, for one who has read the record."""
    if recorded is None:
        return named
    if recorded.retired:
        raise SettingsError(
            f"{log.name} is out of use, since the namespace has another number of partitions; "
            "start this process again once `streamrec repartition` has finished"
        )
    rules = Rules.of(recorded)
    if named.scale and named.scale != rules.scale:
        raise _conflict("the scale", describe(named.scale), describe(rules.scale))
    for name, strength in named.event_types.items():
        if (theirs := rules.behaviors.get(name)) != strength:
            there = "not set" if theirs is None else f"{theirs:g}"
            raise _conflict(f"the strength of {name!r}", f"{strength:g}", there)
    if named.expire_after and named.expire_after != rules.expire_after:
        raise _conflict("expire_after", period(named.expire_after), period(rules.expire_after))
    return rules


def _conflict(what: str, here: str, there: str) -> SettingsError:
    return SettingsError(
        f"{what} is set to {here} here, but is {there} in the log; "
        "drop the setting, or record the change with `streamrec configure`"
    )


def describe(scale: Scale) -> str:
    return f"[{scale[0]:g}, {scale[1]:g}]" if scale else "inferred"


def period(seconds: float | None) -> str:
    """A value of `expire_after` as it is typed."""
    if not seconds:
        return "never"
    units = {"d": 86_400, "h": 3600, "m": 60}
    unit = next((name for name, length in units.items() if seconds % length == 0), "s")
    return f"{seconds / units.get(unit, 1):.15g}{unit}"


def entry(rules: Rules, restored_at: EntryId | None = None) -> Fields:
    """The log entry that puts `rules` in force."""
    # Imported here, since they need numpy and reading a record does not.
    from streamrec.log import entries, frames

    return entries.control(frames.Configuration(**rules._asdict(), restored_at=restored_at))
