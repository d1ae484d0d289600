"""No single rating or user moves the scale or swamps a mean."""

import os
import random
from pathlib import Path

import numpy as np
import pytest

from streamrec import Recommender
from streamrec.events import Batch
from streamrec.files import read_ratings
from streamrec.synthetic import generate
from tests.engine.shards.test_recommender import Fleet

BATCH = generate(ratings=4000, users=150, items=80)
USERS, ITEMS = BATCH.users.names, BATCH.items.names


def loaded(*extra):
    recommender = Recommender()
    recommender.apply(BATCH)
    answers(recommender)  # so that what follows is patched
    for rating in extra:
        recommender.rate(*rating)
    return recommender


def answers(recommender):
    predicted = recommender.predict_many(USERS[:60], ITEMS[:60]).round(7).tolist()
    return recommender.summary().scale, predicted, recommender.recommend(USERS[0])


def outliers(recommender):
    with recommender.paused() as store:
        return store.outliers(2)


@pytest.mark.parametrize(("given", "end"), [(1.7e9, 5), (7, 5), (6, 5), (-3, 1)])
def test_an_outlier_counts_as_the_nearer_end_and_is_kept_as_given(given, end):
    recommender = loaded(("odd", ITEMS[0], given, 9))
    assert answers(recommender) == answers(loaded(("odd", ITEMS[0], end, 9)))
    assert outliers(recommender) == (1, [("odd", ITEMS[0], given)])
    assert [row.rating for row in recommender.history("odd")] == [given]
    assert recommender.dump_user("odd").ratings.tolist() == [given]
    recommender.rate("odd", ITEMS[0], end, 9)
    assert outliers(recommender) == (0, [])


def test_one_user_moves_no_scale_however_many_ratings_they_give():
    recommender = loaded(*(("odd", f"x{k}", 20 * (1 + k % 5), 9) for k in range(500)))
    assert (recommender.summary().scale, outliers(recommender)[0]) == ((1, 5), 500)


def test_a_level_joins_the_scale_once_several_users_reach_it():
    recommender = loaded(("odd", ITEMS[0], 7, 9), ("other", ITEMS[1], 7, 9))
    assert (recommender.summary().scale, outliers(recommender)) == ((1, 7), (0, []))
    recommender.forget("other")
    assert answers(recommender) == answers(loaded(("odd", ITEMS[0], 5, 9)))


def test_one_absurd_count_leaves_counts_as_they_are():
    rng, recommender = np.random.default_rng(0), Recommender()
    plays = np.ceil(rng.pareto(1.2, len(BATCH)))
    recommender.rate_many(BATCH.users.tolist(), BATCH.items.tolist(), plays)
    assert (recommender.summary().scale, outliers(recommender)[0]) == ((1, plays.max()), 0)
    recommender.rate_many(["odd", "odd"], ITEMS[:2], [1.7e9, -3])
    assert (recommender.summary().scale, outliers(recommender)[0]) == ((1, plays.max()), 2)


@pytest.mark.parametrize("seed", range(3))
def test_streams_with_outliers_equal_a_fresh_build_on_shards_too(seed):
    rng, fleet = random.Random(seed), Fleet(3)
    for k, engine in enumerate(fleet.engines):
        engine.apply(BATCH.take(np.array([fleet.partition(u) == k for u in BATCH.users.tolist()])))
    fleet.single.apply(BATCH)
    for step in range(25):
        for _ in range(rng.choice([1, 3])):
            user, item, time = (
                rng.choice(USERS[:3]),
                rng.choice(ITEMS[:2]),
                10**9 + rng.randrange(9),
            )
            if (rating := rng.choice([None, None, 1, 5, 5, 7, -3, 1e12])) is None:
                fleet.write("unrate", user, item)
            else:
                fleet.write("rate", user, item, rating, time if step < 3 else None)
        fresh = Recommender()
        for batch in fleet.single.dump():
            fresh.apply(batch)
        assert answers(fleet.single) == answers(fresh)
        assert answers(fleet.front)[:2] == answers(fresh)[:2]
        assert outliers(fleet.single) == outliers(fresh)


@pytest.mark.skipif("RATINGS_DATA" not in os.environ, reason="RATINGS_DATA is not set")
@pytest.mark.parametrize("given", [1.7e9, 7, -3])
@pytest.mark.parametrize("is_dated", [True, False])
def test_one_rating_among_movielens_100k_changes_next_to_nothing(given, is_dated):
    batch, recommender = real("ml-100k/ratings.csv"), Recommender()
    recommender.apply(batch)
    users, cells = batch.users.names, (batch.users.tolist()[::20], batch.items.tolist()[::20])

    def ask():
        lists = recommender.recommend_many(users, 10)
        return recommender.predict_many(*cells), {*zip(lists["user"], lists["item"], strict=True)}

    predicted, listed = ask()
    recommender.rate("new", "new", given, batch.times.max() if is_dated else None)
    predicted_after, listed_after = ask()
    assert np.abs(predicted_after - predicted).mean() < 0.005
    assert len(listed - listed_after) < 0.02 * len(listed)


@pytest.mark.skipif("RATINGS_DATA" not in os.environ, reason="RATINGS_DATA is not set")
@pytest.mark.parametrize(
    ("file", "scale"),
    [("movietweetings/ratings.dat", (0, 10)), ("ml-latest-small/ratings.csv", (0.5, 5))],
)
def test_real_scales_keep_their_rare_ends(file, scale):
    recommender = Recommender()
    recommender.apply(real(file))
    assert (recommender.summary().scale, outliers(recommender)) == (scale, (0, []))


def real(file):
    with read_ratings(Path(os.environ["RATINGS_DATA"], file)) as source:
        return Batch.join(list(source.batches()))
