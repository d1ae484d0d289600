"""A `Client`'s own fold of the log, for when no worker runs."""

import math
import threading
from contextlib import suppress

from streamrec.errors import LogError
from streamrec.settings import Settings
from streamrec.stream import maintenance, recorded
from streamrec.stream.fold import Fold, Progress
from streamrec.stream.log import Log
from streamrec.stream.records import Rules
from streamrec.stream.upkeep import Upkeep


class OwnFold:
    """Kept between queries, so that each reads only what is new. Threads may share it."""

    def __init__(self, log: Log, settings: Settings, progress: Progress | None) -> None:
        self._log, self._settings, self._progress = log, settings, progress
        # A shared Redis is trimmed by its workers alone, whose retention is the operator's.
        keep_all = {"retention": math.inf} if settings.redis_url else {}
        self._upkeep = Upkeep(log, settings.model_copy(update=keep_all))
        self._lock = threading.RLock()
        self._fold: Fold | None = None

    def current(self) -> Fold:
        """The fold of all that has been appended so far."""
        with self._lock:
            fold = self._fold
            if fold and fold.position.identity is None and not fold.losses:
                fold = None  # it began before the log had its first settings
            try:
                self._fold = fold = fold or self._load()
                fold.catch_up()
            except BaseException as error:
                if not isinstance(error, LogError):
                    self._fold = None  # it may have stopped in the middle of a batch
                raise
            self._fold = fold = fold.recovered() or fold
            self._upkeep.save_if_it_pays(fold)
            return fold

    def detached(self) -> Fold:
        """As `current`, but no later query will advance it."""
        with self._lock:
            fold = self.current()
            if not fold.losses.withdrawals:
                self._fold = None
            return fold

    def restore(self) -> int:
        """Append again whatever the log has lost and this process still holds."""
        with self._lock:
            if self._fold is None or not (fold := self.current()).losses.withdrawals:
                return 0
            return maintenance.restore(self._log, fold)

    def _load(self) -> Fold:
        if self._log.state().added:
            with suppress(LogError):  # a reader may have no right to write
                recorded.establish(self._log, Rules.of(self._settings))
        fold = Fold(self._log, self._settings, self._progress)
        fold.load()
        return fold

    def close(self) -> None:
        self._upkeep.close()
        self._fold = None
