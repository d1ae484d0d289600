"""The prefilter and SIMD only save time: the lists equal those from scoring every pair."""

import numpy as np
import pytest

from streamrec import Recommender
from streamrec.builtin.selectors import TopK
from streamrec.builtin.similarities import Cosine
from streamrec.deadlines import Deadline
from streamrec.engine.neighbors.select import Stages
from streamrec.engine.statistics import build, build_simd, build_symmetric, side
from streamrec.errors import DeadlineError, PluginError
from streamrec.plugin import COUNT, SUM_XX, SUM_XY, Quotient, Similarity, hookimpl

ITEMS = 400
LEVELS = {
    "stars": [1, 2, 3, 4, 5],
    "halves from 0": [0, 0.5, 2.5, 5],
    "too large for a short run": [1, 90, 127],
    "ties": [1],
    "signed": [-2.3, 0.1, 4.4],
}


class Overlap(Similarity):
    """A stranger's quotient, whose products are the count itself."""

    name = "overlap"
    statistics = (COUNT,)

    def quotient(self, scale):
        return Quotient(COUNT, COUNT, 3)

    def score(self, pairs):
        return self.quotient(pairs.scale).of(pairs)


class Lenient(Overlap):
    """Asks for no co-rater at all."""

    name = "lenient"
    min_support: int = 0


class Undeclared(Overlap):
    """Its quotient names products that it does not declare."""

    name = "undeclared"

    def quotient(self, scale):
        return Quotient(SUM_XY, SUM_XX)


class Distance(Cosine):
    """Inherits a quotient that is no longer true."""

    name = "distance"

    def score(self, pairs):
        return 1 - super().score(pairs)


class Farthest(TopK):
    """Inherits a k that is no longer true."""

    name = "farthest"

    def select(self, candidates):
        return candidates.top(-candidates.similarity, self.k)


class Strangers:
    @hookimpl
    def streamrec_similarities(self):
        return [Overlap, Lenient, Undeclared, Distance]

    @hookimpl
    def streamrec_selectors(self):
        return [Farthest]


def loaded(levels, memory=0):
    """Skewed, so that some rows are sparse and some have over 255 raters."""
    rng, size = np.random.default_rng(0), 9000
    engine = Recommender(plugins=[Strangers()], memory=memory)
    users, items = rng.integers(900, size=size), (ITEMS * rng.random(size) ** 4).astype(int)
    engine.rate_many(users, items, rng.choice(levels, size), rng.integers(50, size=size))
    engine.hide("1")
    return engine


def lists(engine, **choices):
    found = engine.similar_many(np.arange(ITEMS), 1000, **choices)
    return {name: column.tolist() for name, column in found.items()}


def slowly(monkeypatch, engine, **choices):
    with monkeypatch.context() as patched:
        patched.setattr(Stages, "prefilter", lambda *_: None)
        patched.setattr(build_simd, "HEAVY_SHARE", np.inf)
        return lists(engine, **choices)


@pytest.mark.parametrize("levels", LEVELS)
@pytest.mark.parametrize("memory", [0, 10**8])
@pytest.mark.parametrize("symmetric", [False, True])
def test_lists_equal_those_from_every_pair(levels, memory, symmetric, monkeypatch):
    terms, share = build.symmetric_cost, 1e-9 if symmetric else np.inf
    monkeypatch.setattr(build, "symmetric_cost", lambda *given: share * terms(*given))
    monkeypatch.setattr(build_symmetric, "OFFERED_AT_ONCE", 500)
    monkeypatch.setattr(side, "SIMD_TERMS", 0)
    for similarity, selector in [
        ("cosine:shrink=0", "top-k:k=7"),
        ("cosine:min_support=3", "top-k:k=30,negative=true"),
        ("nearby:window=2", ("top-k:k=5", "budget:total=0.1")),
        ("overlap", "top-k:k=1"),
        ("pearson", "top-k:k=7"),
    ]:
        choices = {"similarity": similarity, "selector": selector}
        expected = slowly(monkeypatch, loaded(LEVELS[levels], 0), **choices)
        engine = loaded(LEVELS[levels], memory)
        assert expected["id"] or (similarity, levels) == ("pearson", "ties")
        assert lists(engine, **choices) == expected
        assert lists(engine, **choices) == expected, "now from cached rows"


def test_summing_each_pair_once_keeps_to_the_deadline(monkeypatch):
    monkeypatch.setattr(build, "symmetric_cost", lambda *_: 0)
    monkeypatch.setattr(side, "SIMD_TERMS", 0)
    engine, deadline, tiles = loaded(LEVELS["stars"], 0), Deadline(600, "gone"), []
    toggle = build_symmetric.toggle

    def toggle_and_leave(*given):
        tiles.append(toggle(*given))
        deadline.abandon()

    monkeypatch.setattr(build_symmetric, "toggle", toggle_and_leave)
    monkeypatch.setattr(build_symmetric, "THREADS", 1)
    with pytest.raises(DeadlineError):
        deadline.run(lambda: lists(engine, similarity="cosine", selector="top-k:k=5"))
    assert len(tiles) == 2, "one tile is written and cleared"


def test_few_pairs_are_scored(monkeypatch):
    scored, score = [], Cosine.score
    monkeypatch.setattr(
        Cosine, "score", lambda c, pairs: scored.append(len(pairs)) or score(c, pairs)
    )
    choices = {"similarity": "cosine", "selector": "top-k:k=5"}
    slowly(monkeypatch, loaded(LEVELS["stars"]), **choices)
    every = sum(scored)
    scored.clear()
    lists(loaded(LEVELS["stars"]), **choices)
    assert 5 * ITEMS * 0.9 < sum(scored) < 2 * 5 * ITEMS < every / 5


@pytest.mark.parametrize("choices", [{"similarity": "distance"}, {"selector": "farthest:k=5"}])
def test_a_subclass_that_replaces_the_method_is_not_prefiltered(choices, monkeypatch):
    choices = {"similarity": "cosine", "selector": "top-k:k=5"} | choices
    expected = slowly(monkeypatch, loaded(LEVELS["stars"]), **choices)
    assert lists(loaded(LEVELS["stars"]), **choices) == expected


def test_pairs_without_a_co_rater_never_pass(monkeypatch):
    choices = {"similarity": "lenient", "selector": "top-k:k=300,negative=true"}
    expected = slowly(monkeypatch, loaded(LEVELS["stars"]), **choices)
    assert lists(loaded(LEVELS["stars"], 10**8), **choices) == expected


def test_a_quotient_of_undeclared_products_is_refused():
    with pytest.raises(PluginError, match=r"undeclared.*products that it declares"):
        lists(loaded(LEVELS["stars"]), similarity="undeclared")
