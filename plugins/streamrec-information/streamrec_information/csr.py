"""A CSR matrix that kernels can take, and the top k of each of its rows."""

from typing import NamedTuple

import numpy as np

from streamrec.plugin import Floats, Ints, Table


class Csr(NamedTuple):
    """Row k is `offsets[k]:offsets[k + 1]` of the other arrays."""

    offsets: Ints
    numbers: Ints
    values: Floats


def offsets_of(sizes: Ints) -> Ints:
    return np.concatenate(([0], sizes.cumsum()))


def rows_of(table: Table | Csr) -> Ints:
    return np.arange(len(table.offsets) - 1).repeat(np.diff(table.offsets))


def top_of_rows(table: Csr, strengths: Floats, ranks: Ints, quotas: Ints) -> Csr:
    """Each row cut to its quota, ties going to the lower id."""
    sizes = np.diff(table.offsets)
    if (sizes <= quotas).all():
        return table
    rows = rows_of(table)
    order = np.lexsort((ranks[table.numbers], -strengths, rows))
    kept = order[np.arange(len(rows)) - table.offsets[rows] < quotas[rows]]
    return Csr(offsets_of(np.minimum(sizes, quotas)), table.numbers[kept], table.values[kept])
