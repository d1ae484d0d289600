"""The errors that users see. Each message is one line that names the cause and the remedy."""

from collections.abc import Iterable
from difflib import get_close_matches


class StreamrecError(Exception):
    """The base of every error that streamrec raises on purpose."""


class EventError(StreamrecError, ValueError):
    """An id, rating, time or whole event that cannot be accepted."""


class SettingsError(StreamrecError, ValueError):
    """A setting that is unknown, invalid or at odds with the log."""


class QueryError(StreamrecError, ValueError):
    """A query or pipeline that cannot be answered as asked."""


class DeadlineError(QueryError):
    """A query that needs more than `query_timeout`, or a fit that needs more than `fit_timeout`."""


class PluginError(StreamrecError):
    """A plugin that failed to load, or a component that broke its contract."""


class NoDataError(StreamrecError):
    """There are no ratings to answer from."""


class LogError(StreamrecError):
    """The log cannot be reached, read or written."""


class FileError(StreamrecError):
    """A user's file that cannot be read or written, or not without guessing."""


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """Say that `name` is unknown, and offer the nearest known name or else all of them."""
    choices = sorted(known)
    if nearest := get_close_matches(name, choices, n=1):
        return f"unknown {what} {name!r}; did you mean {nearest[0]!r}?"
    remedy = f"choose from {', '.join(choices)}" if choices else "there are none"
    return f"unknown {what} {name!r}; {remedy}"
