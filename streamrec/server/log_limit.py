"""Bounds what clients can make a worker log."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

RECORDS_PER_MINUTE = 20
# Those that log once for each bad request or connection.
_LOGGERS = "asyncio", "uvicorn.error", "streamrec.server.app"


class _Limit(logging.Filter):
    def __init__(self) -> None:
        super().__init__()
        self._minute_ends, self._seen = 0.0, 0

    def filter(self, record: logging.LogRecord) -> bool:
        if (now := time.monotonic()) >= self._minute_ends:
            self._minute_ends, self._seen = now + 60, 0
        self._seen += 1
        if self._seen == RECORDS_PER_MINUTE:
            record.msg = f"{record.msg} (further messages of this minute are left out)"
        return self._seen <= RECORDS_PER_MINUTE


@contextmanager
def limited_logging() -> Iterator[None]:
    with ExitStack() as stack:
        for logger in map(logging.getLogger, _LOGGERS):
            logger.addFilter(limit := _Limit())
            stack.callback(logger.removeFilter, limit)
        yield
