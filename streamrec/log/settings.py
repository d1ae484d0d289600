"""The settings that decide what is stored, which the log holds so that all processes agree.

Entries carry each change to the replay. A record repeats the outcome, so that a writer can check
its events without reading the log.
"""

import secrets
from typing import Any

from pydantic import Field

from streamrec.errors import SettingsError
from streamrec.log.protocol import Change, Log
from streamrec.log.records import EventTypes, Record, Rules, Scale
from streamrec.log.types import Fields


class Recorded(Record):
    """The rules in force at the start of the log, and at its end."""

    name = "settings"

    initial_scale: Scale
    """In force from the first entry on, since producers may write before any worker runs."""
    initial_event_types: EventTypes = Field(default_factory=dict)
    scale: Scale
    event_types: EventTypes = Field(default_factory=dict)
    identity: str | None
    """Makes the record differ for each log, so that two processes cannot both name one."""
    retired: bool = False
    """Whether the log is out of use. Writers read this record anyway, so they learn it here."""
    retirements: int = 0
    """How often it has gone out of use. Each time, it was emptied."""

    @classmethod
    def of(cls, initial: Rules, current: Rules, identity: str | None) -> "Recorded":
        return cls(
            version=2 if initial.event_types or current.event_types else 1,
            initial_scale=initial.scale,
            initial_event_types=dict(initial.event_types),
            identity=identity,
            **current._asdict(),
        )

    @property
    def initial(self) -> Rules:
        return Rules(self.initial_scale, self.initial_event_types)


def establish(log: Log, rules: Rules) -> None:
    """Give a log that no streamrec process has used yet its identity and its first settings."""

    def decide(recorded: Recorded | None) -> Change | None:
        named = log.state().identity is not None
        if recorded and named:
            return None
        first = Rules.of(recorded) if recorded else rules
        identity = None if named else secrets.token_hex(8)
        return Recorded.of(first, first, identity).change(
            identity=identity, entries=[entry(first)] if any(first) else []
        )

    Recorded.update(log, decide)


def configure(log: Log, **changes: Any) -> None:
    """Record some fields of `Rules` for the entries that follow. The others stay as they are."""

    def decide(recorded: Recorded | None) -> Change | None:
        if recorded is None:
            return None
        rules = Rules.of(recorded)._replace(**changes)
        if rules == Rules.of(recorded):
            return None
        changed = Recorded.of(recorded.initial, rules, recorded.identity)
        use = recorded.model_dump(include={"retired", "retirements"})
        return changed.model_copy(update=use).change(entries=[entry(rules)])

    establish(log, Rules(**changes))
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
    return rules


def _conflict(what: str, here: str, there: str) -> SettingsError:
    return SettingsError(
        f"{what} is set to {here} here, but is {there} in the log; "
        "drop the setting, or record the change with `streamrec configure`"
    )


def describe(scale: Scale) -> str:
    return f"[{scale[0]:g}, {scale[1]:g}]" if scale else "inferred"


def entry(rules: Rules) -> Fields:
    """The log entry that puts `rules` in force."""
    # Imported here, since they need numpy and reading a record does not.
    from streamrec.log import entries, frames

    return entries.control(frames.Configuration(**rules._asdict()))
