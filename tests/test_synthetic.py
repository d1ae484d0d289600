from uuid import UUID

import numpy as np
import pytest

from streamrec.errors import SettingsError
from streamrec.synthetic import generate


def rows(batch):
    columns = batch.users.tolist(), batch.items.tolist(), batch.ratings, batch.times
    return list(zip(*columns, strict=True))


@pytest.mark.parametrize(
    ("ratings", "users", "items"),
    [(300_000, 3_000, 2_000), (5_000, 100, 4_000), (50, 10, 10), (7, 7, 3)],
)
def test_sizes_are_exact_and_pairs_unique(ratings, users, items):
    batch = generate(ratings, users, items)
    user, item = batch.users.tolist(), batch.items.tolist()
    assert len(batch) == len(set(zip(user, item, strict=True))) == ratings
    assert (len(set(user)), len(set(item))) == (users, items)
    assert set(batch.ratings) <= {1, 2, 3, 4, 5}
    assert np.all(np.diff(batch.times) >= 0)
    assert batch.dated.all()


def test_the_seed_decides_everything():
    first, again, other = (rows(generate(2_000, 100, 200, seed=seed)) for seed in (1, 1, 2))
    assert first == again != other


def test_fans_pick_and_like_the_taste_in_their_name():
    batch = generate(20_000, 400, 600)
    own = np.array([item.lower().startswith(user.split("-")[0]) for user, item, *_ in rows(batch)])
    assert own.mean() > 0.35
    assert batch.ratings[own].mean() > batch.ratings[~own].mean() + 0.8


def test_popularity_and_activity_are_skewed():
    batch = generate(200_000, 2_000, 3_700)
    for ids in batch.users, batch.items:
        counts = np.sort(np.bincount(ids.codes))
        assert counts[-len(counts) // 10 :].sum() > 0.35 * len(batch)


def test_uuid_ids():
    batch = generate(500, 50, 100, uuids=True)
    assert {UUID(name).version for name in [*batch.users.names, *batch.items.names]} == {4}


@pytest.mark.parametrize("sizes", [(10, 20, 5), (60, 10, 10), (0, 0, 0)])
def test_impossible_sizes_are_refused(sizes):
    with pytest.raises(SettingsError, match="cannot spread"):
        generate(*sizes)
