"""The methods of `Client` that look after the log."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pydantic import ValidationError

from streamrec.errors import SettingsError
from streamrec.service.client_base import ClientBase
from streamrec.service.own_logs import OwnLogs
from streamrec.settings import Settings, explain
from streamrec.stream import partitions, rejected
from streamrec.stream.log import Log
from streamrec.stream.rejected import Rejection

# These need numba, so each method imports its own.
if TYPE_CHECKING:
    from streamrec.stream.maintenance import Compaction, Repair
    from streamrec.stream.repartition import Move


class ClientMaintenance(ClientBase):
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
        if self._ask(lambda worker: worker.status(self._settings.wait).stale, lambda: True):
            for fold in self._own().current().folds:
                fold.keep_rejections()

    def compact(self) -> Compaction:
        """Replace every snapshot and trim the whole log, so that only current ratings remain."""
        from streamrec.stream import maintenance

        logs = self._prepare_maintenance()
        done = [maintenance.compact(log, self._settings, self._progress) for log in logs]
        return maintenance.Compaction.total(done)

    def repair(self) -> Repair:
        """Append again what the log lost and workers still hold, and accept what none holds."""
        from streamrec.stream import maintenance

        done = [
            maintenance.repair(log, self._settings, self._progress, own.restore())
            for log, own in zip(self._prepare_maintenance(), self._own().each, strict=True)
        ]
        return maintenance.Repair.total(done)

    def repartition(self, partitions: int) -> Move:
        """Move the log to so many partitions, and bring over what was sent to former ones."""
        from streamrec.stream.repartition import repartition

        try:
            count = Settings(partitions=partitions).partitions
        except ValidationError as error:
            raise SettingsError(explain(error, "number of", Settings)) from None
        self._drop_folds()
        done = repartition(self._settings, count or 1, self._progress)
        self._settings = self._settings.model_copy(update={"partitions": None})
        self._logs.close()
        self._logs = OwnLogs(self._settings)
        return done

    def _prepare_maintenance(self) -> Sequence[Log]:
        self._require_store()
        rules, logs = self._logs.rules(self._named), self._logs.current()
        partitions.establish(logs, self._settings, rules)
        return logs
