"""What the tests of the packages under plugins/ share: a plain kNN, and ratings to try it on."""

import doctest
import os
import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest

from streamrec import Recommender
from streamrec.synthetic import generate
from tests.engine.reference import best, rounded

TABLE_W = {"U1": [1, 5, 3, 4, 3], "U2": [4, 1, 5, 2, 5], "U3": [2, None, 3, 5, 4]}
TEXTBOOK = "shrink=0,min_support=1"

SCALES = {
    "stars": lambda z: round(1 + 4 * z),
    "half stars": lambda z: round(1 + 9 * z) / 2,
    "0 to 10": lambda z: round(10 * z),
    "continuous": lambda z: round(20 * z - 10, 3),
    "counts": lambda z: int(3000 ** (z**3)),
    "likes": lambda z: None,
}
"""Each turns a liking from 0 to 1 into a rating."""

everywhere = pytest.mark.parametrize(
    ("scale", "by", "memory"),
    [
        *product(SCALES, ["item", "user"], ["1GB"]),
        ("stars", "item", "20kB"),
        ("continuous", "user", "20kB"),
    ],
)


def loaded(ratings, **settings):
    """A recommender that holds {(user, item): rating}, None being a bare like."""
    recommender = Recommender(**settings)
    rate(recommender, ratings)
    return recommender


def rate(recommender, ratings):
    if ratings:
        values = list(ratings.values())
        users, items = map(list, zip(*ratings, strict=True))
        recommender.rate_many(users, items, None if values[0] is None else values)


def from_rows(rows, items="ABCDEFGH"):
    """Ratings from {user: a rating or None for each item}."""
    return {
        (str(user), item): rating
        for user, row in (rows.items() if isinstance(rows, dict) else enumerate(rows))
        for item, rating in zip(items, row, strict=False)
        if rating is not None
    }


def similarities(recommender, id, **choices):
    found = recommender.similar(id, 10_000, selector="all:negative=true", **choices).neighbors
    return {neighbor.id: neighbor.similarity for neighbor in found}


def streamed(scale, memory, users=22, items=18, rounds=2):
    """Yield one recommender and its ratings, at first and after each round of mixed changes."""
    random = np.random.default_rng(len(scale))
    liking = random.normal(size=(users + rounds, 2)) @ random.normal(size=(2, items + rounds))

    def draw(cells):
        noisy = {cell: 0.5 + 0.25 * liking[cell] + random.normal(0, 0.15) for cell in cells}
        return {(f"u{u}", f"i{i}"): SCALES[scale](min(max(z, 0), 1)) for (u, i), z in noisy.items()}

    ratings = draw(cell for cell in product(range(users), range(items)) if random.random() < 0.7)
    recommender = loaded(ratings, memory=memory)
    yield recommender, ratings
    for step in range(rounds):
        # New ratings and edits, a newcomer's and a new item's among them.
        cells = [(random.integers(users), random.integers(items)) for _ in range(12)]
        cells += [(users + step, i) for i in range(step, items, 2)]
        changes = draw(cells + [(u, items + step) for u in range(step, users, 2)])
        rate(recommender, changes)
        ratings |= changes
        for place in random.choice(len(ratings) - 5, 5):
            cell = list(ratings)[place]
            recommender.unrate(*cell)
            del ratings[cell]
        if step == 1:
            recommender.forget("u3")
            ratings = {cell: rating for cell, rating in ratings.items() if cell[0] != "u3"}
        yield recommender, ratings


@dataclass
class Neighbor:
    """`x` and `y` are the co-ratings of the target and of this neighbour."""

    x: np.ndarray
    y: np.ndarray
    similarity: float
    rating: float | None = None


def overlap(x, y):
    """The plain form of the built-in `OVERLAP`: a similarity that every pair has."""
    return float(x @ y / np.sqrt((x @ x) * (y @ y))) if x.any() and y.any() else None


OVERLAP = "cosine:over=co-raters,shrink=0"


def nearest(candidates, k=6):
    return [name for name, _ in best({name: c.similarity for name, c in candidates.items()}, k)]


def average(neighbors):
    neighbors = neighbors.values()
    return fmean([n.rating for n in neighbors], [n.similarity for n in neighbors])


