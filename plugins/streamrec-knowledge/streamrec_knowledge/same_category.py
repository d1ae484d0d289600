"""The `category` selector, which chooses neighbours within the category of the item to score."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from streamrec.plugin import Candidates, Catalog, Mask, Record, Selector, with_ancestors
from streamrec_knowledge.agreement import agreement
from streamrec_knowledge.catalog_cache import CatalogCache

BITS = 64


class SameCategory(Selector):
    """The items of the same category, or the users who agree best within the target's category.

    Items without any category count as one kind.
    """

    name = "category"
    per_target = True

    depth: int | None = Field(
        default=None, ge=1, description="How many levels of a path to compare; else all."
    )
    k: int = Field(default=30, ge=1, le=2**31, description="By user, how many to keep for an item.")

    def select(self, candidates: Candidates) -> Mask:
        data, left, right = candidates.data, candidates.left.number, candidates.right.number
        matrix, bits = CategoryMatrices.of(data.item_catalog).at(
            self.depth, data.item_catalog, len(data.items)
        )
        if candidates.by == "user":
            if (targets := candidates.target_items) is None:
                return np.ones(len(candidates), np.bool_)  # `similar` has no item to go by
            return candidates.top(agreement(data, matrix, left, right, targets), self.k)
        shared: Mask = (bits[left] & bits[right]) != 0
        if matrix.shape[1] > BITS and shared.any():
            shared[shared] = matrix[left[shared]].multiply(matrix[right[shared]]).sum(axis=1) > 0
        return shared


class CategoryMatrix(NamedTuple):
    matrix: Any
    """Sparse, of items by categories. The first column is for those without any."""
    bits: NDArray[np.uint64]
    """Each row folded into one word, which rules out most pairs at once."""


class CategoryMatrices(CatalogCache):
    def __init__(self) -> None:
        self._by_depth: dict[int | None, CategoryMatrix] = {}

    def change(self, number: int, record: Record | None) -> None:
        self._by_depth = {}

    def at(self, depth: int | None, catalog: Catalog, items: int) -> CategoryMatrix:
        cached = self._by_depth.get(depth)
        if cached is None or len(cached.bits) != items:
            cached = self._by_depth[depth] = _category_matrix(depth, catalog, items)
        return cached


def _category_matrix(depth: int | None, catalog: Catalog, items: int) -> CategoryMatrix:
    from scipy.sparse import csr_array

    names, offsets, codes = catalog.categories
    column_of = {"": 0}
    paths = (with_ancestors(name)[:depth][-1] for name in names)
    merged = np.array([column_of.setdefault(path, len(column_of)) for path in paths], np.intp)
    sizes = np.diff(offsets)
    without = np.flatnonzero(sizes == 0)
    rows = np.append(np.arange(items).repeat(sizes), without)
    columns = np.append(merged[codes], np.zeros_like(without))
    bits = np.zeros(items, np.uint64)
    np.bitwise_or.at(bits, rows, np.uint64(1) << (columns % BITS).astype(np.uint64))
    matrix = csr_array((np.ones(len(rows)), (rows, columns)), shape=(items, len(column_of)))
    return CategoryMatrix(matrix, bits)
