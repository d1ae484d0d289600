import numpy as np
import pytest

from streamrec import Recommender
from streamrec.errors import QueryError


def dense_weights(x, penalty):
    inverse = np.linalg.inv(x.T @ x + penalty * np.eye(x.shape[1]))
    return np.eye(len(inverse)) - inverse / np.diag(inverse)


def scores(engine, user, model):
    found = engine.recommend(user, 10_000, model=model).items
    return {each.item: each.score for each in found if each.source == "model"}


def unseen(row, scores, items):
    return {str(i): score for i, score in zip(items, scores, strict=True) if np.isnan(row[i])}


@pytest.mark.parametrize(("feedback", "lowest"), [("likes", 4), ("all", 1)])
def test_matches_a_dense_solution(stars, engine_of, feedback, lowest):
    (table, _), engine = stars, engine_of(*stars)
    x, model = 1.0 * (table >= lowest), f"ease:regularization=5,feedback={feedback}"
    for user in np.flatnonzero(x.any(axis=1)):
        expected = unseen(table[user], x[user] @ dense_weights(x, 5), range(25))
        assert scores(engine, user, model) == pytest.approx(expected, abs=1e-6)


def test_matches_a_dense_solution_on_movielens(movielens):
    users, items, ratings = movielens.known.T[:3].astype(int)
    table = np.full((users.max() + 1, items.max() + 1), np.nan)
    table[users, items] = ratings
    liked = np.flatnonzero((table >= 4).any(axis=0))
    x = 1.0 * (table[:, liked] >= 4)
    expected = unseen(table[1], x[1] @ dense_weights(x, 250), liked)
    assert scores(movielens.engine, 1, "ease") == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("cap", "memory"), [(10, "1GB"), (0, 12 * 10**2), (20, 12 * 10**2)])
def test_keeps_the_most_liked_items_that_fit(stars, engine_of, cap, memory):
    table = stars[0]
    popular = sorted(range(25), key=lambda i: (-np.sum(table[:, i] >= 4), str(i)))[:10]
    x = 1.0 * (table[:, popular] >= 4)
    expected = unseen(table[0], x[0] @ dense_weights(x, 250), popular)
    actual = scores(engine_of(table, fit_memory=memory), 0, f"ease:max_items={cap}")
    assert expected
    assert actual == pytest.approx(expected, abs=1e-6)


def test_a_budget_without_room_for_a_pair_is_refused(stars, engine_of):
    with pytest.raises(QueryError, match="fit_memory"):
        engine_of(*stars, fit_memory=40).recommend(0, model="ease")


def test_a_dislike_or_an_unrelated_like_recommends_nothing():
    engine = Recommender()
    engine.rate_many(list("aabccd"), list("xyxpqx"), [5, 5, 1, 5, 5, 5])
    assert scores(engine, "b", "ease") == {}
    assert list(scores(engine, "d", "ease")) == ["y"]


def test_no_likes_at_all_leave_the_answer_to_the_fallback():
    engine = Recommender(scale=(1, 5))
    engine.rate_many(list("aab"), list("xyx"), [1, 2, 1])
    assert scores(engine, "b", "ease") == {}
    assert engine.describe("ease").rows == []


def test_reasons_and_rows_are_the_weights(stars, engine_of):
    (table, _), engine = stars, engine_of(*stars)
    weights = dense_weights(1.0 * (table >= 4), 250)
    best = engine.recommend(0, 1, model="ease", explain=True).items[0]
    for reason in best.because:
        assert reason.weight == pytest.approx(weights[int(reason.id), int(best.item)], abs=1e-6)

    strongest = engine.describe("ease").rows[0]
    assert weights[int(strongest["from"]), int(strongest["to"])] == weights.max()
    targets = [int(row["to"]) for row in engine.describe("ease", 3, item=4).rows]
    assert targets == np.argsort(-weights[4])[:3].tolist()
