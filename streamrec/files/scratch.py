"""A private duckdb database and folder, for the length of one file."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb

from streamrec.errors import EventError, FileError
from streamrec.threads import CORES

# Past this, duckdb moves the rest of a table to the folder.
_MEMORY = "512MB"
# Each thread needs buffers of its own, which must fit in that memory on any machine.
_THREADS = min(4, CORES)


@dataclass(frozen=True)
class Scratch:
    """duckdb sees only paths in `folder`: it would take a user's path for a pattern or a URL."""

    db: duckdb.DuckDBPyConnection
    folder: Path

    def row(self, query: str, *parameters: object) -> tuple[Any, ...]:
        """The answer of a query that gives exactly one row."""
        (row,) = self.db.execute(query, parameters).fetchall()
        return row

    def each(self, query: str, *parameters: object) -> Iterator[tuple[Any, ...]]:
        """The rows as they come. Ask nothing else meanwhile."""
        return iter(self.db.execute(query, parameters).fetchone, None)

    def count(self, rows: str, *parameters: object) -> int:
        return int(self.row(f"SELECT count(*) FROM (FROM {rows})", *parameters)[0])

    def integer_columns(self) -> set[str]:
        return {name for name, kind, *_ in self.each("DESCRIBE cells") if kind != "VARCHAR"}


@contextmanager
def open_scratch() -> Iterator[Scratch]:
    with TemporaryDirectory(prefix="streamrec-") as folder:
        config: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "memory_limit": _MEMORY,
            "threads": _THREADS,
            "temp_directory": str(Path(folder, "spill")),
        }
        with duckdb.connect(config=config) as db:
            try:
                db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
                yield Scratch(db, Path(folder))
            except RuntimeError as error:
                # This is how duckdb passes on a Ctrl-C.
                if str(error) == "Query interrupted":
                    raise KeyboardInterrupt from None
                raise


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Turn whatever goes wrong with a file into one line that begins with its name."""
    try:
        yield
    except (FileError, EventError) as error:
        raise FileError(f"{name}: {error}") from None
    except OSError as error:
        raise FileError(f"{name}: {error.strerror or error}") from None
    except duckdb.Error as error:
        raise FileError(f"{name}: {str(error).splitlines()[0]}") from None
