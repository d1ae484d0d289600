"""Horting's kernels: find a user's predictors, and search the graph. Ratings are whole steps.

This module loads numba, so it is imported on first use.
"""

import numpy as np

from streamrec.plugin import Floats, Ints, kernel, unsigned
from streamrec_graphs.csr import CodedRows, Codes
from streamrec_graphs.horting_types import EDGE, FADING, Criteria, Edges, Reached

SLACK = 1e-9
SAME_ERROR = 1e-6
START = -1


@kernel
def predictors(
    raters: CodedRows, user: int, items: Ints, codes: Codes, criteria: Criteria, zeros: Ints
) -> Edges:
    """Those who predict someone with these ratings. `zeros`, one a user, is left as it was."""
    touched, size = np.empty(len(zeros) + 1, np.int32), 0
    for item in items:
        for other in raters.others[raters.offsets[item] : raters.offsets[item + 1]]:
            touched[unsigned(size)] = other
            size += zeros[unsigned(other)] == 0
            zeros[unsigned(other)] += 1

    # The horted users get a row each. All others share row 0, which is never read.
    enough = max(criteria.min_overlap, min(criteria.common, criteria.share * len(items) - SLACK))
    edges, overlaps, rows = np.empty(size + 1, EDGE), np.empty(size + 1, np.int32), 1
    for other in touched[:size]:
        edges[rows]["user"], overlaps[rows] = other, zeros[other]
        is_horted = (zeros[other] >= enough) & (other != user)
        zeros[other] = rows * is_horted
        rows += is_horted
    # For each sign, how many common items would be matched exactly by each shift.
    exact = np.zeros((rows, 2, 2 * criteria.steps + 1), np.int32)
    for k, item in enumerate(items):
        for at in range(unsigned(raters.offsets[item]), unsigned(raters.offsets[item + 1])):
            row, theirs = unsigned(zeros[unsigned(raters.others[at])]), raters.codes[at]
            exact[row, 0, unsigned(criteria.steps + codes[k] - theirs)] += 1
            exact[row, 1, unsigned(codes[k] + theirs)] += 1

    kept = 0
    for row in range(1, rows):
        other, overlap = edges[row]["user"], overlaps[row]
        zeros[other] = 0
        cost, shift = _median(exact, row, 0, overlap)
        mirrored_cost, mirrored_shift = _median(exact, row, 1, overlap)
        if min(cost, mirrored_cost) <= criteria.tolerance * overlap + SLACK:
            edge, is_plain = edges[kept], cost <= mirrored_cost
            edge["user"], edge["error"] = other, min(cost, mirrored_cost) / overlap
            edge["sign"] = 1 if is_plain else -1
            edge["shift"] = shift - criteria.steps if is_plain else mirrored_shift
            kept += 1
    return edges[:kept].copy()


@kernel
def _median(exact: Ints, row: int, side: int, total: int) -> tuple[int, int]:
    """The least summed distance to one bin, and that bin: of several, the nearest to the middle."""
    bins, below, cost, lowest, highest = exact.shape[2], 0, 0, 0, 0
    for at in range(bins - 1):
        below += exact[row, side, at]
        cost += min(below, total - below)
        lowest += 2 * below < total
        highest += 2 * below <= total
    return cost, min(max(bins // 2, lowest), highest)


@kernel
def walk(
    raters: CodedRows,
    offsets: Ints,
    edges: Edges,
    user: int,
    first: Edges,
    items: Ints,
    deepest: int,
    bounds: tuple[int, int],
) -> tuple[Floats, Floats, Reached]:
    """Breadth first. An item gets a weighted sum and count, from the first depth that rated it."""
    users = len(offsets) - 1
    reached = Reached(
        np.zeros(users, np.int32),
        np.zeros(users, np.int32),
        np.zeros(users, np.int32),
        np.zeros(users, np.int32),
        np.zeros(users),
    )
    depths, signs, shifts = reached.depth, reached.sign, reached.shift
    to_beat = np.full(users, np.inf)
    if user >= 0:
        to_beat[user] = -np.inf
    sums, counts, missing = np.full(len(items), np.nan), np.zeros(len(items)), 0
    for item in items:
        missing += raters.offsets[item] < raters.offsets[item + 1]
    for depth in range(1, deepest + 1):
        if depth == 1:
            moved = _step(reached, to_beat, START, first, depth)
        else:
            moved = False
            for via in range(users):
                if depths[via] == depth - 1:
                    onward = edges[offsets[via] : offsets[via + 1]]
                    moved |= _step(reached, to_beat, via, onward, depth)
        if not moved:
            break
        for other in range(users):
            if depths[other] == depth:
                to_beat[other] = -np.inf
        for k, item in enumerate(items):
            if counts[k]:
                continue
            total = count = 0
            for at in range(unsigned(raters.offsets[item]), unsigned(raters.offsets[item + 1])):
                rater = unsigned(raters.others[at])
                # A user who is not reached yet has no sign or shift, and so adds nothing.
                predicted = signs[rater] * raters.codes[at] + shifts[rater]
                total += min(max(predicted, bounds[0]), bounds[1])
                count += signs[rater] != 0
            if count:
                weight = FADING ** (depth - 1)
                sums[k], counts[k], missing = total * weight, count * weight, missing - 1
        if not missing:
            break
    return sums, counts, reached


@kernel
def _step(reached: Reached, to_beat: Floats, via: int, edges: Edges, depth: int) -> bool:
    """Go on from `via`, along each edge that brings a summed error below its user's `to_beat`."""
    sign, shift, error, moved = 1, 0, 0.0, False
    if via != START:
        sign, shift, error = reached.sign[via], reached.shift[via], reached.error[via]
    for k in range(len(edges)):
        user, summed = unsigned(edges[k]["user"]), error + edges[k]["error"]
        if summed < to_beat[user]:
            to_beat[user], moved = summed - SAME_ERROR, True
            reached.depth[user], reached.via[user], reached.error[user] = depth, via, summed
            reached.sign[user] = sign * edges[k]["sign"]
            reached.shift[user] = sign * edges[k]["shift"] + shift
    return moved
