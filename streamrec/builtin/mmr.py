"""The kernel of the reranker `diversity`: one greedy step of maximal marginal relevance."""

import numpy as np

from streamrec.plugin import Floats, Ints, kernel


@kernel
def take_best(
    scores: Floats, losses: Floats, similarity: Floats, offsets: Ints, codes: Ints, likeness: Floats
) -> tuple[int, float]:
    """The index and lowered score of the best item that is left. A tie goes to the earlier one.

    Item k is in the categories `codes[offsets[k]:offsets[k + 1]]`. `likeness[k]` is its greatest
    likeness to an item taken so far, or NaN once it is taken itself; this brings it up to date.
    """
    best, highest = 0, -np.inf
    for k in range(len(scores)):
        lowered = scores[k] - losses[k] * likeness[k]
        if lowered > highest:
            best, highest = k, lowered
    likeness[best] = np.nan

    in_best = np.zeros(len(codes), np.bool_)
    for at in range(offsets[best], offsets[best + 1]):
        in_best[codes[at]] = True
    for k in range(len(scores)):
        shared = 0
        for at in range(offsets[k], offsets[k + 1]):
            shared += in_best[codes[at]]
        either = offsets[k + 1] - offsets[k] + offsets[best + 1] - offsets[best] - shared
        alike = max(similarity[k, best], similarity[best, k], shared / max(either, 1))
        if alike > likeness[k]:
            likeness[k] = alike
    return best, highest
