"""`Client`: writes to the log and maintains it. Its queries are in `queries.py`."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import EllipsisType
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import ValidationError

from streamrec.api.status import Status
from streamrec.catalog import CatalogEvent
from streamrec.client import protocol
from streamrec.client.logs import ClientLogs
from streamrec.client.queries import ClientQueries
from streamrec.errors import EventError, SettingsError
from streamrec.events import Batch, Event, Kind
from streamrec.log import append, entries, partitions, rejected, settings
from streamrec.log.protocol import Log
from streamrec.log.records import Rules, Scale, heartbeats
from streamrec.log.rejected import Rejection
from streamrec.settings import EngineSettings, Settings, explain
from streamrec.writing import Writer

# These need numba, so each method imports its own.
if TYPE_CHECKING:
    from streamrec.worker.maintenance import Compaction, Repair
    from streamrec.worker.repartition import Move


logger = logging.getLogger(__name__)


class Client(ClientQueries, Writer):
    """Writes go to the log. Queries go to its worker or, if none runs, are answered from the log.

    A query sees every event that was appended before it began. `settings` are those of
    `Settings`, and `progress(description, done, total)` is called during long work. Threads may
    share a client.
    """

    def append(self, batch: Batch) -> None:
        """Add events as packed entries. After an error, dated ones can safely be added again."""
        for row, fault in batch.faults(self.scale(), time.time()).items():
            raise EventError(f"row {row}: {fault}")
        if len(batch):
            append.append_batch(self._writable(), batch)

    def apply_catalog(self, events: Sequence[CatalogEvent]) -> None:
        self._rules()
        # Packed first, so that a bad event leaves nothing behind.
        if any(shares := append.pack_catalog(self._logs.current(), events)):
            for log, share in zip(self._writable(), shares, strict=True):
                entries.append(log, share)

    def _rules(self) -> tuple[Scale, dict[str, float]]:
        rules = self._logs.rules(self._named)
        return rules.scale, rules.behaviors

    def _write_event(self, event: Event) -> None:
        if event.kind in (Kind.UNRATE, Kind.FORGET):
            self._require_store()
        append.append_events(self._writable(), [event])

    def _write_batch(self, batch: Batch) -> None:
        # Dated once and for all, so that a retry cannot beat a later event.
        self.append(replace(batch, dated=np.ones_like(batch.dated)))

    def _catalog(self, **fields: object) -> None:
        if fields["type"] not in ("item", "user"):
            self._require_store()
        super()._catalog(**fields)

    def _writable(self) -> Sequence[Log]:
        return self._logs.established(self._named)

    def scale(self) -> Scale:
        """The scale that the log has recorded or, while it has no settings, the one named here."""
        return self._rules()[0]

    def event_types(self) -> dict[str, float]:
        """The strength of each type of behaviour, built-in ones too, recorded like the scale."""
        return self._rules()[1]

    def configure(
        self,
        scale: Scale | EllipsisType = ...,
        event_types: Mapping[str, float] | EllipsisType | None = ...,
    ) -> None:
        """Record settings for all later events. One that is left out stays as it is.

        A scale of None is inferred. `event_types` replace those that were recorded before.
        """
        changes = _checked(scale=scale, event_types=event_types or {})
        self._require_store()
        named = self._named._replace(**changes)
        self._logs.rules(Rules())
        partitions.establish(logs := self._logs.current(), self._settings, named)
        # Writers go by the first partition, so the others must accept what it does by then.
        for log in reversed(logs):
            settings.configure(log, **changes)
        self._named = named._replace(**{name: Rules._field_defaults[name] for name in changes})

    def dump(self) -> Iterator[Batch]:
        """Every rating, like, behaviour and unrate tombstone in the log, as dated events."""
        self._prepare_dump()
        beats = [beat for log in self._logs.current() for beat in heartbeats(log)]
        for problem in {problem for beat in beats for problem in beat.problems}:
            logger.warning("a worker reports that %s", problem)
        return self._with_data(self._local().detached()).engine.dump()

    def dump_catalog(self) -> list[CatalogEvent]:
        """Events that restore the catalog. Call it before `dump`, and the log is read only once."""
        self._prepare_dump()
        return self._with_data(self._local().current()).engine.dump_catalog()

    def _prepare_dump(self) -> None:
        self._require_store()
        self._rules()

    def rejected(self) -> list[Rejection]:
        """The latest events that were set aside, oldest first."""
        self._read_to_the_end()
        found = [each for log in self._logs.current() for each in rejected.listed(log)]
        return sorted(found, key=lambda each: each.time)

    def resend_rejected(self) -> int:
        """Append again, with their first times, the rejected events that pass now."""
        self._read_to_the_end()
        rules, logs = self._logs.rules(self._named), self._logs.current()
        return rejected.resend(logs, rules)

    def clear_rejected(self) -> None:
        self._read_to_the_end()
        for log in self._logs.current():
            rejected.clear(log)

    def _read_to_the_end(self) -> None:
        """Have every entry so far looked at, by the worker if it can do so in time."""
        self._require_store()
        ask = partial(protocol.get, "status", Status, fresh=True, wait=self._settings.wait)
        status: Status | None = self._send(ask, lambda: None)
        if status is None or status.stale:
            for replay in self._local().current().replays:
                replay.keep_rejections()

    def compact(self) -> Compaction:
        """Replace every snapshot and trim the whole log, so that only current ratings remain."""
        from streamrec.worker import maintenance

        logs = self._prepare_maintenance()
        done = [maintenance.compact(log, self._settings, self._progress) for log in logs]
        return maintenance.Compaction.total(done)

    def repair(self) -> Repair:
        """Append again what the log lost and workers still hold, and accept what none holds."""
        from streamrec.worker import maintenance

        done = [
            maintenance.repair(log, self._settings, self._progress, own.restore())
            for log, own in zip(self._prepare_maintenance(), self._local().each, strict=True)
        ]
        return maintenance.Repair.total(done)

    def repartition(self, partitions: int) -> Move:
        """Move the log to so many partitions, and bring over what was sent to former ones."""
        from streamrec.worker.repartition import repartition

        try:
            count = Settings(partitions=partitions).partitions
        except ValidationError as error:
            raise SettingsError(explain(error, "number of", Settings)) from None
        self._drop_replays()
        done = repartition(self._settings, count or 1, self._progress)
        self._settings = self._settings.model_copy(update={"partitions": None})
        self._logs.close()
        self._logs = ClientLogs(self._settings)
        return done

    def _prepare_maintenance(self) -> Sequence[Log]:
        self._require_store()
        rules, logs = self._logs.rules(self._named), self._logs.current()
        partitions.establish(logs, self._settings, rules)
        return logs


def _checked(**given: Any) -> dict[str, Any]:
    """The settings that are not left out, in their checked form."""
    named = {name: value for name, value in given.items() if value is not ...}
    try:
        return EngineSettings(**named).model_dump(include=set(named))
    except ValidationError as error:
        raise SettingsError(explain(error, "setting", EngineSettings)) from None
