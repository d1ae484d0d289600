"""The logs that a client writes to, which it finds again after a repartitioning."""

import threading
from collections.abc import Sequence
from contextlib import suppress

from streamrec.errors import StreamrecError
from streamrec.log import partitions
from streamrec.log import settings as recorded
from streamrec.log.protocol import Log
from streamrec.log.records import Rules
from streamrec.log.settings import Recorded
from streamrec.settings import Settings
from streamrec.threads import after_fork


class ClientLogs:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._is_known = self._is_established = False
        self._retirements: int | None = None
        self.assumed: Sequence[Log] = partitions.logs_of(settings, settings.partitions or 1)
        """The latest that were found or, before that, those that the settings suggest."""
        after_fork(self)

    def _after_fork(self) -> None:
        self._lock = threading.Lock()

    def current(self) -> Sequence[Log]:
        with self._lock:
            if not self._is_known:
                found = partitions.logs_of(self._settings, partitions.count(self._settings))
                partitions.close(self.assumed)
                self.assumed = found
                self._is_known = True
            return self.assumed

    def exist(self) -> bool:
        """See `Log.exists`. Redis is not asked, since a worker answers while it is down."""
        return self.assumed[0].exists() or self.current()[0].exists()

    def name(self) -> str:
        with suppress(StreamrecError):
            self.current()
        return partitions.name_of(self.assumed)

    def rules(self, named: Rules) -> Rules:
        """See `recorded.agreed`. A repartitioning shows here, so call it before each write."""
        found = Recorded.read(log := self.current()[0])
        # The namespace may also have left these logs and come back, with other contents.
        if found and (found.retired or self._retirements not in (None, found.retirements)):
            self._is_known = self._is_established = False
            found = Recorded.read(log := self.current()[0])
        self._retirements = found.retirements if found else 0
        return recorded.agree(log, found, named)

    def established(self, named: Rules) -> Sequence[Log]:
        """The logs, ready to be written to."""
        logs = self.current()
        if not self._is_established:
            partitions.establish(logs, self._settings, named)
            self._is_established = True
        return logs

    def close(self) -> None:
        partitions.close(self.assumed)
