"""Centred totals equal a dense matrix's, whether they were patched or summed afresh."""

import numpy as np
import pytest

from streamrec import Recommender
from streamrec.engine.statistics import totals


@pytest.mark.parametrize(("patch_cost", "is_patched"), [(0, True), (10**6, False)])
def test_centered_totals_follow_writes(patch_cost, is_patched, monkeypatch):
    monkeypatch.setattr(totals, "CENTERED_PATCH_COST", patch_cost)
    monkeypatch.setattr(totals, "RATINGS_AT_ONCE", 100)
    rng, engine = np.random.default_rng(0), Recommender(scale=(1, 5))
    ratings = rng.choice([1, 2.3, 4.5], (60, 20))
    ratings[0] = 2.3  # whose mean is just beside it
    engine.rate_many(*np.divmod(np.arange(ratings.size), 20), ratings.ravel())
    engine.summary()
    side = engine._store.sides["item"]
    for _ in range(3):
        x = ratings - np.nanmean(ratings, axis=1, keepdims=True)
        for statistic, terms in zip(totals.CENTERED, (x, x * x), strict=True):
            assert side.total(statistic) == pytest.approx(np.nansum(terms, axis=0), abs=1e-11)
        for user, item in rng.integers(20, size=(2, 2)).tolist():
            engine.rate(user, item, 5)
            engine.unrate(user + 20, item)
            ratings[user, item], ratings[user + 20, item] = 5, np.nan
            engine.summary()
        assert (totals.CENTERED[0] in side.diagonals.kept) == is_patched
