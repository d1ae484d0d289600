"""The embedded log, in one SQLite file. `partitions.open_log` picks it without `redis_url`."""

import shutil
import sqlite3
import struct
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamrec.errors import LogError
from streamrec.log.backends.sqlite_pool import SqlitePool
from streamrec.log.position import START, EntryId
from streamrec.log.protocol import (
    MAX_REJECTIONS,
    Change,
    LogState,
    Page,
    Place,
    Placed,
)
from streamrec.log.types import Entry, Fields

if TYPE_CHECKING:
    from streamrec.log.page import Entries


# With less room than this, the next checkpoint or packed entry is likely to fail.
_FULL_BYTES = 2**20
_POLL_SECONDS = 0.005
_IDS = "SELECT milliseconds, sequence FROM entries"


class SqliteLog(Placed):
    """See `Log`. An id's sequence counts all entries, and its milliseconds never fall."""

    def __init__(self, path: Path, place: Place | None = None) -> None:
        self._path, self.place = path.resolve(), place or Place(path.stem)
        self._pool = SqlitePool(self._path)
        self.name = str(self._path)

    def exists(self) -> bool:
        return self._path.exists()

    def state(self) -> LogState:
        with self._pool.reading() as db:
            return _state(db)

    def append(self, entries: Sequence[Fields]) -> EntryId:
        with self._pool.writing() as db:
            _append(db, entries)
            return _last(db)

    def append_boundary(self, entry: Fields) -> EntryId:
        return self.append([entry])

    def read(self, after: EntryId, limit: int, wait: float = 0) -> Page:
        deadline = time.monotonic() + wait
        while True:
            with self._pool.reading() as db:
                page = _page(db, after, limit)
            if page.entries or time.monotonic() >= deadline:
                return page
            time.sleep(_POLL_SECONDS)

    def scan(self, after: EntryId, limit: int, wait: float = 0) -> tuple["Entries", bool]:
        from streamrec.log.page import Entries

        entries, anchored = self.read(after, limit, wait)
        return Entries.of(entries), anchored

    def inspect(self, after: EntryId, limit: int) -> tuple[Page, LogState]:
        with self._pool.reading() as db:
            return _page(db, after, limit), _state(db)

    def latest(self, through: EntryId) -> EntryId:
        with self._pool.reading() as db:
            return _latest(db, through)

    def trim(self, before: EntryId) -> int:
        with self._pool.writing() as db:
            kept = _id(
                db, "WHERE (milliseconds, sequence) >= (?, ?) ORDER BY sequence LIMIT 1", *before
            )
            end = kept.sequence or _state(db).added + 1
            return db.execute("DELETE FROM entries WHERE sequence < ?", [end]).rowcount

    def scrub(self) -> None:
        self._pool.vacuum()

    def rewrite_files(self, seconds: float) -> str | None:
        return None

    def groups(self) -> dict[str, EntryId]:
        return {}

    def record(self, name: str) -> bytes | None:
        with self._pool.reading() as db:
            return _record(db, name)

    def swap(self, name: str, expected: bytes | None, change: Change) -> bool:
        with self._pool.writing() as db:
            if _record(db, name) != expected:
                return False
            db.execute("REPLACE INTO records VALUES (?, ?)", [name, change.value])
            if change.identity:
                db.execute("REPLACE INTO records VALUES ('identity', ?)", [change.identity])
            _append(db, change.entries)
            _change_rejections(db, change)
            for blob in change.dropped_blobs:
                _drop_blob(db, blob)
            return True

    def extend_blob(self, blob: str, chunk: bytes) -> None:
        with self._pool.writing() as db:
            place = _value(db, "SELECT count(*) FROM chunks WHERE blob = ?", blob)
            db.execute("INSERT INTO chunks VALUES (?, ?, ?)", [blob, place, chunk])

    def blobs(self) -> dict[str, int]:
        with self._pool.reading() as db:
            return dict(db.execute("SELECT blob, count(*) FROM chunks GROUP BY blob"))

    def chunk(self, blob: str, index: int) -> bytes | None:
        query = "SELECT CAST(data AS BLOB) FROM chunks WHERE blob = ? AND place = ?"
        with self._pool.reading() as db:
            chunk: bytes | None = _value(db, query, blob, index)
            return chunk

    def drop_blob(self, blob: str) -> None:
        with self._pool.writing() as db:
            _drop_blob(db, blob)

    def rejections(self) -> list[Entry]:
        with self._pool.reading() as db:
            rows = db.execute("SELECT sequence, fields FROM rejections ORDER BY sequence")
            return [(b"%d" % sequence, _split(fields)) for sequence, fields in rows]

    def announce(self, worker: str, heartbeat: bytes, seconds: float) -> None:
        with self._pool.writing() as db:
            row = [worker, bytes(self._path), time.time() + seconds, heartbeat]
            db.execute("REPLACE INTO workers VALUES (?, ?, ?, ?)", row)
            db.execute("DELETE FROM workers WHERE expires <= ?", [time.time()])

    def heartbeats(self) -> list[bytes]:
        # A copy of the file holds the heartbeats of the original's workers, hence the path.
        query = "SELECT expires, heartbeat FROM workers WHERE path = ?"
        with self._pool.reading() as db:
            rows, now = db.execute(query, [bytes(self._path)]).fetchall(), time.time()
        if any(expires <= now for expires, _ in rows):
            with suppress(LogError):
                with self._pool.writing() as db:
                    db.execute("DELETE FROM workers WHERE expires <= ?", [now])
                rows = [row for row in rows if row[0] > now]
        return [beat for _, beat in rows]

    def problems(self) -> list[str]:
        with suppress(OSError):
            if shutil.disk_usage(self._path).free < _FULL_BYTES:
                return [f"the disk that holds {self.name} is full; free some space there"]
        return []

    def warnings(self) -> list[str]:
        return []

    def close(self) -> None:
        self._pool.close()


