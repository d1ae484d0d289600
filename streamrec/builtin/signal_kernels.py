"""The kernels of the ranker's signals. Only `best_of` takes longer for a larger catalog.

They look items up in a hash table: `keys` holds item numbers or -1, and its size is a power of 2.
"""

import numpy as np

from streamrec.plugin import Floats, Ints, Mask, kernel


@kernel
def _empty_table(entries: int) -> Ints:
    size = 16
    while size < 4 * entries:
        size *= 2
    return np.full(size, -1, np.int64)


@kernel(allocates=False)
def _slot(keys: Ints, item: int) -> int:
    """Where `item` is in the table, or else where it belongs."""
    mask = len(keys) - 1
    slot = (int(item) * 40_503) & mask  # an odd factor parts runs of numbers, which pile up
    while keys[slot] != item and keys[slot] >= 0:
        slot = (slot + 1) & mask
    return slot


@kernel
def decayed_counts(own: Ints, times: Floats, weights: Floats, decay: float, items: Ints) -> Floats:
    """For each of `items`, Σ weight · decay^(steps ago) over a history; NaN if it is not there."""
    keys = _empty_table(len(own))
    sums, factor = np.zeros(len(keys)), 1.0
    for at in range(len(own) - 1, -1, -1):
        if at + 1 < len(own) and times[at] != times[at + 1]:
            factor *= decay
        slot = _slot(keys, own[at])
        keys[slot] = own[at]
        sums[slot] += weights[at] * factor
    found = np.empty(len(items))
    for k in range(len(items)):
        slot = _slot(keys, items[k])
        found[k] = sums[slot] if keys[slot] >= 0 else np.nan
    return found


@kernel
def last_met(own: Ints, times: Floats, items: Ints) -> tuple[Floats, Floats]:
    """How many steps ago, and when, each of `items` last came in a history; NaN if never."""
    keys = _empty_table(len(own))
    steps, latest, step = np.empty(len(keys)), np.empty(len(keys)), 0
    for at in range(len(own) - 1, -1, -1):
        if at + 1 < len(own) and times[at] != times[at + 1]:
            step += 1
        slot = _slot(keys, own[at])
        if keys[slot] < 0:
            keys[slot], steps[slot], latest[slot] = own[at], step, times[at]
    ago, when = np.full(len(items), np.nan), np.full(len(items), np.nan)
    for k in range(len(items)):
        slot = _slot(keys, items[k])
        if keys[slot] >= 0:
            ago[k], when[k] = steps[slot], latest[slot]
    return ago, when


@kernel
def latest_entries(own: Ints, times: Floats, ranks: Ints, limit: int) -> tuple[Ints, Floats]:
    """A history's last `limit` items, newest first, each with 1 + its age in steps.

    Entries of one time go by their items' `ranks`, so that the order of arrival plays no part.
    """
    size = min(limit, len(own))
    items, steps = np.empty(size, np.int32), np.empty(size)
    stop, found, step = len(own), 0, 1
    while found < size:
        start = stop - 1
        while start > 0 and times[start - 1] == times[start]:
            start -= 1
        first = found
        for item in own[start:stop]:  # an insertion sort, which keeps only those that fit
            at = found
            while at > first and ranks[items[at - 1]] > ranks[item]:
                if at < size:
                    items[at] = items[at - 1]
                at -= 1
            if at < size:
                items[at] = item
            found = min(found + 1, size)
        steps[first:found] = step
        stop, step = start, step + 1
    return items, steps


@kernel
def history_weights(own: Ints, steps: Floats, recency: float, counts: Floats) -> Floats:
    """The weights w of `similar-users`."""
    weights = np.empty(len(own))
    for k in range(len(own)):
        weights[k] = steps[k] ** -recency / np.sqrt(counts[own[k]] + 5)
    return weights / weights.max() if len(own) else weights


