from itertools import combinations

import numpy as np
import pytest

from streamrec.builtin import metrics
from streamrec.engine.data import DataView, sides_of
from streamrec.engine.ratings.matrix import Ratings
from streamrec.events import Batch, Ids
from streamrec.plugin import TopLists

RATERS = [{0, 1, 2, 3}, {0, 1}, {1, 4, 5}, {6}, set()]
LISTS = np.array([[0, 1, 2], [3, 0, 4], [2, 1, -1], [1, -1, -1], [-1, -1, -1]])


@pytest.fixture
def lists():
    ratings = Ratings(None)
    ratings.number(ratings.items, Ids.of(list("01234")))
    cells = [(user, item) for item, users in enumerate(RATERS) for user in users]
    ratings.apply(Batch.parse(*map(list, zip(*cells, strict=True)), None, None, now=0.0))
    return TopLists(LISTS, LISTS == 0, np.arange(5), DataView(ratings, sides_of(ratings), 1 << 30))


def test_novelty_is_the_mean_self_information(lists):
    bits = np.log2(8 / np.array([5, 3, 4, 2, 1]))
    expected = [bits[row[row >= 0]].mean() for row in LISTS[:-1]]
    assert metrics.Novelty().measure(lists) == pytest.approx([*expected, np.nan], nan_ok=True)


@pytest.mark.parametrize("at_once", [1, 1000])
def test_diversity_is_the_mean_distance_of_pairs(lists, monkeypatch, at_once):
    def distance(a, b):
        return 1 - len(a & b) / (np.sqrt(len(a) * len(b)) or 1)

    monkeypatch.setattr(metrics, "TERMS_AT_ONCE", at_once)
    rows = [[RATERS[item] for item in row if item >= 0] for row in LISTS[:3]]
    expected = [np.mean([distance(*pair) for pair in combinations(row, 2)]) for row in rows]
    found = metrics.IntraListDiversity().measure(lists)
    assert found == pytest.approx([*expected, np.nan, np.nan], nan_ok=True)
