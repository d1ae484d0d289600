import os
from pathlib import Path

import numpy as np
import pytest

from streamrec import Recommender


class Split:
    """An engine with some of the ratings, and the rest to test it on."""

    def __init__(self, table, known, **settings):
        self.engine = Recommender(**settings)
        self.known, self.held_out = table[known], table[~known]
        users, items, ratings, *times = self.known.T
        self.engine.rate_many(users.astype(int), items.astype(int), ratings, *times)

    def predicted(self, model):
        users, items = self.held_out.T[:2].astype(int)
        return self.engine.predict_detailed(users, items, model=model)

    def errors(self, model):
        return self.predicted(model).ratings - self.held_out[:, 2]


@pytest.fixture
def checkerboard():
    """5 where the parities of user and item agree, else 1; half is held out."""

    def split(convert=lambda stars: stars, **settings):
        users, items = np.indices((80, 40)).reshape(2, -1)
        ratings = convert(np.where(users % 2 == items % 2, 5.0, 1.0))
        known = np.random.default_rng(0).random(len(users)) < 0.5
        return Split(np.column_stack([users, items, ratings]), known, **settings)

    return split


@pytest.fixture
def stars():
    """A table of 60 users by 25 items with NaN for gaps, and the times of its cells."""
    random = np.random.default_rng(3)
    tastes = random.normal(size=(60, 3)) @ random.normal(size=(3, 25))
    table = np.clip(np.round(3.3 + 0.7 * tastes), 1, 5)
    table[random.random(table.shape) < 0.5] = np.nan
    return table, 1.6e9 + random.integers(0, 3e7, table.shape)


@pytest.fixture
def engine_of():
    """An engine with a table's ratings, whose ids are its row and column numbers."""

    def build(table, times=None, **settings):
        engine, cells = Recommender(**settings), np.nonzero(~np.isnan(table))
        times = np.zeros(table.shape) if times is None else times
        engine.rate_many(*cells, table[cells], times[cells])
        return engine

    return build


@pytest.fixture(scope="module")
def movielens():
    path = Path(os.environ.get("RATINGS_DATA", "")) / "ml-100k" / "ratings.csv"
    if not path.is_file():
        pytest.skip("needs RATINGS_DATA, a folder that holds ml-100k/ratings.csv")
    table = np.loadtxt(path, delimiter=",", skiprows=1)
    return Split(table, np.random.default_rng(0).random(len(table)) < 0.8)
