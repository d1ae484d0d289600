"""Rerankers."""

from collections.abc import Iterator

import numpy as np
from pydantic import Field

from streamrec.plugin import Ints, Ranking, Reranker


class Diversity(Reranker):
    """Maximal marginal relevance (MMR): lowers items that are like those above them.

    It takes the best item again and again, each losing strength · |score| · its greatest likeness
    to one already taken. Likeness runs from 0 to 1, and is the greater of `Ranking.similarity`,
    either way round, and the Jaccard index of the categories. Past the first window it is 1, which
    keeps the whole list sorted.
    """

    name = "diversity"
    reason = "lowered for being like an item above it"

    strength: float = Field(
        default=0.5, ge=0, le=1, description="The share of its score that a duplicate loses."
    )

    def rerank(self, ranking: Ranking) -> Iterator[tuple[int, float]]:
        from streamrec.builtin.mmr import take_best  # which imports numba

        scores = ranking.scores
        losses = self.strength * np.abs(scores)
        if len(ranking.above):
            yield from enumerate((scores - losses).tolist())
            return
        offsets, codes = _categories(ranking)
        likeness = np.zeros(len(ranking))
        for _ in range(len(ranking)):
            yield take_best(scores, losses, ranking.similarity, offsets, codes, likeness)


def _categories(ranking: Ranking) -> tuple[Ints, Ints]:
    """The items' categories as CSR rows. From the records, as the catalog may be large."""
    records, code_of = ranking.data.item_catalog.records, dict[str, int]()
    named = [each.categories if each else () for each in map(records.get, ranking.items.tolist())]
    codes = [code_of.setdefault(name, len(code_of)) for names in named for name in names]
    offsets = np.zeros(len(named) + 1, np.int64)
    np.fromiter(map(len, named), np.int64, len(named)).cumsum(out=offsets[1:])
    return offsets, np.array(codes, np.int64)
