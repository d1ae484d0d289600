"""Metrics of top-n lists beyond accuracy. n_i counts an item's raters, and N all users."""

import numpy as np

from streamrec.plugin import Floats, Metric, TopLists, ratio

TERMS_AT_ONCE = 1 << 22


class Novelty(Metric):
    """How little known a list's items are, in bits.

    The mean of −log2((n_i + 1) / (N + 1)), which is also called self-information.
    """

    name = "novelty"

    def measure(self, lists: TopLists) -> Floats:
        users = np.count_nonzero(lists.data.users.count)
        bits = np.log2((users + 1) / (lists.data.items.count + 1))
        return ratio((bits[lists.items] * lists.filled).sum(axis=1), lists.filled.sum(axis=1))


class IntraListDiversity(Metric):
    """How unlike each other a list's items are, from 0 to 1.

    1 less the mean, over the list's pairs, of co-raters / √(n_i · n_j). It needs two items.
    """

    name = "intra-list-diversity"

    def measure(self, lists: TopLists) -> Floats:
        from scipy.sparse import csr_array

        items, places = np.unique(lists.items[lists.filled], return_inverse=True)
        table, sizes = lists.data.by_item(items), lists.filled.sum(axis=1)
        raters = np.diff(table.offsets)
        unit_vectors = csr_array(
            (raters.repeat(raters) ** -0.5, table.numbers, table.offsets),
            (len(items), len(lists.data.users)),
        )
        members = csr_array(
            (np.ones(len(places)), places, np.append(0, sizes.cumsum())), (len(lists), len(items))
        )
        # The squared length of a sum of unit vectors is their number, plus all their cosines.
        cosines = -(members @ (raters > 0).astype(np.float64))
        step = max(1, TERMS_AT_ONCE // max(1, int((members @ raters).max(initial=0))))
        for start in range(0, len(lists), step):
            summed = members[start : start + step] @ unit_vectors
            summed.data **= 2
            cosines[start : start + step] += summed.sum(axis=1)
        return np.clip(1 - ratio(cosines, sizes * (sizes - 1.0)), 0, 1)
