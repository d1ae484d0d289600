"""What a plugin's model is trained with: the ratings matrix, the log of counts, and kernels.

Every command imports this module, so it imports scipy and numba only when they are used.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Self, TypeVar, cast, overload

import numpy as np

from streamrec.jit.types import Floats, Ints, Mask
from streamrec.plugin.fitting import rated_by_id, slots_of
from streamrec.plugin.scale import Scale
from streamrec.plugin.views import Data

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True, eq=False)
class TrainingMatrix:
    """All ratings as a CSR matrix, with a row for each user and a column for each rated item.

    Rows and columns are in the order of their ids, and so are the entries of a row. A model that
    learns from it therefore cannot depend on the order in which the ratings arrived.
    """

    users: Ints
    """Each row's user number."""
    items: Ints
    """Each column's item number."""
    row_of: Ints
    """Each user number's row, or -1 for a user without ratings."""
    column_of: Ints
    """Each item number's column, or -1 for an item without ratings."""
    offsets: Ints
    """Row k is `offsets[k]:offsets[k + 1]` of the arrays below, which have an element a rating."""
    rows: Ints
    columns: Ints
    ratings: Floats
    times: Floats
    stated: Mask

    @classmethod
    def of(cls, data: Data) -> Self:
        users, items = rated_by_id(data.users), rated_by_id(data.items)
        row_of, column_of = slots_of(users, len(data.users)), slots_of(items, len(data.items))
        table = data.by_user(users)
        offsets = table.offsets.astype(np.int64)
        rows, columns = np.arange(len(users)).repeat(np.diff(offsets)), column_of[table.numbers]
        order = np.argsort(rows * len(items) + columns)
        entries = columns[order], table.ratings[order], table.times[order], table.stated[order]
        return cls(users, items, row_of, column_of, offsets, rows, *entries)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.users), len(self.items)

    def csr(self, values: Floats | None = None) -> Any:
        """A new `scipy.sparse.csr_array` of the ratings, or of `values` in their place."""
        from scipy.sparse import csr_array

        values = self.ratings if values is None else values
        return csr_array((values, self.columns, self.offsets), self.shape, copy=True)

    def with_negatives(self, random: np.random.Generator) -> tuple[Ints, Ints, Mask]:
        """Negative sampling: the rated cells and, for each, a random cell of the same row.

        Returns rows, columns and whether each cell is rated, in CSR order with no cell twice.
        """
        width = len(self.items)
        rated = self.rows * width + self.columns
        drawn = self.rows * width + random.integers(width, size=len(rated))
        cells = np.union1d(rated, drawn)
        rows, columns = np.divmod(cells, width)
        return rows, columns, np.isin(cells, rated)


def log_counts(ratings: Floats, scale: Scale) -> Floats:
    """ln(1 + r) on a scale of counts, whose few largest would outweigh the rest; else r itself."""
    return np.log1p(np.maximum(ratings, 0.0)) if scale.counts else ratings


def exp_counts(values: Floats, scale: Scale) -> Floats:
    """The inverse of `log_counts`."""
    return np.expm1(values) if scale.counts else values


@overload
def kernel(function: F, /) -> F: ...
@overload
def kernel(*, fastmath: bool | set[str] = ..., allocates: bool = ...) -> Callable[[F], F]: ...
def kernel(
    function: Any = None, /, *, fastmath: bool | set[str] = False, allocates: bool = True
) -> Any:
    """Compile a function of arrays and numbers with numba: cached on disk, and without the GIL.

    Decorating imports numba, so keep kernels in a module that is imported on first use.
    `fastmath` is numba's option. `allocates=False` turns reference counting off, which speeds up
    the calls of a kernel that makes no array.
    """
    if function is None:
        return partial(cast(Any, kernel), fastmath=fastmath, allocates=allocates)
    from streamrec.jit.compile import compile_cached

    _register_popcount()
    options: dict[str, Any] = {"fastmath": fastmath} if fastmath else {}
    if not allocates:
        options["_nrt"] = False
    return compile_cached(function, **options)


unsigned = cast(Callable[[Any], int], np.uint64)
"""In a kernel, an unsigned index spares a hot loop numba's test for negative ones."""


def popcount(word: Any) -> int:
    """The number of set bits in a `uint64`. In a kernel it is one instruction."""
    return int(word).bit_count()


@cache
def _register_popcount() -> None:
    from numba import int64, uint64
    from numba.extending import lower_builtin, type_callable

    type_callable(popcount)(lambda context: lambda word: int64(uint64))
    lower_builtin(popcount, uint64)(lambda context, builder, types, words: builder.ctpop(words[0]))