@kernel
def best_of(values: Floats, items: Ints, count: int, least: float, ranks: Ints) -> Ints:
    """The `count` items of the highest values above 0, in no set order. Ties go by `ranks`.

    `least` is the lowest of the `count` highest values, or 0 if there are no more than that.
    """
    # Equal sums may differ in their last digits, by the order of their terms.
    low, high = least * (1 - 1e-9), least * (1 + 1e-9)
    best, found = np.empty(count, np.int32), 0
    for k in range(len(values)):
        if values[k] > high:
            best[found], found = items[k], found + 1
    clear = found
    for k in range(len(values) if low > 0 else 0):
        if low <= values[k] <= high:
            at = found
            while at > clear and ranks[best[at - 1]] > ranks[items[k]]:
                if at < count:
                    best[at] = best[at - 1]
                at -= 1
            if at < count:
                best[at] = items[k]
            found = min(found + 1, count)
    return best[:found]


@kernel
def in_order(scores: Floats, items: Ints, ranks: Ints, count: int) -> Ints:
    """The places of the `count` highest scores, best first. Ties go by their items' `ranks`."""
    order, found = np.empty(count + 1, np.int64), 0
    for k in range(len(scores)):
        at, own = found, (-scores[k], ranks[items[k]])
        while at and own < (-scores[order[at - 1]], ranks[items[order[at - 1]]]):
            order[at], at = order[at - 1], at - 1
        order[at], found = k, min(found + 1, count)
    return order[:found]


@kernel
def sum_lists(
    starts: Ints, sizes: Ints, ids: Ints, values: Floats, weights: Floats, items: Ints
) -> Floats:
    """For each of `items`, Σ weight · value over the lists that hold it. See `NeighborLists`."""
    keys = _empty_table(4 * len(items))  # sparse, as most lookups are of other items
    slots, sums = np.empty(len(items), np.int64), np.zeros(len(keys))
    for k in range(len(items)):
        slots[k] = _slot(keys, items[k])
        keys[slots[k]] = items[k]
    for r in range(len(weights)):
        for at in range(starts[r], starts[r] + sizes[r]):
            sums[_slot(keys, ids[at])] += weights[r] * values[at]
    return sums[slots]


@kernel
def to_shares(values: Floats, are_shares: Mask) -> None:
    """Make each other row a share of its greatest value. NaN and what is not above 0 become 0."""
    for row in range(len(values)):
        greatest = 1.0 if are_shares[row] else 1e-9  # less is no evidence worth the name
        for value in values[row]:
            if value > greatest:
                greatest = value
        for k in range(values.shape[1]):
            values[row, k] = values[row, k] / greatest if values[row, k] > 0 else 0.0


@kernel
def are_among(items: Ints, own: Ints) -> Mask:
    keys = _empty_table(len(own))
    for item in own:
        keys[_slot(keys, item)] = item
    found = np.empty(len(items), np.bool_)
    for k in range(len(items)):
        found[k] = keys[_slot(keys, items[k])] >= 0
    return found


@kernel
def alike_in_count(counts: Floats, own: Ints, steps: Floats, items: Ints) -> Floats:
    """The formula of `popularity-match`. Without `own` items it is NaN."""
    if not len(own):
        return np.full(len(items), np.nan)
    usual = (np.log(counts[own] + 3) / steps).sum() / (1 / steps).sum()
    distances: Floats = 1.5 * (np.log(counts[items] + 3) - usual)
    return 1 / (1 + distances**2)


@kernel
def due_again(own: Ints, times: Floats, now: float, margin: float, items: Ints) -> Floats:
    """The formula of `due`, for each of `items`; NaN unless it came at two different times."""
    keys = _empty_table(len(own))
    counts, first, last = np.zeros(len(keys)), np.empty(len(keys)), np.empty(len(keys))
    for at in range(len(own)):
        slot = _slot(keys, own[at])
        if keys[slot] < 0:
            keys[slot], first[slot] = own[at], times[at]
        elif times[at] > last[slot]:
            counts[slot] += 1
        last[slot] = times[at]
    found = np.full(len(items), np.nan)
    for k in range(len(items)):
        slot = _slot(keys, items[k])
        if counts[slot]:
            usual = (last[slot] - first[slot]) / counts[slot] + margin
            since = max(now - last[slot], 0.0) + margin
            found[k] = min(usual / since, since / usual)
    return found
