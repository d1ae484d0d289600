from graphlib import TopologicalSorter
from math import lgamma, log, prod

import numpy as np
import pytest

from streamrec import Recommender

MODEL = "belief-network"
TEXTBOOK = f"{MODEL}:against=dislike"
STATES = ("unrated", "liked", "disliked")


def engine_of(states):
    """Rows are users and columns items; a cell is a place in STATES."""
    engine, cells = Recommender(scale=(1, 5), refit_share=1e9), np.nonzero(states)
    engine.rate_many(*cells, np.where(states[cells] == 1, 5, 1))
    engine.describe(MODEL)
    engine.describe(TEXTBOOK)
    return engine


def scores(engine, user, model=MODEL, **options):
    found = engine.recommend(user, 100, model=model, **options).items
    return {int(each.item): each.score for each in found if each.source == "model"}


def parents_of(engine):
    rows = engine.describe(MODEL, 1000).rows
    return {int(row["item"]): {int(p) for p in row["parents"].split(", ") if p} for row in rows}


def dependent(users=400, items=7):
    """Each item copies one of two earlier ones, or is random."""
    random = np.random.default_rng(1)
    states = random.choice(3, (users, items), p=[0.45, 0.35, 0.2])
    for item in range(2, items):
        source = random.choice([item - 1, item - 2, item], users, p=[0.45, 0.3, 0.25])
        states[:, item] = states[np.arange(users), source]
    return states[states.any(axis=1)]


def reaching(states, path):
    return states[np.all([states[:, p] == s for p, s in path], axis=0)] if path else states


def leaf_score(column):
    counts = np.bincount(column, minlength=3)
    return lgamma(3) - lgamma(3 + len(column)) + sum(lgamma(1 + n) for n in counts) + 2 * log(0.1)


def greedy(states, depth, allowed):
    """Each item's leaves, as paths. Equal gains go to the more rated item."""
    items = sorted(range(states.shape[1]), key=lambda item: -np.count_nonzero(states[:, item]))
    leaves = {item: [()] for item in items}

    def ancestors(item):
        parents = {parent for path in leaves[item] for parent, _ in path}
        return {item}.union(*map(ancestors, parents))

    def gain(item, path, parent):
        users = reaching(states, path)
        parts = sum(leaf_score(users[users[:, parent] == state, item]) for state in range(3))
        return parts - leaf_score(users[:, item])

    while True:
        splits = [
            (item, path, parent)
            for item in items
            for parent in allowed[item]
            if item not in ancestors(parent)
            for path in leaves[item]
            if len(path) < depth
        ]
        if not (helpful := [split for split in splits if gain(*split) > 0]):
            return leaves
        item, path, parent = max(helpful, key=lambda split: gain(*split))
        leaves[item].remove(path)
        leaves[item] += [(*path, (parent, state)) for state in range(3)]


def most_informative(states, item, wanted):
    def information(other):
        joint = np.histogram2d(states[:, item], states[:, other], 3)[0] / len(states)
        return np.sum(joint * np.log(joint / np.outer(joint.sum(axis=1), joint.sum(axis=0))))

    return sorted(set(range(states.shape[1])) - {item}, key=information)[-wanted:]


@pytest.mark.parametrize(
    ("depth", "candidates", "against"), [(4, 30, "dislike"), (2, 2, "rest"), (1, 3, "dislike")]
)
def test_trees_and_scores_equal_a_plain_calculation(depth, candidates, against):
    states = dependent()
    engine, model = engine_of(states), f"{MODEL}:{depth=},{candidates=},against={against}"
    allowed = [most_informative(states, item, candidates) for item in range(states.shape[1])]
    leaves = greedy(states, depth, allowed)
    assert max(len(path) for paths in leaves.values() for path in paths) >= min(depth, 2)
    for item, paths in leaves.items():
        printed = {row["when"]: row["users"] for row in engine.describe(model, item=item).rows}
        named = {" & ".join(f"{p} {STATES[s]}" for p, s in path): path for path in paths}
        sizes = {name or "anyone": len(reaching(states, path)) for name, path in named.items()}
        assert printed == {name: size for name, size in sizes.items() if size}

    def chance(row, item):
        (path,) = [path for path in leaves[item] if all(row[p] == s for p, s in path)]
        column = reaching(states, path)[:, item]
        return (np.sum(column == row[item]) + 1) / (len(column) + 3)

    def joint(row, item, state):
        changed = np.where(np.arange(len(row)) == item, state, row)
        return prod(chance(changed, each) for each in leaves)

    for user, row in enumerate(states[:10]):
        weighed = (1, 2) if against == "dislike" else (0, 1, 2)
        expected = {i: joint(row, i, 1) / sum(joint(row, i, s) for s in weighed) for i in leaves}
        assert scores(engine, user, model, keep_seen=True) == pytest.approx(expected)


@pytest.mark.parametrize("model", [MODEL, TEXTBOOK])
def test_a_conjunction_is_learned(model):
    a, b = np.random.default_rng(0).random((2, 400)) < 0.5
    engine = engine_of(np.where(np.column_stack([a, b, a & b]), 1, 2))
    engine.rate_many(["both", "both", "one", "one"], [0, 1, 0, 1], [5, 5, 5, 1])
    assert scores(engine, "both", model)[2] > 0.9
    assert scores(engine, "one", model)[2] < 0.1


def test_identical_items_get_one_edge_and_the_root_learns_from_its_child():
    engine = engine_of(np.array([[1, 1], [2, 2]] * 30))
    assert parents_of(engine) == {0: {1}, 1: set()}
    engine.rate_many(["fan", "foe"], [0, 0], [5, 1])
    assert scores(engine, "fan")[1] > 0.9
    assert scores(engine, "foe")[1] < 0.1
    own, child = engine.recommend("fan", model=TEXTBOOK, explain=True).items[0].because
    assert (own.text, own.weight) == ("its own tree, for anyone", 0.5)
    assert (child.text, child.id) == ("0, which depends on it, is liked", "0")


def test_a_large_network_has_no_cycle():
    parents = parents_of(engine_of(dependent(300, 150)))
    assert sum(map(len, parents.values())) > 150
    assert len(list(TopologicalSorter(parents).static_order())) == 150


def test_the_parents_and_children_explain_the_whole_score():
    engine = engine_of(dependent())
    for found in engine.recommend(0, model=MODEL, explain=True, keep_seen=True).items:
        assert all("tree" in each.text or "depends" in each.text for each in found.because)


def test_without_dislikes_a_like_is_weighed_against_no_rating():
    engine = Recommender()
    engine.rate_many(np.arange(120) // 2, list("ABCD") * 30, None)
    found = engine.recommend_for(["A"], model=MODEL).items
    assert found[0].item == "B"
    assert found[0].score > 0.9 > found[1].score


def test_items_beyond_the_limit_are_left_out():
    engine = engine_of(np.array([[1, 1, 0], [2, 2, 0]] * 9 + [[1, 0, 1], [1, 0, 0]]))
    assert list(scores(engine, 19, f"{MODEL}:max_items=2")) == [1]
    assert engine.describe(f"{MODEL}:max_items=2", item=2).rows == []
