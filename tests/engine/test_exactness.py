"""After any stream of events, every answer equals a dense calculation from the final ratings."""

import math
import random

import numpy as np
import pytest

from streamrec import Recommender
from streamrec.engine.statistics import build_simd, cache, rows, side
from streamrec.events import Batch, Event, Kind
from tests.engine.reference import DAY, Dense, Ledger, best, within_total

SCALE = (0, 5)
SIMILARITIES = [
    ("cosine", {}),
    ("cosine", {"over": "co-raters"}),
    ("cosine", {"shrink": 3, "min_support": 2}),
    ("pearson", {}),
    ("pearson", {"center": "overall"}),
    ("adjusted-cosine", {}),
    ("residual-cosine", {}),
    ("jaccard", {}),
    ("nearby", {"window": 0}),
    ("nearby", {"window": 2}),
    ("nearby", {}),
]
SELECTORS = {
    ("all",): lambda found: {b: s for b, s in found.items() if s > 0},
    ("all:negative=true",): dict,
    ("top-k:k=3",): lambda found: {b: s for b, s in best(found, 3) if s > 0},
    ("top-k:k=6", "budget:total=0.7"): lambda found: within_total(found, 6, 0.7),
    ("top-k:k=5,negative=true", "threshold:min=0.05"): lambda found: {
        b: s for b, s in best(found, 5) if s >= 0.05
    },
}
RATING_COMBINERS = ["weighted-average", "mean-centered", "baseline"]


def random_events(rng, count, clock):
    """Ratings, edits, deletions, repeats and late events, on few distinct timestamps."""
    levels = rng.choice([[1, 2, 3, 4, 5], [0, 0.7, 2.3, 3.1, 4.6, 5]])
    users, items = 4 + clock // 2, 6 + clock
    events = []
    for _ in range(count):
        kind = rng.choices(["rate", "unrate", "forget"], [80, 18, 2])[0]
        user, item = f"u{rng.randrange(users)}", f"i{rng.randrange(items)}"
        time = DAY * rng.choice([clock, clock, clock + 0.5, rng.randint(0, clock)])
        fresh = (kind, user, item, rng.choice(levels), time, rng.random() < 0.9)
        events.append(rng.choice(events) if events and rng.random() < 0.1 else fresh)
    return events


def apply_in_pieces(rng, recommender, events):
    while events:
        size = rng.choice([1, 1, 2, 5, 40])
        piece, events = events[:size], events[size:]
        recommender.apply(
            Batch.of(
                [
                    Event(
                        Kind[kind.upper()],
                        user,
                        item,
                        rating if kind == "rate" else math.nan,
                        *rest,
                    )
                    for kind, user, item, rating, *rest in piece
                ]
            )
        )


def check(rng, recommender, dense, by, name, options):
    options = {"shrink": 0, "min_support": 1} | options
    spec = f"{name}:" + ",".join(f"{key}={value}" for key, value in options.items())
    table, choices = dense.similarities(by, name, **options), {"similarity": spec, "by": by}

    listed = recommender.similar_many(list(table), 1000, selector="all:negative=true", **choices)
    expected = [
        (a, b, row[b])
        for a, row in table.items()
        for b, _ in best({b: s for b, (s, _) in row.items()})
    ]
    assert list(zip(listed["id"], listed["neighbor"], strict=True)) == [e[:2] for e in expected]
    assert listed["similarity"] == pytest.approx([e[2][0] for e in expected], abs=1e-6)
    assert listed["support"].tolist() == [e[2][1] for e in expected]

    selector, select = rng.choice(list(SELECTORS.items()))
    choices["selector"] = selector
    subject = rng.choice(list(table))
    kept = best(select({b: s for b, (s, _) in table[subject].items()}), 4)
    neighbors = recommender.similar(subject, 4, **choices).neighbors
    assert [neighbor.id for neighbor in neighbors] == [b for b, _ in kept]

    if dense.stated.any():
        check_predictions(rng, recommender, dense, table, select, choices)
    check_lists(rng, recommender, dense, table, select, choices)


def check_predictions(rng, recommender, dense, table, select, choices):
    by, combiner = choices["by"], rng.choice(RATING_COMBINERS)
    cells = [(rng.choice(dense.users), rng.choice(dense.items)) for _ in range(12)]
    wanted = [dense.predict(table, select, combiner, by, *cell) for cell in cells]
    ratings = recommender.predict_many(*zip(*cells, strict=True), combiner=combiner, **choices)
    assert ratings == pytest.approx([rating for rating, _ in wanted], abs=1e-6)
    single = recommender.predict(*cells[0], combiner=combiner, **choices)
    assert (single.rating, single.source) == (pytest.approx(wanted[0][0], abs=1e-6), wanted[0][1])