def _value(db: sqlite3.Connection, query: str, *parameters: object) -> Any:
    row = db.execute(query, parameters).fetchone()
    return row and row[0]


def _id(db: sqlite3.Connection, clauses: str, *parameters: int) -> EntryId:
    row = db.execute(f"{_IDS} {clauses}", parameters).fetchone()
    return EntryId(*row) if row else START


def _last(db: sqlite3.Connection) -> EntryId:
    return _id(db, "ORDER BY sequence DESC LIMIT 1")


def _latest(db: sqlite3.Connection, through: EntryId) -> EntryId:
    clauses = "WHERE (milliseconds, sequence) <= (?, ?) ORDER BY sequence DESC LIMIT 1"
    return _id(db, clauses, *through)


def _record(db: sqlite3.Connection, name: str) -> bytes | None:
    value: bytes | None = _value(db, "SELECT CAST(value AS BLOB) FROM records WHERE name = ?", name)
    return value


def _state(db: sqlite3.Connection) -> LogState:
    first, last = _id(db, "ORDER BY sequence LIMIT 1"), _last(db)
    identity = _record(db, "identity")
    return LogState(
        identity.decode() if identity else None,
        _value(db, "SELECT seq FROM sqlite_sequence WHERE name = 'entries'") or 0,
        last.sequence and last.sequence - first.sequence + 1,
        first,
        last,
    )


def _page(db: sqlite3.Connection, after: EntryId, limit: int) -> Page:
    anchored = after != START and _id(db, "WHERE sequence = ?", after.sequence) == after
    rows = db.execute(
        "SELECT milliseconds, sequence, fields FROM entries WHERE sequence > ? "
        "ORDER BY sequence LIMIT ?",
        [after.sequence if anchored else _latest(db, after).sequence, limit],
    )
    return Page([(b"%d-%d" % row[:2], _split(row[2])) for row in rows], anchored)


def _append(db: sqlite3.Connection, entries: Sequence[Fields]) -> None:
    now = max(int(time.time() * 1000), _last(db).milliseconds)
    rows = [(now, _join(fields)) for fields in entries]
    db.executemany("INSERT INTO entries (milliseconds, fields) VALUES (?, ?)", rows)


def _change_rejections(db: sqlite3.Connection, change: Change) -> None:
    dismissed = [[int(sequence)] for sequence in change.dismissed_rejections]
    db.executemany("DELETE FROM rejections WHERE sequence = ?", dismissed)
    if change.rejections:
        rows = [[_join(fields)] for fields in change.rejections]
        db.executemany("INSERT INTO rejections (fields) VALUES (?)", rows)
        db.execute(
            "DELETE FROM rejections WHERE sequence <= "
            "(SELECT sequence FROM rejections ORDER BY sequence DESC LIMIT 1 OFFSET ?)",
            [MAX_REJECTIONS],
        )


def _drop_blob(db: sqlite3.Connection, blob: str) -> None:
    db.execute("DELETE FROM chunks WHERE blob = ?", [blob])


def _join(fields: Fields) -> bytes:
    """The number of fields, the length of each, and then their bytes."""
    return struct.pack(f"<I{len(fields)}I", len(fields), *map(len, fields)) + b"".join(fields)


def _split(joined: bytes) -> Fields:
    try:
        (count,) = struct.unpack_from("<I", joined)
        lengths = struct.unpack_from(f"<{count}I", joined, 4)
    except (struct.error, TypeError):
        count = 0
    if count < 2:
        return [b"damaged", b""]  # to be rejected like any other entry that makes no sense
    return [joined[start:end] for start, end in pairwise(accumulate([4 + 4 * count, *lengths]))]
