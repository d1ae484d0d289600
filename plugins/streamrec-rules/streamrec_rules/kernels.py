"""Kernels that mine and fire rules. This module loads numba, so it is imported on first use.

A set of baskets is a bitset, so the baskets that hold two items are the AND of two bitsets.
"""

import numpy as np
from numpy.typing import NDArray

from streamrec.plugin import Floats, Ints, Mask, kernel, popcount, unsigned
from streamrec_rules.baskets import Lists
from streamrec_rules.rule_arrays import BODY, BODY_COUNT, COUNT, HEAD, TIE_BREAK, Heads

Bits = NDArray[np.uint64]
Span = tuple[int, int, int, int]
"""The start and stop of the range for a body's first part, and then for its second."""
FULL = -1
SLACK = 1 - 1e-12
"""Lets 7 of 100 reach a confidence of 0.07."""


@kernel
def count_items(baskets: Lists, chosen: Ints, zeros: Ints) -> tuple[Ints, Ints]:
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
    parts: Bits, as_head: Ints, span: Span, heads: Heads, best_only: bool, found: Ints
) -> int:
    """Write rules into `found`, and return their number or FULL.

    Bodies are rising runs of `parts`, a row each, whose first two lie within `span`.
    `as_head` is each part's place among the heads, or their number. With `best_only`, row k ends
    up with head k's best rule, by confidence and then count, unless it holds a better one.
    """
    longest, words = found.shape[1] - BODY, parts.shape[1]
    min_counts, min_confidence = heads.min_counts.copy(), heads.confidence * SLACK
    # A high lift may demand a confidence above 1.
    fewest, lowest_confidence = min_counts.min(), min(min_confidence.min(), 1.0)
    counts, best = np.zeros(len(min_counts) + 1, np.int64), np.zeros(len(min_counts))
    body, baskets = np.full(longest, -1), np.empty((longest, words), np.uint64)
    for head in range(len(min_counts) if best_only else 0):
        if found[head, COUNT]:
            best[head] = found[head, COUNT] / found[head, BODY_COUNT]
            min_confidence[head] = best[head] * SLACK
            if found[head, COUNT] == found[head, BODY_COUNT]:
                min_counts[head] = found[head, COUNT] + 1
    size, depth, body[0] = 0, 0, span[0] - 1
    while depth >= 0:
        part = body[depth] = body[depth] + 1
        if part >= (span[1] if depth == 0 else span[3] if depth == 1 else len(parts)):
            depth -= 1
            continue
        body_count = 0
        for w in range(words):
            baskets[depth, w] = parts[part, w] & baskets[depth - 1, w] if depth else parts[part, w]
            body_count += popcount(baskets[depth, w])
        if body_count < fewest:
            continue
        possible = heads.with_at_least[int(np.ceil(lowest_confidence * body_count))]
        _count(baskets[depth], heads.bits, counts, possible)
        for k in range(depth + 1):
            counts[as_head[body[k]]] = 0
        for head in range(
            possible if _any_passes(counts, min_counts, min_confidence, body_count, possible) else 0
        ):
            count = counts[head]
            if count < min_counts[head] or count < min_confidence[head] * body_count:
                continue
            if best_only:
                if count / body_count == best[head] and count <= found[head, COUNT]:
                    continue
                best[head], min_confidence[head] = count / body_count, count / body_count * SLACK
                if count == body_count:
                    min_counts[head] = count + 1
            elif size == len(found):
                return FULL
            row = head if best_only else size
            found[row, HEAD], found[row, COUNT], found[row, BODY_COUNT] = head, count, body_count
            for k in range(longest):
                found[row, BODY + k] = body[k] if k <= depth else -1
            size += 1
        if depth + 1 < longest:
            depth += 1
            body[depth] = max(part, span[2] - 1) if depth == 1 else part
    return len(min_counts) if best_only else size


@kernel
def _count(baskets: Bits, heads: Bits, counts: Ints, size: int) -> None:
    for head in range(size):
        counts[head] = 0
    for w in range(len(baskets)):
        word = baskets[w]
        if word:
            for head in range(size):
                counts[head] += popcount(word & heads[w, head])


@kernel
def _any_passes(
    counts: Ints, min_counts: Ints, min_confidence: Floats, body_count: int, size: int
) -> bool:
    """Without a branch, so that it takes many heads a step. Mostly none passes."""
    passing = 0
    for head in range(size):
        passing += (counts[head] >= min_counts[head]) & (
            counts[head] >= min_confidence[head] * body_count
        )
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
                support, confidence = count / baskets, count / rules[r, BODY_COUNT]
                if summed:
                    scores[head] += support * confidence
                else:
                    scores[head] = max(scores[head], confidence + TIE_BREAK * support)
    return scores
