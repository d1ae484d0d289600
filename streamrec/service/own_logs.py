"""A `Client`'s logs: found out at first use, and again after the namespace is repartitioned."""

import threading
from collections.abc import Sequence
from contextlib import suppress

from streamrec.errors import StreamrecError
from streamrec.settings import Settings
from streamrec.stream import partitions, recorded
from streamrec.stream.log import Log
from streamrec.stream.recorded import Recorded
from streamrec.stream.records import Rules


class OwnLogs:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._is_known = self._is_established = False
        self._retirements: int | None = None
        self.assumed: Sequence[Log] = partitions.logs_of(settings, settings.partitions or 1)
        """The latest that were found or, before that, those that the settings suggest."""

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
