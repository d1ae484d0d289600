"""The loops. This module loads numba, so it is imported on first use.

A set of baskets is a row of bits, so the baskets that hold two items are an AND away.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from numba.extending import intrinsic
from numpy.typing import NDArray

from streamrec.plugin import Floats, Ints, Mask
from streamrec_rules.baskets import Lists
from streamrec_rules.found import BODY, COUNT, HEAD, REACH, TIE_BREAK, Heads

F = TypeVar("F", bound=Callable[..., Any])
kernel: Callable[[F], F] = numba.njit(cache=True, nogil=True, error_model="numpy")
# An unsigned index spares a hot loop numba's test for negative ones.
unsigned: Callable[[Any], int] = numba.uint64

Bits = NDArray[np.uint64]
FULL = -1
SLACK = 1 - 1e-12
"""Lets 7 of 100 reach a confidence of 0.07."""


def _ones(typing: Any, word: Any) -> Any:
    return numba.int64(word), lambda context, builder, types, words: builder.ctpop(words[0])


ones: Callable[[Any], int] = intrinsic(_ones)


@kernel
def tally(baskets: Lists, chosen: Ints, zeros: Ints) -> tuple[Ints, Ints]:
    """The items in the chosen baskets, and in how many each is. `zeros` is left as it was."""
    items, size = np.empty(len(zeros) + 1, np.int32), 0
    for basket in chosen:
        for item in baskets.members[baskets.offsets[basket] : baskets.offsets[basket + 1]]:
            items[unsigned(size)] = item
            size += zeros[unsigned(item)] == 0
            zeros[unsigned(item)] += 1
    counts = np.empty(size, np.int64)
    for k in range(size):
        counts[k], zeros[items[k]] = zeros[items[k]], 0
    return items[:size], counts


@kernel
def project(baskets: Lists, chosen: Ints, items: Ints, zeros: Ints) -> Bits:
    """A column for each of these items, whose bit k says whether `chosen[k]` holds it."""
    bits = np.zeros(((len(chosen) + 63) // 64, len(items) + 1), np.uint64)
    for k in range(len(items)):
        zeros[items[k]] = k + 1
    for k, basket in enumerate(chosen):
        words, bit = bits[k // 64], unsigned(1) << unsigned(k % 64)
        for item in baskets.members[baskets.offsets[basket] : baskets.offsets[basket + 1]]:
            words[unsigned(zeros[unsigned(item)])] |= bit
    for item in items:
        zeros[item] = 0
    return bits[:, 1:]


@kernel
def search(
    parts: Bits, as_head: Ints, roots: int, heads: Heads, best_only: bool, found: Ints
) -> int:
    """Write rules into `found`, and return their number or FULL.

    Bodies are rising runs of `parts`, a row each, that begin with one of the first `roots`.
    `as_head` is each part's place among the heads, or their number. With `best_only`, row k ends
    up with head k's best rule, by confidence and then count, or stays as it was.
    """
    longest, words = found.shape[1] - BODY, parts.shape[1]
    need, sure = heads.need.copy(), heads.confidence * SLACK
    # A high lift may demand a confidence above 1.
    fewest, loosest = need.min(), min(sure.min(), 1.0)
    counts, best = np.zeros(len(need) + 1, np.int64), np.zeros(len(need))
    body, baskets = np.full(longest, -1), np.empty((longest, words), np.uint64)
    size = depth = 0
    while depth >= 0:
        part = body[depth] = body[depth] + 1
        if part >= (len(parts) if depth else roots):
            depth -= 1
            continue
        reach = 0
        for w in range(words):
            baskets[depth, w] = parts[part, w] & baskets[depth - 1, w] if depth else parts[part, w]
            reach += ones(baskets[depth, w])
        if reach < fewest:
            continue
        able = heads.with_at_least[int(np.ceil(loosest * reach))]
        _count(baskets[depth], heads.bits, counts, able)
        for k in range(depth + 1):
            counts[as_head[body[k]]] = 0
        for head in range(able if _any_passes(counts, need, sure, reach, able) else 0):
            count = counts[head]
            if count < need[head] or count < sure[head] * reach:
                continue
            if best_only:
                if count / reach == best[head] and count <= found[head, COUNT]:
                    continue
                best[head], sure[head] = count / reach, count / reach * SLACK
                if count == reach:
                    need[head] = count + 1
            elif size == len(found):
                return FULL
            row = head if best_only else size
            found[row, HEAD], found[row, COUNT], found[row, REACH] = head, count, reach
            for k in range(longest):
                found[row, BODY + k] = body[k] if k <= depth else -1
            size += 1
        if depth + 1 < longest:
            depth += 1
            body[depth] = part
    return len(need) if best_only else size


@kernel
def _count(baskets: Bits, heads: Bits, counts: Ints, size: int) -> None:
    for head in range(size):
        counts[head] = 0
    for w in range(len(baskets)):
        word = baskets[w]
        if word:
            for head in range(size):
                counts[head] += ones(word & heads[w, head])


@kernel
def _any_passes(counts: Ints, need: Ints, sure: Floats, reach: int, size: int) -> bool:
    """Without a branch, so that it takes many heads a step. Mostly none passes."""
    passing = 0
    for head in range(size):
        passing += (counts[head] >= need[head]) & (counts[head] >= sure[head] * reach)
    return passing > 0


@kernel
def fire(rules: Ints, starts: Ints, likes: Mask, baskets: int, summed: bool) -> Floats:
    """Each slot's score, or 0. The rules whose body begins with slot k begin at `starts[k]`."""
    scores = np.zeros(len(likes))
    for first in range(len(starts) - 1):
        if not likes[first]:
            continue
        for r in range(unsigned(starts[first]), unsigned(starts[first + 1])):
            holds = True
            for k in range(BODY + 1, rules.shape[1]):
                holds &= likes[rules[r, k]]
            if holds:
                head, count = unsigned(rules[r, HEAD]), rules[r, COUNT]
                support, confidence = count / baskets, count / rules[r, REACH]
                if summed:
                    scores[head] += support * confidence
                else:
                    scores[head] = max(scores[head], confidence + TIE_BREAK * support)
    return scores
