"""Dictionary-encoded columns of ids, as a `Batch` holds its users and items."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamrec import fields
from streamrec.errors import EventError

_MANY_OBJECTS = 20_000
# Encoding holds the GIL, and a million names at once would stop every other thread for 50 ms.
_NAMES_AT_ONCE = 4096


@dataclass(frozen=True, slots=True)
class Ids:
    """A column of ids: row k is `names[codes[k]]`. Names may repeat, or go unused."""

    names: Sequence[str]
    codes: NDArray[np.int32]

    @classmethod
    def of(cls, names: Sequence[str]) -> Ids:
        """Encode ids that are already valid text."""
        code_of = defaultdict[str, int](count().__next__)
        found, codes = map(code_of.__getitem__, names), np.empty(len(names), np.int32)
        for start in range(0, len(names), _NAMES_AT_ONCE):
            part = codes[start : start + _NAMES_AT_ONCE]
            part[:] = np.fromiter(found, np.int32, len(part))
        return cls(list(code_of), codes)

    @classmethod
    def parse(cls, column: Any, role: str) -> Ids:
        """Check and encode a user's column of ids. An error names the first bad row."""
        if isinstance(column, str | bytes) or not isinstance(column, Iterable):
            raise EventError(f"expected a list of {role}s, not a single {role}")
        if not hasattr(column, "__array__"):
            column = column if isinstance(column, list) else list(column)
        elif (encoded := _encoded_by_its_library(column)) is not None:
            with suppress(EventError):
                return cls(fields.parse_ids(encoded[0], role), encoded[1])
        if not isinstance(column, list):
            array = np.asarray(column)
            if array.ndim != 1:
                raise EventError(f"the {role}s must be one column, not of shape {array.shape}")
            if array.dtype.kind in "iu":
                numbers, codes = distinct_integers(array)
                return cls(list(map(str, numbers.tolist())), codes)
            if array.dtype == object and len(array) >= _MANY_OBJECTS:
                if (encoded := _encoded_by_its_library(_as_arrow_text(array))) is not None:
                    with suppress(EventError):
                        return cls(fields.parse_ids(encoded[0], role), encoded[1])
                rows, codes = _distinct_objects(array)
                if len(rows) < len(array) // 3:
                    with suppress(EventError):
                        return cls(fields.parse_ids(array[rows].tolist(), role), codes)
            column = array.tolist()
        with suppress(EventError, TypeError):
            raw = cls.of(column)
            return cls(fields.parse_ids(raw.names, role), raw.codes)
        # The ways above see distinct values only, so they cannot say which row is bad.
        return cls.of(fields.parse_each(partial(fields.parse_id, role=role), column))

    @classmethod
    def join(cls, columns: Sequence[Ids]) -> Ids:
        names: list[str] = []
        codes = []
        for column in columns:
            codes.append(column.codes + len(names))
            names.extend(column.names)
        return cls(names, np.concatenate(codes))

    def take(self, rows: slice | NDArray[Any]) -> Ids:
        """The given rows, with only the names that they use."""
        used, codes = distinct_integers(self.codes[rows])
        return Ids([self.names[code] for code in used.tolist()], codes)

    def tolist(self) -> list[str]:
        return [self.names[code] for code in self.codes.tolist()]


def distinct_integers(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.int32]]:
    """`np.unique` with its inverse, without a sort where the numbers are small."""
    if len(values) and values.min() >= 0 and (top := int(values.max())) < 4 * len(values):
        present = np.zeros(top + 1, np.bool_)
        present[values] = True
        return np.flatnonzero(present), (np.cumsum(present, dtype=np.int32) - 1).take(values)
    distinct, codes = np.unique(values, return_inverse=True)
    return distinct, codes.astype(np.int32)


def _encoded_by_its_library(column: Any) -> tuple[list[Any], NDArray[np.int32]] | None:
    """The distinct values and codes of a pandas, polars or Arrow column that has no gaps.

    Such a column holds text in a buffer of its own, and making a Python string of each row would
    take several times as long as all the rest. None for any other column.
    """
    library = type(column).__module__.partition(".")[0]
    if library == "pandas" and column.ndim == 1:
        if column.dtype.name == "category" or getattr(column.dtype, "storage", "") == "pyarrow":
            codes, distinct = column.factorize()
            return None if (codes < 0).any() else (distinct.tolist(), codes.astype(np.int32))
    elif library == "polars" and hasattr(column, "dtype") and not column.null_count():
        polars = sys.modules["polars"]
        if column.dtype in (polars.String, polars.Categorical, polars.Enum):
            coded = column.cast(polars.Categorical) if column.dtype == polars.String else column
            # The codes are shared with other columns, so they may have large gaps.
            used, codes = distinct_integers(coded.to_physical().to_numpy())
            rows = np.empty(len(used), np.int64)
            rows[codes] = np.arange(len(codes))
            return coded.gather(rows).to_list(), codes
    elif library == "pyarrow" and hasattr(column, "dictionary_encode") and not column.null_count:
        whole = column.combine_chunks() if hasattr(column, "chunks") else column
        coded = whole.dictionary_encode()
        used, codes = distinct_integers(coded.indices.to_numpy())
        return coded.dictionary.take(used).to_pylist(), codes
    return None


def _as_arrow_text(objects: NDArray[Any]) -> Any:
    """Strings that are each an object of their own, as an Arrow column, if pyarrow is loaded.

    Arrow hashes them about twice as fast as a dict does.
    """
    arrow, sample = sys.modules.get("pyarrow"), objects[:5000]
    if arrow and type(sample[0]) is str and len(set(map(id, sample))) == len(sample):
        with suppress(arrow.ArrowException, UnicodeError):
            text = arrow.array(objects)
            return text if text.type == arrow.string() else None
    return None


def _distinct_objects(objects: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.int32]]:
    """Some rows that stand for all, and which of them stands for each.

    A data frame's column mostly repeats the very same objects, and their addresses show that
    without a visit to each. A row that loses its place in the hash table stands for itself.
    """
    addresses, bits = np.frombuffer(objects.tobytes(), np.uintp), len(objects).bit_length() - 1
    hashes = addresses * np.uint64(0x9E3779B97F4A7C15)
    hashes >>= np.uint64(64 - bits)
    slots, rows = hashes.view(np.int64), np.arange(len(objects))
    table = np.empty(1 << bits, np.int64)
    table[slots[::-1]] = rows[::-1]
    firsts = table[slots]
    np.copyto(firsts, rows, where=addresses[firsts] != addresses)
    stands = firsts == rows
    return np.flatnonzero(stands), (np.cumsum(stands, dtype=np.int32) - 1)[firsts]
