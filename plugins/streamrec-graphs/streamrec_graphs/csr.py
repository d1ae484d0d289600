"""What both models need: ratings as small integer codes in CSR, and the memory check."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec.plugin import Data, Ints, Model, Table, require_memory

Codes = NDArray[np.int8]
BYTES_PER_RATING = 64


class CodedRows(NamedTuple):
    """Row k is `offsets[k]:offsets[k + 1]` of the other arrays."""

    offsets: Ints
    others: Ints
    codes: Codes

    @classmethod
    def of(cls, table: Table, slots: Ints, codes: Codes) -> "CodedRows":
        """The table with its numbers as slots, less those that have none."""
        others = slots[table.numbers]
        kept = np.flatnonzero(others >= 0)
        return cls(kept.searchsorted(table.offsets), others[kept], codes[kept])


def check_memory(data: Data, model: Model, size: int, remedy: str) -> None:
    """Refuse a fit that needs `size` bytes besides the ratings, if that is too much."""
    require_memory(data, model, BYTES_PER_RATING * data.size, size, remedy)
