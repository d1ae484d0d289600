"""The settings that decide what is stored, which the log holds so that all processes agree.

Entries carry each change to the fold. A record repeats the outcome, so that a writer can check
its events without reading the log.
"""

import secrets

from streamrec.errors import SettingsError
from streamrec.stream import entries
from streamrec.stream.frames import Configuration
from streamrec.stream.log import Change, Fields, Log
from streamrec.stream.records import Record, Scale


class Recorded(Record):
    name = "settings"

    initial_scale: Scale
    """In force from the first entry on, since producers may write before any worker runs."""
    scale: Scale
    identity: str | None
    """Makes the record differ for each log, so that two processes cannot both name one."""


def establish(log: Log, scale: Scale) -> None:
    """Give a log that no streamrec process has used yet its identity and its first settings."""

    def decide(recorded: Recorded | None) -> Change | None:
        named = log.state().identity is not None
        if recorded and named:
            return None
        first = recorded.scale if recorded else scale
        identity = None if named else secrets.token_hex(8)
        return Recorded(initial_scale=first, scale=first, identity=identity).change(
            identity=identity, entries=[_entry(first)] if first else []
        )

    Recorded.update(log, decide)


def configure(log: Log, scale: Scale) -> None:
    """Record `scale` for the entries that follow."""

    def decide(recorded: Recorded | None) -> Change | None:
        if recorded is None or recorded.scale == scale:
            return None
        return recorded.model_copy(update={"scale": scale}).change(entries=[_entry(scale)])

    establish(log, scale)
    Recorded.update(log, decide)


def agreed_scale(log: Log, named: Scale) -> Scale:
    """The log's scale, or `named` while it has no settings. Naming another one is an error."""
    recorded = Recorded.read(log)
    if recorded is None:
        return named
    if named and named != recorded.scale:
        raise SettingsError(
            f"the scale is set to {describe(named)} here, but is {describe(recorded.scale)} in "
            "the log; drop the setting, or record the change with `streamrec configure`"
        )
    return recorded.scale


def describe(scale: Scale) -> str:
    return f"[{scale[0]:g}, {scale[1]:g}]" if scale else "inferred"


def _entry(scale: Scale) -> Fields:
    return entries.control(Configuration(scale=scale))
