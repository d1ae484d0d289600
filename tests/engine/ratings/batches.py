"""Random batches of events, and a check of the stored matrix against the reference ledger."""

import numpy as np

from streamrec.events import Batch, Ids, Kind

USERS, ITEMS, MOMENTS = 12, 260, 150


def random_batch(rng, size, top=5):
    """Late events, edits and deletions all over the lists, many on equal times."""
    kinds = rng.choice([Kind.RATE, Kind.UNRATE, Kind.FORGET], size, p=[0.85, 0.1495, 0.0005])
    return Batch(
        kinds.astype(np.uint8),
        Ids.parse(rng.integers(USERS, size=size), "user"),
        Ids.parse(rng.integers(ITEMS, size=size), "item"),
        rng.integers(1, top + 1, size).astype(float),
        rng.integers(MOMENTS, size=size).astype(float),
        rng.random(size) < 0.8,
    )


def note(ledger, batch):
    for row in range(len(batch)):
        kind, *rest = batch.event(row)[:6]
        ledger.apply(kind.name.lower(), *rest)


def stored(lists, others):
    arrays, found = lists.pool, {}
    for owner, name in enumerate(lists.vocabulary.names):
        for at in range(lists.span(owner).start, lists.span(owner).stop):
            found[name, others.vocabulary.names[arrays.ids[at]]] = (
                arrays.values[at],
                arrays.times[at],
            )
    assert len(found) == lists.counts.sum()
    return found


def check_lists(ratings, ledger):
    users, items = ratings.users, ratings.items
    assert stored(users, items) == ledger.ratings
    assert {key[::-1]: held for key, held in stored(items, users).items()} == ledger.ratings
    for span in map(users.span, range(len(users))):
        times = users.pool.times[span]
        assert (np.diff(times) >= 0).all()
        assert users.pool.steps[span].tolist() == np.unique(times, return_inverse=True)[1].tolist()
