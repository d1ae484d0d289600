"""Opens a namespace's logs, one for each partition, and keeps the record of their number.

Clients, workers and commands all get their logs here. The base log is the one that an unpartitioned
namespace uses. It holds that record, whatever the number is.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from pydantic import Field

from streamrec.errors import LogError, SettingsError
from streamrec.log import settings as log_settings
from streamrec.log.position import Position
from streamrec.log.protocol import Change, Log, Place
from streamrec.log.records import Record, Rules
from streamrec.settings import Settings


class Layout(Record):
    """The number of partitions. It is kept in the base log, and absent while that is in use."""

    name = "partitions"

    partitions: int = Field(1, ge=1)
    moving_to: int | None = None
    """Set while `repartition` copies, when no other process may start."""
    moves: int = 0
    """How many times the namespace has been repartitioned."""
    retired: dict[int, list[Position]] = Field(default_factory=dict)
    """For each count that is out of use, how far each of its streams has been brought over."""

    def but(self, **changes: Any) -> "Layout":
        return self.model_copy(update=changes)


def open_log(settings: Settings, partition: int = 0, partitions: int = 1) -> Log:
    """One log, whatever count is in use: see `open_logs`. Nothing is connected to or created."""
    if settings.url:
        raise SettingsError(
            "this needs the store itself, not a worker's url; give redis_url or data_dir instead"
        )
    place = Place(settings.namespace, partition, partitions)
    # Imported here, since the embedded log should not pay for importing redis.
    if settings.redis_url:
        from streamrec.log.backends.redis import RedisLog

        return RedisLog(settings.redis_url.get_secret_value(), *place)
    from streamrec.log.backends.sqlite import SqliteLog

    return SqliteLog(settings.data_dir.expanduser() / place.file, place)


def open_logs(settings: Settings) -> list[Log]:
    """One log for each partition. A new namespace records the count that `settings` name."""
    logs = logs_of(settings, count(settings))
    try:
        if len(logs) > 1:
            establish(logs, settings, Rules.of(settings))
    except BaseException:
        close(logs)
        raise
    return logs


def open_partition(settings: Settings, partition: int) -> Log:
    logs = open_logs(settings)
    close(log for log in logs if log.partition != partition)
    if not 0 <= partition < len(logs):
        raise SettingsError(f"there is no partition {partition}; the log has {len(logs)}")
    return logs[partition]


def logs_of(settings: Settings, partitions: int) -> list[Log]:
    """The logs of this count, whether or not it is the one in use. Nothing is connected to."""
    return [open_log(settings, partition, partitions) for partition in range(partitions)]


@contextmanager
def opened(settings: Settings, partitions: int) -> Iterator[list[Log]]:
    logs = logs_of(settings, partitions)
    try:
        yield logs
    finally:
        close(logs)


def close(logs: Iterable[Log]) -> None:
    for log in logs:
        log.close()


def count(settings: Settings) -> int:
    """The recorded count or, in a new namespace, the named one. Naming another is an error."""
    with closing(open_log(settings)) as base_log:
        return _agreed(base_log, stored_layout(base_log), settings.partitions)


def layout(settings: Settings) -> Layout:
    with closing(open_log(settings)) as base_log:
        return stored_layout(base_log) or Layout()


def stored_layout(base_log: Log) -> Layout | None:
    stored = base_log.record(Layout.name)
    if (found := Layout.parse(stored)) or stored is None:
        return found
    raise LogError(f"the record of partitions in {base_log.name} is damaged; restore a backup")


def _agreed(base_log: Log, found: Layout | None, named: int | None) -> int:
    if found and found.moving_to:
        raise SettingsError(
            f"the namespace is being moved to {describe(found.moving_to)}; wait for that or, "
            f"if it was interrupted, run `streamrec repartition {found.moving_to}` again"
        )
    if not found and named and named > 1 and not _is_used(base_log):
        return named
    # Read again, since a process that records a count goes on to mark `base_log` as out of use.
    there = (found or (named and stored_layout(base_log)) or Layout()).partitions
    if named and named != there:
        raise SettingsError(
            f"partitions is set to {named} here, but is {there} in the log; "
            f"drop the setting, or move the events with `streamrec repartition {named}`"
        )
    return there


def _is_used(log: Log) -> bool:
    state = log.state()
    return bool(state.added or state.identity)


def establish(logs: Sequence[Log], settings: Settings, named: Rules) -> None:
    """Record the count in a new namespace, and give each new partition the first one's rules."""
    if len(logs) > 1:
        _claim(settings, len(logs))
    log_settings.establish(logs[0], named)
    if len(logs) > 1:
        rules = log_settings.agreed(logs[0], Rules())
        for log in logs[1:]:
            log_settings.establish(log, rules)


def reclaim(settings: Settings, partitions: int) -> None:
    """Record again the count that a running worker follows, if the store has lost it.

    Other processes would go on with one partition. `unread_streams` shows what they sent there.
    """
    with closing(open_log(settings)) as base_log:
        is_lost = base_log.record(Layout.name) is None
    if is_lost:
        _claim(settings, partitions, check=False)


def _claim(settings: Settings, partitions: int, check: bool = True) -> None:
    def decide(found: Layout | None) -> Change | None:
        if check:
            _agreed(base_log, found, partitions)
        return None if found else Layout(partitions=partitions, retired={1: [Position()]}).change()

    with closing(open_log(settings)) as base_log:
        Layout.update(base_log, decide)
        log_settings.retire(
            base_log
        )  # for a process that found the namespace empty, and assumed one


def unread_streams(settings: Settings) -> list[str]:
    """A problem for each stream that is out of use, and has been sent entries all the same."""
    found, problems = layout(settings), []
    for partitions, marks in found.retired.items():
        with opened(settings, partitions) as logs:
            problems += [
                f"a producer still sends to {log.name}, which is not read, since the namespace has "
                f"{describe(found.partitions)}; point it at those, and bring its entries over "
                f"with `streamrec repartition {found.partitions}`"
                for log, mark in zip(logs, marks, strict=True)
                if has_late_entries(log, mark)
            ]
    return problems


def has_late_entries(log: Log, mark: Position) -> bool:
    return log.state().last > mark.entry


def name_of(logs: Sequence[Log]) -> str:
    """Where the logs are, fit for printing."""
    start, found, end = logs[0].name.rpartition(f"0-of-{len(logs)}")
    return f"{start}*{found[1:]}{end}" if len(logs) > 1 else logs[0].name


def describe(partitions: int) -> str:
    return "1 partition" if partitions == 1 else f"{partitions} partitions"
