from collections import Counter
from itertools import combinations, pairwise

import numpy as np
import pytest

from streamrec import Recommender


def supports(engine, options=""):
    rows = engine.describe(f"sequences:min_count=1{options}", 1000).rows
    return {row["after"].replace(", then ", "") + row["comes"]: row["support"] for row in rows}


def test_support_allows_gaps(engine_of):
    engine = engine_of("ABC", "AXB", "BA")
    found, adjacent = supports(engine), supports(engine, ",gap=1")
    assert (found["AB"], found["BA"], found["ABC"]) == pytest.approx((2 / 3, 1 / 3, 1 / 3))
    assert (adjacent["AB"], adjacent["BA"]) == pytest.approx((1 / 3, 1 / 3))
    rows = engine.describe("sequences:min_count=2", item="A").rows
    assert [(row["comes"], row["users"]) for row in rows] == [("B", 2)]


def test_equal_times_are_unordered():
    engine = Recommender()
    engine.rate_many(["ann"] * 3, list("ABC"), None, [1, 1, 2])
    assert supports(engine) == {"AC": 1, "BC": 1}


def test_a_revisit_is_part_of_the_path_and_a_user_counts_once():
    engine = Recommender()
    engine.track_many(["ann"] * 5, list("ABABC"), "view", [1, 2, 3, 4, 5])
    assert supports(engine, ",length=2,gap=1") == {"AB": 1, "BA": 1, "BC": 1}


def test_the_longest_body_beats_a_higher_confidence(engine_of, listed):
    engine = engine_of(*["ABX"] * 3, *["ABZ"] * 4, *["BY"] * 30, "AB")
    assert listed(engine, 37, "sequences") == pytest.approx(
        {"Z": 1 + 4 / 8, "X": 1 + 3 / 8, "Y": 30 / 38}
    )
    (reason,) = engine.recommend(37, model="sequences", explain=True).items[0].because
    assert (reason.id, reason.text) == ("B", "4 of the 8 users with A, then B went on to it")
    assert next(iter(listed(engine, 37, "sequences:history=1"))) == "Y"


@pytest.mark.parametrize(("gap", "length"), [(2, 3), (1000, 3), (3, 4)])
def test_equals_counting_every_subsequence(listed, gap, length):
    random, engine, held = np.random.default_rng(gap), Recommender(), []
    for user in range(60):
        items = random.choice(list("abcdefghi"), random.integers(1, 8)).tolist()
        times = np.sort(random.integers(1, 9, len(items)))
        engine.track_many([user] * len(items), items, "view", times)
        step, places = np.unique(times, return_inverse=True)[1], range(len(items))
        parts = (part for size in range(1, length + 1) for part in combinations(places, size))
        near = (p for p in parts if all(0 < step[b] - step[a] <= gap for a, b in pairwise(p)))
        held.append({"".join(items[at] for at in part) for part in near})
    counts = Counter(pattern for patterns in held for pattern in patterns)
    options = f",gap={gap},length={length}"
    found = supports(engine, options)
    assert found == {pattern: n / 60 for pattern, n in counts.items() if len(pattern) > 1}
    assert list(found.values()) == sorted(found.values(), reverse=True)
    for user, patterns in enumerate(held):
        expected = {}
        for pattern, count in counts.items():
            body, head = pattern[:-1], pattern[-1]
            if count >= 2 and body in patterns and head not in patterns:
                expected[head] = max(expected.get(head, 0), len(body) - 1 + count / counts[body])
        assert listed(engine, user, f"sequences:min_count=2{options}") == pytest.approx(expected)
