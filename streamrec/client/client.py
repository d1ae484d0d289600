"""`Client`: writes to the log and maintains it. Its queries are in `queries.py`."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from types import EllipsisType
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from streamrec.api.remote import CATALOG, LogSettings
from streamrec.api.replies import Overview
from streamrec.api.status import Status
from streamrec.catalog import CatalogEvent
from streamrec.client import protocol
from streamrec.client.logs import ClientLogs
from streamrec.client.queries import ClientQueries
from streamrec.errors import EventError, SettingsError
from streamrec.events import Batch, Event, Kind
from streamrec.fields import parse_id
from streamrec.interop.ingesting import Ingesting
from streamrec.log import append, configuring, entries, partitions, rejected, settings
from streamrec.log.merge import Merged, merge
from streamrec.log.protocol import Log
from streamrec.log.records import Rules, Scale, Weights, heartbeats
from streamrec.log.rejected import Rejection
from streamrec.settings import PipelineSpec, Settings, explain

# These need numba, so each method imports its own.
if TYPE_CHECKING:
    from streamrec.evaluation.learning import Learning
    from streamrec.worker.maintenance import Compaction, Repair
    from streamrec.worker.repartition import Move


logger = logging.getLogger(__name__)


class Client(ClientQueries, Ingesting):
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
            self._append_batch(batch)

    def _append_batch(self, batch: Batch) -> None:
        if self._through:
            self._through.append(entries.packed(batch))
        else:
            append.append_batch(self._writable(), batch)

    def apply_catalog(self, events: Sequence[CatalogEvent]) -> None:
        self._recorded()
        # Packed first, so that a bad event leaves nothing behind.
        if self._through:
            self._through.append(entries.packed_catalog(events))
        elif any(shares := append.pack_catalog(self._logs.current(), events)):
            for log, share in zip(self._writable(), shares, strict=True):
                entries.append(log, share)

    def _recorded(self) -> Rules:
        return (self._through or self._logs).rules(self._named)

    def _rules(self) -> tuple[Scale, dict[str, float]]:
        rules = self._recorded()
        return rules.scale, rules.behaviors

    def _write_event(self, event: Event) -> None:
        if event.kind in (Kind.UNRATE, Kind.FORGET):
            self._require_store()
        if self._through:
            self._append_batch(Batch.of([event]))
        else:
            append.send(self._writable(), [event])

    def _write_batch(self, batch: Batch) -> None:
        self.append(batch)

    def _catalog(self, **fields: object) -> None:
        if fields["type"] not in ("item", "user", "update-item"):
            self._require_store()
        super()._catalog(**fields)

    def _merge(self, guest: str, into: str) -> None:
        self._require_store()
        self._recorded()
        self._send(
            lambda: protocol.post("merge", Merged, user=guest, into=into, wait=self._settings.wait),
            lambda: merge(self._writable(), guest, into, self._events_of),
        )

    def _events_of(self, user: str) -> Batch:
        if self._through:
            return Batch.join(
                [frame.batch for frame in self._through.dump(user=user) if frame.batch]
            )
        return self._local().current().engine.dump_user(user)

    def _writable(self) -> Sequence[Log]:
        return self._logs.established(self._named)

    def scale(self) -> Scale:
        """The scale that the log has recorded or, while it has no settings, the one named here."""
        return self._recorded().scale

    def event_types(self) -> dict[str, float]:
        """The strength of each type of behaviour, built-in ones too, recorded like the scale."""
        return self._recorded().behaviors

    def expire_after(self) -> float | None:
        """After how many seconds ratings and behaviour are dropped, recorded like the scale."""
        return self._recorded().expire_after

    def weights(self) -> dict[str, dict[str, Any]]:
        """What `learn` has recorded, by pipeline."""
        return {name: dict(document) for name, document in self._recorded().weights.items()}

    def record_weights(self, pipeline: str, document: Mapping[str, Any] | None) -> None:
        """Record one pipeline's learned weights or, with None, remove them."""
        self._recorded()
        if self._through:
            self._through.write("weights", LogSettings, name=pipeline, weights=document)
        else:
            settings.set_weights(self._writable(), pipeline, document)

    def learn(
        self,
        pipeline: str = "recommend",
        *,
        target: str | Sequence[str] | None = None,
        dry_run: bool = False,
        reset: bool = False,
    ) -> Learning:
        """Fit the ranker's weights on the log's past, and record them if they give better lists.

        The work is done in this process, with the pipelines of the worker if one answers this
        client's queries. `target` names the types of event to foresee. `reset` drops the
        pipeline's weights.
        """
        from streamrec.evaluation import Dataset
        from streamrec.evaluation.learning import learn_and_record

        if not reset:
            self._require_store()
        served = self._send(lambda: protocol.get("overview", Overview, n=0), lambda: None)
        own = self._settings.model_copy(update={"event_types": dict(self._recorded().event_types)})
        in_use = _as_served(own, served) if served else own

        def load() -> Dataset:
            if served:
                _require_components(in_use)
            records = self.dump_catalog()
            return Dataset.of(self.dump(), self.scale()).with_catalog(records)

        return learn_and_record(
            load,
            self.weights(),
            self.record_weights,
            in_use,
            pipeline,
            dry_run,
            reset,
            target=target,
            progress=self._progress,
        )

    def configure(
        self,
        scale: Scale | EllipsisType = ...,
        event_types: Mapping[str, float] | EllipsisType | None = ...,
        expire_after: float | str | EllipsisType | None = ...,
        weights: Weights | EllipsisType = ...,
    ) -> None:
        """Record settings for all later events. One that is left out stays as it is.

        A scale of None is inferred. `event_types` and `weights` replace those recorded before.
        """
        given: dict[str, Any] = {"scale": scale, "event_types": event_types or {}}
        given |= {"expire_after": expire_after, "weights": weights}
        changes = configuring.checked({k: value for k, value in given.items() if value is not ...})
        named = self._named._replace(**{name: Rules._field_defaults[name] for name in changes})
        if self._through:
            self._through.rules(Rules())
            self._through.write("configure", LogSettings, changes=changes)
        else:
            self._logs.rules(Rules())
            configuring.record(self._logs.current(), self._settings, self._named, changes)
        self._named = named

    def dump(self) -> Iterator[Batch]:
        """Every rating, like, behaviour and unrate tombstone in the log, as dated events."""
        self._prepare_dump()
        if self._through:
            return (frame.batch for frame in self._through.dump() if frame.batch)
        beats = [beat for log in self._logs.current() for beat in heartbeats(log)]
        for problem in {problem for beat in beats for problem in beat.problems}:
            logger.warning("a worker reports that %s", problem)
        return self._with_data(self._local().detached()).engine.dump()

    def dump_user(self, user: str | int) -> Batch:
        """All that is stored of one user, as dated events."""
        self._prepare_dump()
        return self._events_of(parse_id(user, "user"))

    def dump_catalog(self) -> list[CatalogEvent]:
        """Events that restore the catalog. Call it before `dump`, and the log is read only once."""
        self._prepare_dump()
        if self._through:
            return [event for frame in self._through.dump(part=CATALOG) for event in frame.catalog]
        return self._with_data(self._local().current()).engine.dump_catalog()

    def _prepare_dump(self) -> None:
        self._require_store()
        self._recorded()

    def rejected(self) -> list[Rejection]:
        """The latest events that were set aside, oldest first."""
        if self._through:
            self.status()  # so that the worker has looked at every entry so far
            return self._through.rejected()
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
        self._logs.current()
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
        self._logs.close()
        self._drop_replays()
        done = repartition(self._settings, count or 1, self._progress)
        self._settings = self._settings.model_copy(update={"partitions": None})
        self._logs.close()
        self._own_logs = ClientLogs(self._settings)
        return done

    def _prepare_maintenance(self) -> Sequence[Log]:
        self._require_store()
        rules, logs = self._logs.rules(self._named), self._logs.current()
        partitions.establish(logs, self._settings, rules)
        return logs


def _as_served(own: Settings, served: Overview) -> Settings:
    """With the worker's pipelines, and without the experiments that name the caller's."""
    from streamrec.builtin.pipelines import BUILT_IN

    specs = {name: PipelineSpec(**keys) for name, keys in served.pipelines.items()}
    configured = {name: spec for name, spec in specs.items() if spec != BUILT_IN.get(name)}
    return own.model_copy(
        update={"pipelines": configured, "experiments": {}, "catalog_only": served.catalog_only}
    )


def _require_components(served: Settings) -> None:
    from streamrec.engine.query.pipelines import Pipelines
    from streamrec.plugin.registry import Registry

    try:
        Pipelines(Registry(blocked=served.blocked_plugins), served.pipelines)
    except SettingsError as error:
        raise SettingsError(
            f"the worker's pipelines cannot be replayed here: {error}; "
            "install the worker's plugins where `learn` runs"
        ) from error
