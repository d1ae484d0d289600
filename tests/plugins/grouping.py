"""What the tests of the cluster and mixture models share."""

import os
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from streamrec import Recommender
from streamrec.evaluation import Dataset, Holdout, evaluate
from streamrec.synthetic import generate

NOISE = np.random.default_rng(1).random(80 * 40)
SCALES = {
    "0 to 10": lambda likes, users: 10.0 * likes,
    "negative": lambda likes, users: 5.0 * likes - 9,
    "continuous": lambda likes, users: 0.6 * likes + NOISE / 3,
    "counts": lambda likes, users: np.floor(25 ** (2 * likes + 2 * NOISE**2)),
    "likes": None,
}


class Checkerboard:
    """80 users like the 20 of 40 items that have their parity. A random half is held out."""

    def __init__(self, rating=lambda likes, users: 1 + 4 * likes, **settings):
        users, items = np.indices((80, 40)).reshape(2, -1)
        likes = users % 2 == items % 2
        known = np.random.default_rng(0).random(len(users)) < 0.5
        self.engine = Recommender(**settings)
        if rating is None:
            self.engine.rate_many(users[known & likes], items[known & likes], None)
        else:
            ratings = rating(likes, users)
            self.engine.rate_many(users[known], items[known], ratings[known])
            self.held_out = users[~known], items[~known], ratings[~known]

    def error(self, model):
        *cells, ratings = self.held_out
        return np.abs(self.engine.predict_many(*cells, model=model) - ratings).mean()


def names(cell):
    return cell.split(", ")


def check_scale(model, scale):
    """Each user's best items are the model's own choice, and of that user's parity."""
    found = Checkerboard(SCALES[scale]).engine.recommend_many(list(range(80)), 3, model=model)
    assert set(found["source"]) == {"model"}
    assert np.mean(found["user"].astype(int) % 2 == found["item"].astype(int) % 2) > 0.95


def check_repeatable(model):
    batch = generate(ratings=1500, users=60, items=50)
    cells = np.array([batch.users.tolist(), batch.items.tolist()])
    _, rows = np.unique(cells, axis=1, return_index=True)

    def answers(rows, seed):
        engine = Recommender()
        engine.rate_many(*cells[:, rows].tolist(), batch.ratings[rows])
        return engine.predict_many(*cells[:, :200].tolist(), model=f"{model},seed={seed}")

    first = answers(rows, 1)
    assert answers(np.random.default_rng(0).permutation(rows), 1) == pytest.approx(first)
    assert answers(rows, 2) != pytest.approx(first)


def check_movielens(model):
    rows = {"model": {"model": model}}
    metrics = evaluate(_movielens(), rows, protocol=Holdout(), metrics="rating")["model"].metrics
    assert metrics["rmse"].value < 1.02
    assert metrics["fallback"].value < 0.05


@cache
def _movielens():
    if not (folder := os.environ.get("RATINGS_DATA")):
        pytest.skip("RATINGS_DATA does not name a folder with ml-100k/ratings.csv")
    return Dataset.read(Path(folder, "ml-100k", "ratings.csv"))
