import math
from collections import Counter
from functools import partial
from statistics import fmean

import pytest
from streamrec_metrics.vote import Vote

from streamrec.errors import QueryError
from streamrec.testing import check_component
from tests.plugins import twin
from tests.plugins.twin import TEXTBOOK, from_rows, loaded


def vote(neighbors, weighted, choice):
    tallies = Counter()
    for neighbor in neighbors.values():
        tallies[choice(neighbor.rating)] += neighbor.similarity if weighted else 1
    most = max(tallies.values())
    leading = {b: n for b, n in neighbors.items() if tallies[choice(n.rating)] > most - 1e-11}
    winner = choice(neighbors[twin.nearest(leading)[0]].rating)
    return fmean(n.rating for n in neighbors.values() if choice(n.rating) == winner)


def band(rating, bounds, warp):
    low, high = map(warp, bounds)
    return min(int(10 * (warp(rating) - low) / (high - low)), 9)


def test_conforms():
    check_component(Vote)
    check_component(Vote, {"selector": "top-k:k=4"}, weighted=False)


@twin.everywhere
def test_equals_a_plain_calculation(scale, by, memory):
    weighted = memory == "1GB"

    def plain(ratings, bounds):
        warp = {"continuous": float, "counts": math.log1p}.get(scale)
        choice = partial(band, bounds=bounds, warp=warp) if warp else float
        return {"combine": partial(vote, weighted=weighted, choice=choice)}

    twin.agree(scale, by, memory, {"combiner": f"vote:weighted={weighted}"}, plain)


@pytest.mark.parametrize(
    ("voters", "combiner", "expected"),
    [("abc", "vote", 5), ("abc", "vote:weighted=false", 1), ("bz", "vote:weighted=false", 5)],
)
def test_weight_or_numbers_decide_and_a_tie_goes_to_the_nearest(voters, combiner, expected):
    rows = {"a": [3, 5], "z": [3, 5], "b": [1, 1], "c": [5, 1]}
    recommender = loaded(from_rows({"me": [3]} | {name: rows[name] for name in voters}))
    choices = {"similarity": f"msd:{TEXTBOOK}", "combiner": combiner, "by": "user"}
    assert recommender.predict("me", "B", **choices).rating == expected


def test_an_opposite_neighbor_votes_against_its_rating():
    rows = {"me": [1, 5], "a": [1, 5, 2], "b": [1, 5, 4], "opposite": [5, 1, 2, 3]}
    recommender = loaded(from_rows(rows))
    choices = {"similarity": "pearson", "combiner": "vote", "by": "user"}
    assert recommender.predict("me", "C", **choices).rating == 2
    assert recommender.predict("me", "C", selector="all:negative=true", **choices).rating == 4
    alone = recommender.predict("me", "D", selector="all:negative=true", **choices)
    assert alone.source == "baseline"


def test_opposite_neighbors_make_no_majority():
    predict = partial(loaded(from_rows(twin.TABLE_W)).predict, combiner="vote:weighted=false")
    with pytest.raises(QueryError, match=r"'vote' cannot be used here.*negative=true"):
        predict("U3", "B", selector="all:negative=true")
    assert predict("U3", "B", selector=["all:negative=true", "top-k"]).source == "neighbors"
