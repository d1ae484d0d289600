"""Connections to the embedded log's file, and the rules that keep SQLite safe in it.

No connection crosses a fork. SQLite would believe that the child holds the parent's locks, and the
parent's close would then delete the write-ahead log (WAL) under it.

No checkpoint runs beside a write. Before version 3.51.3 that could lose commits, by what SQLite
calls the WAL-reset bug. Its automatic checkpoints begin after the write lock is released.
"""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from weakref import WeakSet

from streamrec.errors import LogError
from streamrec.log.protocol import NewerFormatError

_VERSION = 1
_BUSY_SECONDS = 60
# About SQLite's own default. The WAL is cut back to this, so a longer one needs a checkpoint.
_WAL_BYTES = 4 * 2**20

# Without fullfsync, macOS leaves a synced write in the drive's cache.
_PRAGMAS = f"""
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA secure_delete = ON;
    PRAGMA wal_autocheckpoint = 0;
    PRAGMA journal_size_limit = {_WAL_BYTES};
"""
_SCHEMA = f"""
    PRAGMA journal_mode = WAL;
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS entries (
        sequence INTEGER PRIMARY KEY AUTOINCREMENT, milliseconds INTEGER NOT NULL, fields BLOB
    );
    CREATE TABLE IF NOT EXISTS records (name TEXT PRIMARY KEY, value BLOB);
    CREATE TABLE IF NOT EXISTS chunks (
        blob TEXT, place INTEGER, data BLOB, PRIMARY KEY (blob, place)
    );
    CREATE TABLE IF NOT EXISTS rejections (sequence INTEGER PRIMARY KEY AUTOINCREMENT, fields BLOB);
    CREATE TABLE IF NOT EXISTS workers (
        name TEXT PRIMARY KEY, path BLOB, expires REAL, heartbeat BLOB
    );
    PRAGMA user_version = {_VERSION};
    COMMIT;
"""


class _ForkGate:
    """Holds up a fork until no thread uses a connection, and closes them all before it."""

    def __init__(self) -> None:
        self.pools: WeakSet[SqlitePool] = WeakSet()
        self.renew()

    def renew(self) -> None:
        self.lock = threading.Condition()
        """Also guards each pool's idle connections."""
        self._users: set[int] = set()
        self._forks = 0

    @contextmanager
    def passing(self) -> Iterator[None]:
        thread = threading.get_ident()
        if thread in self._users:
            yield
            return
        try:
            with self.lock:
                self.lock.wait_for(lambda: not self._forks)
                self._users.add(thread)
            yield
        finally:
            with self.lock:
                self._users.discard(thread)
                self.lock.notify_all()

    def shut(self) -> None:
        with self.lock:
            self._forks += 1
            self.lock.wait_for(lambda: self._users <= {threading.get_ident()})
            for pool in self.pools:
                pool.close_idle()

    def reopen(self) -> None:
        with self.lock:
            self._forks -= 1
            self.lock.notify_all()


_gate = _ForkGate()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_gate.shut, after_in_parent=_gate.reopen, after_in_child=_gate.renew)


class SqlitePool:
    """Connections to one file, which other threads and processes use too."""

    def __init__(self, path: Path) -> None:
        self._path, self._wal = path, Path(f"{path}-wal")
        self._idle: list[tuple[int, sqlite3.Connection]] = []
        self._closings = 0
        with _gate.lock:
            _gate.pools.add(self)

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """A view of one instant. Without a file it is of an empty log, and makes none."""
        with self._connection(create=False) as connection, connection:
            connection.execute("BEGIN")
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """A transaction that is on disk when the block ends."""
        with self._connection(create=True) as connection:
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                yield connection
            # The write is safe in the WAL, and the next one tries again.
            with suppress(sqlite3.Error, OSError, LogError):
                if self._wal.stat().st_size > _WAL_BYTES:
                    self._checkpoint(connection)

    def _checkpoint(self, writer: sqlite3.Connection) -> None:
        """One connection holds the write lock, since it cannot checkpoint within a transaction."""
        with self._connection(create=True) as other, writer:
            writer.execute("BEGIN IMMEDIATE")
            other.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def vacuum(self) -> None:
        """Write the file afresh and empty the WAL. This kind of checkpoint takes the write lock."""
        deadline = time.monotonic() + _BUSY_SECONDS
        with self._connection(create=True) as connection:
            connection.execute("VACUUM")
            # It does not wait for another checkpoint.
            while connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]:
                if time.monotonic() > deadline:
                    raise LogError(
                        f"another program keeps {self._path} busy; close it and try again"
                    )
                time.sleep(0.01)

    @contextmanager
    def _connection(self, create: bool) -> Iterator[sqlite3.Connection]:
        try:
            with _gate.passing():
                if not create and not self._path.exists():
                    with closing(_connect(":memory:")) as empty:
                        yield empty
                    return
                closings, (inode, connection) = self._closings, self._borrow()
                try:
                    yield connection
                finally:
                    with _gate.lock:
                        self._idle.append((inode, connection))
                    if closings != self._closings:
                        self.close_idle()
        except (sqlite3.Error, OSError) as error:
            raise LogError(
                f"cannot use the log in {self._path} ({error}); "
                "check data_dir, its permissions and its free space, or restore a backup"
            ) from None

    def _borrow(self) -> tuple[int, sqlite3.Connection]:
        current = self._path.stat().st_ino if self._path.exists() else None
        with _gate.lock:
            while self._idle:
                inode, connection = self._idle.pop()
                if inode == current:
                    return inode, connection
                connection.close()  # its file was deleted or replaced
        self._path.parent.mkdir(parents=True, exist_ok=True)
        connection = _connect(self._path)
        # Had the file gone since the first look, its successor's inode would hide that for good.
        return current or self._path.stat().st_ino, connection

    def close(self) -> None:
        """A connection that is in use is closed when its call ends."""
        self._closings += 1
        with _gate.passing():
            self.close_idle()

    def close_idle(self) -> None:
        with _gate.lock:
            idle, self._idle = self._idle, []
        for _, connection in idle:
            connection.close()


def _connect(path: Path | str) -> sqlite3.Connection:
    connection = sqlite3.connect(
        path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
    )
    try:
        connection.executescript(_PRAGMAS)
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > _VERSION:
            raise NewerFormatError(f"the log in {path}", version)
        if not version:
            _create_tables(connection)
    except BaseException:
        connection.close()
        raise
    return connection


def _create_tables(connection: sqlite3.Connection) -> None:
    # The switch to WAL does not wait for a process that is creating the same file.
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            connection.executescript(_SCHEMA)
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