class Twin:
    """kNN from three plain functions. The defaults are those of `CHOICES`."""

    def __init__(self, ratings, by, similarity=overlap, select=nearest, combine=average):
        self.by, self.select, self.combine = by, select, combine
        self.ratings = {cell: 1.0 if r is None else float(r) for cell, r in ratings.items()}
        self.vectors = defaultdict(dict)
        for cell, rating in self.ratings.items():
            subject, rater = self._oriented(*cell)
            self.vectors[subject][rater] = rating
        self.similar = {a: {} for a in self.vectors}
        for a, b in product(self.vectors, repeat=2):
            x, y = self._co_ratings(a, b)
            if a != b and len(x) and (value := similarity(x, y)) is not None and value > 1e-9:
                self.similar[a][b] = Neighbor(x, y, rounded(value))

    def predict(self, user, item):
        subject, rater = self._oriented(user, item)
        candidates = {b: n for b, n in self.similar[subject].items() if rater in self.vectors[b]}
        return self._combined(subject, rater, self.select(candidates))

    def recommend(self, user):
        """Every unseen item's score."""
        lists, scores = {a: self.select(row) for a, row in self.similar.items()}, {}
        for item in {item for _, item in self.ratings if (user, item) not in self.ratings}:
            subject, rater = self._oriented(user, item)
            walked = [b for b in lists if item in lists[b]] if self.by == "item" else lists[user]
            names = [b for b in walked if rater in self.vectors[b]]
            if (score := self._combined(subject, rater, names)) is not None:
                scores[item] = score
        return scores

    def _combined(self, subject, rater, names):
        neighbors = {b: self.similar[subject][b] for b in sorted(names)}
        for b, neighbor in neighbors.items():
            neighbor.rating = self.vectors[b][rater]
        return self.combine(neighbors) if neighbors else None

    def _oriented(self, user, item):
        return (item, user) if self.by == "item" else (user, item)

    def _co_ratings(self, a, b):
        both = sorted(self.vectors[a].keys() & self.vectors[b].keys())
        return (np.array([self.vectors[side][rater] for rater in both]) for side in (a, b))


CHOICES = {"similarity": OVERLAP, "selector": "top-k:k=6", "combiner": "weighted-average"}


def agree(scale, by, memory, choices, plain, silent=False):
    """Streamed and fresh answers under `choices` equal the twin's, whose parts `plain` gives.

    `plain` takes the ratings and the scale's bounds. `silent` expects no evidence at all.
    """
    choices, answers = CHOICES | choices | {"by": by}, 0
    for live, ratings in streamed(scale, memory):
        bounds = live.summary().scale
        twin = Twin(ratings, by, **plain(ratings, bounds))
        users, items = (sorted(set(side)) for side in zip(*ratings, strict=True))
        cells = list(product(users[::4], items))
        predictions = [twin.predict(*cell) for cell in cells]
        scores = {user: twin.recommend(user) for user in users[::8]}
        known = np.clip([p for p in predictions if p is not None], *bounds)
        answers += len(known)
        for recommender in (live, loaded(ratings)):
            for name in sorted(twin.similar)[::6]:
                found = similarities(recommender, name, similarity=choices["similarity"], by=by)
                expected = {b: n.similarity for b, n in twin.similar[name].items()}
                assert {b: s for b, s in found.items() if s > 0} == near(expected)
            if scale != "likes":  # which `predict` refuses
                got = recommender.predict_detailed(*map(list, zip(*cells, strict=True)), **choices)
                assert got.fell_back.tolist() == [p is None for p in predictions]
                assert got.ratings[~got.fell_back] == near(known)
            for user, expected in scores.items():
                found = recommender.recommend(user, 100, **choices).items
                assert {f.item: f.score for f in found if f.source == "neighbors"} == near(expected)
        assert live.summary().memory_used <= live.summary().memory
    assert bool(answers) != silent


def near(expected):
    return pytest.approx(expected, rel=1e-6, abs=1e-6)


def sampled_pairs(source, similarity):
    """The co-ratings of some pairs of items, and the engine's similarity of each, or None."""
    if source == "generated":
        batch = generate(20_000, 400, 300)
        cells = zip(batch.users.tolist(), batch.items.tolist(), strict=True)
        ratings = dict(zip(cells, batch.ratings.tolist(), strict=True))
    elif folder := os.environ.get("RATINGS_DATA"):
        rows = np.loadtxt(Path(folder, source, "ratings.csv"), str, delimiter=",", skiprows=1)
        ratings = {(user, item): float(rating) for user, item, rating, _ in rows.tolist()}
    else:
        pytest.skip(f"RATINGS_DATA does not name a folder with {source}/ratings.csv")
    raters = defaultdict(dict)
    for (user, item), rating in ratings.items():
        raters[item][user] = rating
    recommender, random = loaded(ratings), np.random.default_rng(0)
    # Drawn from the ratings, so that popular items, with their long overlaps, come up too.
    for a, *others in random.choice([item for _, item in ratings], (10, 31)).tolist():
        found = similarities(recommender, a, similarity=similarity)
        for b in others:
            if a != b and (both := sorted(raters[a].keys() & raters[b].keys())):
                yield [raters[a][u] for u in both], [raters[b][u] for u in both], found.get(b)


def run_readme(test_file):
    """Run the examples in the README of the package that `test_file` tests."""
    page = Path(test_file).parents[1] / "README.md"
    blocks = re.findall(r"^```pycon\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    examples = doctest.DocTestParser().get_doctest("\n".join(blocks), {}, page.name, str(page), 0)
    failed, tried = doctest.DocTestRunner().run(examples)
    assert tried
    assert not failed
