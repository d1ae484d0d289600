"""Repair only saves time: after any write, the lists equal those from whole rows."""

import random

import numpy as np
import pytest

from streamrec import Recommender
from streamrec.engine.statistics import rows, shortlists

USERS, ITEMS = 40, 60
SIMILARITIES = ["nearby:window=2,damping=1", "nearby", "cosine", "co-occurrence:damping=0"]


def random_write(rng, user, clock):
    """Mostly a user's next event, and now and then one that moves more pairs."""
    item, when = f"i{rng.randrange(ITEMS)}", clock - rng.choice([0] * 5 + [1, rng.randrange(clock)])
    return rng.choice(
        [
            *[lambda engine, stars=stars: engine.rate(user, item, stars, when) for stars in (1, 5)]
            * 3,
            *[lambda engine: engine.track(user, item, "purchase", timestamp=when)] * 3,
            lambda engine: engine.unrate(user, item, when),
            lambda engine: engine.hide(item) if clock % 3 else engine.unhide(item),
        ]
    )


@pytest.mark.parametrize("memory", [0, 10**8])
@pytest.mark.parametrize("similarity", SIMILARITIES)
def test_repaired_lists_equal_rebuilt_ones(similarity, memory, monkeypatch):
    rng, repaired = random.Random(f"{similarity}/{memory}"), []
    take_over = shortlists.Shortlists.take_over

    def counted(self, old, asked, whole):
        rest = take_over(self, old, asked, whole)
        repaired.append(len(rest) < len(asked))
        return rest

    monkeypatch.setattr(shortlists, "MIN_WIDTH", 0)
    monkeypatch.setattr(shortlists, "SPARE", 3)
    monkeypatch.setattr(shortlists.Shortlists, "take_over", counted)
    engines = repairing, plain = [Recommender(memory=memory, scale=(1, 5)) for _ in range(2)]
    for user in range(USERS):
        for when, item in enumerate(rng.sample(range(ITEMS), 15)):
            stars = rng.randint(1, 5)
            for engine in engines:
                engine.rate(f"u{user}", f"i{item}", stars, 1 + when // 2)

    items, options = [f"i{k}" for k in range(ITEMS)], {"selector": "top-k:k=4"}
    for clock in range(20, 140):
        for _ in range(rng.choice([1, 1, 1, 2, 5])):
            write = random_write(rng, f"u{rng.randrange(USERS)}", clock)
            write(repairing), write(plain)
        asked = rng.sample(items, rng.choice([ITEMS, ITEMS, 20]))
        found = repairing.similar_many(asked, 4, similarity=similarity, **options)
        with monkeypatch.context() as patch:
            patch.setattr(rows, "can_repair", lambda *_: False)
            expected = plain.similar_many(asked, 4, similarity=similarity, **options)
        for name in "id", "neighbor", "support":
            assert found[name].tolist() == expected[name].tolist()
        assert found["similarity"] == pytest.approx(expected["similarity"], abs=1e-8)
    assert sum(repaired) > 30


@pytest.fixture
def engine(monkeypatch):
    monkeypatch.setattr(shortlists, "MIN_WIDTH", 0)
    engine = Recommender(memory=10**6)
    engine.rate_many(list("uuuvvw"), list("ABCABA"), [5] * 6)
    return engine


def test_a_row_that_is_asked_for_twice_has_each_neighbor_once(engine):
    store = engine._current()
    stages = engine._pipelines.default_neighbors().stages(store.data.scale)
    lists = store.lists(stages, np.zeros(2, np.int32), 0.0)
    assert sorted(lists.column("ids").tolist()) == [1, 1, 2, 2]


@pytest.mark.parametrize(("most", "is_kept"), [(6, True), (5, False)])
def test_long_lists_are_not_kept_outside_the_budget(most, is_kept, engine, monkeypatch):
    monkeypatch.setattr(shortlists, "MAX_PAIRS", most)
    engine.similar_many(list("ABC"), similarity="cosine", selector="top-k:k=2")
    (table,) = engine._current()._caches.tables.values()
    assert (table._shortlists is not None) == is_kept
