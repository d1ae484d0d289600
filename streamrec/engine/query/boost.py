"""The option `boost` around a reranker that replaces the scores, such as a learned ranker.

Elsewhere a boost is part of the sources' scores. Such a reranker would undo that. So here the boost
first chooses its candidates, and then multiplies the scores that it gives.
"""

import numpy as np

from streamrec.engine.query.program import Conditions, boosted, boosts_of
from streamrec.engine.query.rerank import Top
from streamrec.engine.query.sources import Adjusted, Ranked
from streamrec.jit.arrays import as_numbers


def with_reasons(ranked: Ranked, conditions: Conditions) -> Ranked:
    """A boosted list, with the step that explains the boost."""
    factors = boosts_of(conditions, as_numbers(ranked.items)).tolist()
    step = {
        item: Adjusted("boost", f"boosted by a factor of {factor:.6g}", score)
        for item, score, factor in zip(
            ranked.items.tolist(), ranked.scores.tolist(), factors, strict=True
        )
        if factor != 1
    }
    return ranked._replace(rescored=(*ranked.rescored, step))


def unboosted(candidates: Top, conditions: Conditions) -> Top:
    """The same items in the same order, with the scores that they had before the boost."""

    def top(n: int) -> Ranked:
        ranked = candidates(n)
        factors = boosts_of(conditions, as_numbers(ranked.items))
        return ranked._replace(scores=boosted(ranked.scores, 1 / factors))

    return top


def boosted_by_window(candidates: Top, conditions: Conditions, window: int) -> Top:
    """Windows are cut at fixed places and sorted by themselves, so pages agree."""

    def top(n: int) -> Ranked:
        ranked = candidates(-(-n // window) * window)
        scores = boosted(ranked.scores, boosts_of(conditions, as_numbers(ranked.items)))
        order = np.lexsort((-scores, np.arange(len(scores)) // window))[:n]
        sources = [ranked.sources[at] for at in order.tolist()]
        ranked = ranked._replace(items=ranked.items[order], scores=scores[order], sources=sources)
        return with_reasons(ranked, conditions)

    return top
