"""Heavy raters as dense rows of bytes, for a scan of many rows.

A few raters make most of the terms. Adding such a rater's whole row with vector arithmetic is
several times faster than scattering their ratings one by one.
"""

from collections.abc import Callable
from threading import Lock

import numpy as np

from streamrec.engine.arrays import Array, as_numbers, kernel
from streamrec.engine.profiles import Profiles
from streamrec.plugin import Feature, Floats, Ints

HEAVY_SHARE = 1 / 32
"""From this share of all items on, a dense row is the faster."""
MAX_BYTES = 1 << 25
MAX_LEVELS = 16
ROWS_IN_16_BITS = 256
UNIT = 0.25
"""A feature fits in bytes if its values are 0 to 255 of these, as stars and half stars are."""


class Panels:
    """One panel for each feature that fits, made on first use, with a blank last row."""

    def __init__(
        self, width: int, raters: Profiles, column: Callable[[Feature, Ints], Floats]
    ) -> None:
        self._width, self._raters, self._column = width, raters, column
        heavy = np.flatnonzero(raters.counts >= HEAVY_SHARE * width)
        self._heavy = as_numbers(heavy[np.argsort(-raters.counts[heavy])[: MAX_BYTES // width]])
        self.place_of = np.full(len(raters), -1, np.int32)
        """Each rater's row in the panels, or -1."""
        self.place_of[self._heavy] = np.arange(len(self._heavy))
        self._panels: dict[Feature, Array | None] = {}
        self._making = Lock()

    def sums(self, right: Feature, entries: Ints, places: Ints, left: Floats) -> Floats | None:
        """For each row and item, Σ left · right over its heavy raters, if the features suit."""
        levels = np.unique(left)
        panel = self._panel(right) if len(levels) <= MAX_LEVELS else None
        return None if panel is None else _sum(panel, entries, places, left, levels)

    def _panel(self, feature: Feature) -> Array | None:
        with self._making:
            if feature not in self._panels:
                pool, panel = (
                    self._raters.pool,
                    np.zeros((len(self._heavy) + 1, self._width), np.uint8),
                )
                lists = pool.start[self._heavy], pool.length[self._heavy]
                fits = _spread(panel, *lists, pool.ids, self._column(feature, self._heavy))
                self._panels[feature] = panel if fits else None
            return self._panels[feature]


@kernel
def _spread(panel: Array, starts: Ints, lengths: Ints, ids: Ints, values: Floats) -> bool:
    """Write the lists into the panel, unless a value does not fit. No `values` means ones."""
    for place in range(len(starts)):
        for at in range(starts[place], starts[place] + lengths[place]):
            units = (values[at] if len(values) else 1.0) / UNIT
            if not 0 <= units <= 255 or units != int(units):
                return False
            panel[place, ids[at]] = int(units)
    return True


@kernel
def _add_four(some: Array, a: Array, b: Array, c: Array, d: Array) -> None:
    for j in range(len(some)):
        some[j] += a[j] + b[j] + c[j] + d[j]


@kernel
def _sum(panel: Array, entries: Ints, places: Ints, left: Floats, levels: Floats) -> Floats:
    """Raters with equal `left` are added as small integers, and multiplied once."""
    width, blank = panel.shape[1], len(panel) - 1
    sums, some = np.zeros((len(entries) - 1, width)), np.zeros(width, np.uint16)
    rows = np.empty(len(places) + 4, np.int64)
    for r in range(len(sums)):
        for level in levels:
            found = 0
            for e in range(entries[r], entries[r + 1]):
                rows[found] = places[e]
                found += (places[e] >= 0) & (left[e] == level)
            rows[found : found + 4] = blank
            for begin in range(0, found, ROWS_IN_16_BITS):
                for k in range(begin, min(begin + ROWS_IN_16_BITS, found), 4):
                    a, b, c, d = rows[k], rows[k + 1], rows[k + 2], rows[k + 3]
                    _add_four(some, panel[a], panel[b], panel[c], panel[d])
                row, weight = sums[r], level * UNIT
                for j in range(width):
                    row[j] += weight * some[j]
                some[:] = 0
    return sums
