"""Connections to the embedded log's file, which other threads and processes use too."""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from streamrec.errors import LogError
from streamrec.stream.log import NewerFormatError

_VERSION = 1
_BUSY_SECONDS = 60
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


class SqliteLink:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._idle: list[tuple[int, sqlite3.Connection]] = []

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """A view of one instant. Without a file it is of an empty log, and makes none."""
        with self.connection(create=False) as connection, connection:
            connection.execute("BEGIN")
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """A transaction that is on disk when the block ends."""
        with self.connection(create=True) as connection, connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def connection(self, create: bool) -> Iterator[sqlite3.Connection]:
        try:
            if not create and not self._path.exists():
                with closing(self._connect(":memory:")) as empty:
                    yield empty
                return
            inode, connection = self._borrow()
            try:
                yield connection
            finally:
                with self._lock:
                    self._idle.append((inode, connection))
        except (sqlite3.Error, OSError) as error:
            raise LogError(
                f"cannot use the log in {self._path} ({error}); "
                "check data_dir, its permissions and its free space, or restore a backup"
            ) from None

    def _borrow(self) -> tuple[int, sqlite3.Connection]:
        current = self._path.stat().st_ino if self._path.exists() else None
        with self._lock:
            while self._idle:
                inode, connection = self._idle.pop()
                if inode == current:
                    return inode, connection
                connection.close()  # its file was deleted or replaced
        self._path.parent.mkdir(parents=True, exist_ok=True)
        connection = self._connect(self._path)
        return self._path.stat().st_ino, connection

    def _connect(self, path: Path | str) -> sqlite3.Connection:
        connection = sqlite3.connect(
            path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            connection.executescript("PRAGMA synchronous = FULL; PRAGMA secure_delete = ON")
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version > _VERSION:
                raise NewerFormatError(f"the log in {path}", version)
            if not version:
                _create_tables(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop()[1].close()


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
