"""How well two users agree on the items that share a category with a target item."""

from typing import Any

import numpy as np

from streamrec.plugin import Data, Floats, Ints, check_deadline, denoised, ratio, slots_of

SETS_AT_ONCE = 32


def agreement(data: Data, categories: Any, users: Ints, others: Ints, targets: Ints) -> Floats:
    """Σxy / √Σy² for each pair, over those of the items that both rated; NaN unless it is above 0.

    x and y are the places on the scale, less ½, of the user's and the other's rating. For one user
    and target this ranks the others as a cosine would. `categories` is sparse, of items by those.
    """
    values, order = np.empty(len(users)), np.argsort(users, kind="stable")
    distinct, starts = np.unique(users[order], return_index=True)
    for user, pairs in zip(distinct.tolist(), np.split(order, starts[1:]), strict=True):
        values[pairs] = _with_user(data, categories, user, others[pairs], targets[pairs])
    # Rounded, so that equal agreements tie however their sums came about.
    return np.where(values > 0, values.round(9), np.nan)


def _with_user(data: Data, categories: Any, user: int, others: Ints, targets: Ints) -> Floats:
    from scipy.sparse import csr_array

    own = data.by_user(np.array([user]))
    table, (people, person) = data.by_item(own.numbers), np.unique(others, return_inverse=True)
    rows = slots_of(people, len(data.users))[table.numbers]
    kept, columns = rows >= 0, np.arange(len(own.numbers)).repeat(np.diff(table.offsets))
    x = data.scale.place(own.ratings, own.stated) - 0.5
    y = data.scale.place(table.ratings[kept], table.stated[kept]) - 0.5
    theirs = csr_array((y, (rows[kept], columns[kept])), (len(people), len(x)))
    squares = theirs.power(2)

    # Many targets share a category with the same set of the user's items.
    items, item = np.unique(targets, return_inverse=True)
    is_related = (categories[items] @ categories[own.numbers].T).astype(np.bool_).toarray()
    packed = np.packbits(is_related, axis=1)
    keys = np.ascontiguousarray(packed).view(f"V{packed.shape[1]}").ravel()
    _, firsts, set_of = np.unique(keys, return_index=True, return_inverse=True)
    values, set_of = np.empty(len(others)), set_of[item]
    for start in range(0, len(firsts), SETS_AT_ONCE):
        check_deadline()
        sets = is_related[firsts[start : start + SETS_AT_ONCE]].T.astype(np.float64)
        pairs = np.flatnonzero((set_of >= start) & (set_of < start + SETS_AT_ONCE))
        cells = person[pairs], set_of[pairs] - start
        norms = np.sqrt((squares @ sets)[cells])
        values[pairs] = ratio(denoised((theirs @ (sets * x[:, None]))[cells], norms), norms)
    return values