def check_lists(rng, recommender, dense, table, select, choices):
    by, total = choices["by"], 0 if choices["similarity"].startswith("nearby") else 10
    for combiner, blend in [(rng.choice([*RATING_COMBINERS, "sum"]), 0), ("sum:decay=1.25", 3)]:
        user, history = rng.choice(dense.users), rng.choice([2, 5, 100])
        scores = best(dense.recommend(table, select, combiner, by, user, history, blend, total), 6)
        parts = {"combiner": combiner} if not blend else {}
        found = recommender.recommend(user, 6, history=history, **parts, **choices).items
        assert [each.item for each in found] == [item for item, _ in scores]
        assert [each.score for each in found] == pytest.approx([s for _, s in scores], abs=1e-6)


@pytest.mark.parametrize("memory", [0, 6_000, 10**8])
@pytest.mark.parametrize("seed", range(len(SIMILARITIES)))
def test_streamed_answers_equal_a_dense_calculation(seed, memory, monkeypatch):
    rng = random.Random(f"{seed}/{memory}")
    if seed % 2:  # many small blocks, on threads
        monkeypatch.setattr(rows, "BLOCK_PAIRS", 40)
        monkeypatch.setattr(cache, "THREADED_ENTRIES", 0)
    monkeypatch.setattr(rows, "REPATCH_COST", 0)  # or rows of centred sums would seldom be patched
    if seed % 3:  # dense rows for about half of the raters
        monkeypatch.setattr(side, "SIMD_TERMS", 0)
        monkeypatch.setattr(build_simd, "HEAVY_SHARE", 0.5)
    recommender, ledger = Recommender(memory=memory, scale=SCALE), Ledger()
    # Few enough to stay cached all along, so that it is their patches that are checked.
    followed = [SIMILARITIES[seed], rng.choice(SIMILARITIES)]
    most_used = 0
    for clock in range(16):
        events = random_events(rng, 80 if clock % 5 == 0 else rng.choice([1, 4, 15]), clock)
        for event in events:
            ledger.apply(*event)
        apply_in_pieces(rng, recommender, events)
        summary = recommender.summary()
        assert summary.ratings == len(ledger.ratings)
        assert summary.memory_used <= memory
        most_used = max(most_used, summary.memory_used)
        if ledger.ratings:
            dense = Dense(ledger.ratings, SCALE)
            for name, options in followed:
                for by in ["item"] if name == "nearby" else ["item", "user"]:
                    check(rng, recommender, dense, by, name, options)
    assert (most_used > 0) == (memory > 0)


def neighbor_table(recommender, similarity):
    items = [f"i{k}" for k in range(8)]
    return recommender.similar_many(items, similarity=similarity, selector="all:negative=true")


@pytest.mark.parametrize("outlier", [500.3, 350_000.1, 1e12])
@pytest.mark.parametrize("similarity", ["cosine", "pearson", "adjusted-cosine", "residual-cosine"])
def test_a_retracted_outlier_leaves_no_trace(similarity, outlier):
    rng = random.Random(5)
    ratings = [(f"u{u}", f"i{i}", rng.uniform(1, 5)) for u in range(30) for i in range(7)]
    fresh, streamed = Recommender(), Recommender()
    for recommender in (fresh, streamed):
        recommender.rate_many(*zip(*ratings, strict=True))
        recommender.rate_many(["u1", "u2", "u3"], ["i7"] * 3, [1.1, 4.2, 3.3])
    neighbor_table(streamed, similarity)
    streamed.rate("u0", "i7", outlier)
    neighbor_table(streamed, similarity)
    streamed.unrate("u0", "i7")

    got, expected = neighbor_table(streamed, similarity), neighbor_table(fresh, similarity)
    assert got["neighbor"].tolist() == expected["neighbor"].tolist()
    assert got["similarity"] == pytest.approx(expected["similarity"], abs=1e-8)
    assert streamed.summary().scale == fresh.summary().scale


@pytest.mark.parametrize("seed", range(4))
def test_a_dump_restores_ratings_and_tombstones(seed):
    rng = random.Random(seed)
    original, restored = Recommender(), Recommender()
    apply_in_pieces(rng, original, random_events(rng, 400, 10))
    original.rate_many(["u1", "u2"], ["liked", "liked"])
    for batch in original.dump(size=20):
        restored.apply(batch)
    later = random_events(rng, 100, 9)
    for recommender in (original, restored):
        apply_in_pieces(random.Random(0), recommender, later)

    for user in (f"u{k}" for k in range(9)):
        assert restored.history(user) == original.history(user)
        assert restored.recommend(user) == original.recommend(user)
        assert restored.predict(user, "i1") == original.predict(user, "i1")


def test_order_of_arrival_does_not_change_ties():
    users, items = np.divmod(np.arange(30 * 40), 40)
    keep = np.random.default_rng(0).random(len(users)) < 0.3
    answers = []
    for seed in range(3):
        order = np.random.default_rng(seed).permutation(np.flatnonzero(keep))
        recommender = Recommender()
        for part in np.array_split(order, 1 + 20 * seed):
            recommender.rate_many(users[part], items[part], timestamps=np.zeros(len(part)))
            recommender.recommend(0)
        answers.append(
            [recommender.recommend(u, history=5, selector="top-k:k=4") for u in range(30)]
        )
    assert answers[0] == answers[1] == answers[2]
