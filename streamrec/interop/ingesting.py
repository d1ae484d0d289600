"""Writes from a whole table: a data frame, a file or a sparse matrix."""

from __future__ import annotations

import logging
import os
import re
import time
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any

from streamrec.catalog import Subject
from streamrec.errors import EventError, FileError, unknown
from streamrec.events import Batch, Column, Ids
from streamrec.writing import Writer

# Reading needs duckdb, so each method imports it.
if TYPE_CHECKING:
    from streamrec.files import Report

logger = logging.getLogger("streamrec")


class Ingesting(Writer):
    """A base of the public `Recommender`, and of `Client`."""

    @abstractmethod
    def expire_after(self) -> float | None:
        """After how many seconds ratings and behaviour are dropped."""

    def ingest(self, table: Any, /, **options: Any) -> dict[str, str]:
        """Add the rows of a data frame or a file, and return the column taken for each role.

        Columns are found as `streamrec ingest` finds them, and `options` are its flags, such as
        `type="purchase"` or `item_column="sku"`. If one row is bad, none is added.

        A scipy sparse matrix has a row for each user and a column for each item. Their ids are
        `users` and `items`, or else numbers from 0. Its stored values are ratings, or likes if
        they are truth values.
        """
        if hasattr(table, "tocoo"):
            self._batch(_sparse_batch(table, **options))
            return {"user": "rows", "item": "columns"}
        from streamrec.files import ReadOptions, read_ratings

        with (
            _in_pythons_words(table, options, ReadOptions),
            read_ratings(table, ReadOptions(**options), *self._rules()) as source,
        ):
            if self.expire_after():
                source.refuse_undated()
            batches = list(source.batches())
        _check(source)
        for batch in batches:
            self._write_batch(batch)
        if source.catalog:
            self.apply_catalog(source.catalog)
        return source.columns

    def ingest_catalog(self, table: Any, /, of: Subject = "item", **options: Any) -> dict[str, str]:
        """As `ingest`, for a table with a row for each item or, with `of="user"`, each user."""
        from streamrec.files import CatalogOptions, read_catalog

        if of not in ("item", "user"):
            raise EventError(f"`of` is 'item' or 'user', not {of!r}")
        with _in_pythons_words(table, options, CatalogOptions):
            file = read_catalog(table, of, CatalogOptions(**options))
        _check(file)
        self.apply_catalog(file.events)
        return file.columns


def _check(report: Report) -> None:
    for line, reason in report.bad:
        more = f", and {report.bad_count - 1:,} more are bad" if report.bad_count > 1 else ""
        raise EventError(f"{report.unit} {line} of {report.name}: {reason}{more}")
    for note in report.notes:
        logger.warning("%s: %s", report.name, _as_keywords(note))


@contextmanager
def _in_pythons_words(table: object, options: dict[str, Any], kind: Any) -> Iterator[None]:
    """Check the arguments, and have a refusal name keywords instead of flags."""
    is_frame = hasattr(table, "columns") or hasattr(table, "__arrow_c_stream__")
    if not is_frame and not isinstance(table, str | os.PathLike):
        raise EventError(f"give a data frame or a file's path, not a {type(table).__name__}")
    known = [field.name for field in fields(kind)]
    for name in options.keys() - known:
        raise EventError(unknown("option", name, known))
    try:
        yield
    except FileError as error:
        raise FileError(_as_keywords(str(error))) from None


def _as_keywords(message: str) -> str:
    return re.sub(r"(?<= )--([a-z-]+)", lambda flag: f"`{flag[1].replace('-', '_')}=`", message)


def _sparse_batch(matrix: Any, users: Column = None, items: Column = None) -> Batch:
    if matrix.ndim != 2:
        raise EventError("a sparse matrix needs a row for each user and a column for each item")
    entries = matrix.tocsr(copy=True)
    entries.sum_duplicates()
    if are_likes := entries.dtype == bool:
        entries.eliminate_zeros()
    entries = entries.tocoo()
    ratings = None if are_likes else entries.data
    batch = Batch.parse(entries.row, entries.col, ratings, None, time.time())
    return replace(
        batch,
        users=_named(batch.users, users, "user", matrix.shape[0]),
        items=_named(batch.items, items, "item", matrix.shape[1]),
    )


def _named(numbered: Ids, given: Column, role: str, size: int) -> Ids:
    if given is None:
        return numbered
    names = Ids.parse(given, role).tolist()
    if len(names) != size or len(set(names)) != size:
        raise EventError(f"the matrix needs {size} different {role}s, not {len(set(names))}")
    return Ids([names[int(number)] for number in numbered.names], numbered.codes)
