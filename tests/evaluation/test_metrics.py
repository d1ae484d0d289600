from math import log2, sqrt

import numpy as np
import pytest

from streamrec.evaluation import metrics


def ranking(lists, liked):
    offsets = np.cumsum([0, *map(len, liked)])
    terms = metrics.ranking_terms(np.array(lists), offsets, np.concatenate(liked))
    return {metric: values.tolist() for metric, values in terms.items()}


def test_ranking_metrics_match_a_calculation_by_hand():
    found = ranking([[7, 1, 2], [4, 5, 6], [0, 1, 2]], [[1, 2, 8, 9], [6], [3]])
    ideal = 1 + 1 / log2(3) + 1 / 2
    assert found["ndcg"] == pytest.approx([(1 / log2(3) + 1 / 2) / ideal, 1 / 2, 0])
    assert found["recall"] == pytest.approx([2 / 4, 1, 0])
    assert found["precision"] == pytest.approx([2 / 3, 1 / 3, 0])
    assert found["hit_rate"] == [1, 1, 0]
    assert found["mrr"] == pytest.approx([1 / 2, 1 / 3, 0])


def test_a_short_list_is_judged_as_one_of_full_length():
    found = ranking([[5, -1, -1, -1]], [[5, 6]])
    assert found["precision"] == [1 / 4]
    assert found["ndcg"] == pytest.approx([1 / (1 + 1 / log2(3))])


def test_an_empty_list_scores_zero_whatever_the_query_before_it_liked():
    assert all(values == [0, 0] for values in ranking([[-1], [-1]], [[9], [0]]).values())


def test_an_item_listed_twice_counts_once():
    assert ranking([[3, 3]], [[3]])["recall"] == [1]


def test_coverage_counts_distinct_items():
    assert metrics.coverage(np.array([[0, 1], [1, -1]]), 8) == 2 / 8


def test_rating_metrics_match_a_calculation_by_hand():
    terms = metrics.rating_terms(np.array([4.0, 2.0, 3.5]), np.array([5.0, 4.0, 3.5]))
    assert metrics.average("rmse", terms["rmse"]) == pytest.approx(sqrt(5 / 3))
    assert metrics.average("mae", terms["mae"]) == pytest.approx(1)


def test_the_interval_is_that_of_a_mean_over_users():
    values, users = np.random.default_rng(0).normal(size=400), np.arange(400)
    found = metrics.estimate({"mae": values}, users)["mae"]
    assert found.high - found.low == pytest.approx(2 * 1.96 * values.std() / 20, rel=0.1)
    copied = metrics.estimate({"mae": values.repeat(50)}, users.repeat(50))["mae"]
    assert (copied.low, copied.high) == pytest.approx((found.low, found.high))


def test_one_user_gives_no_interval():
    found = metrics.estimate({"rmse": np.array([1.0, 7.0])}, np.array([3, 3]))
    assert found == {"rmse": metrics.Estimate(2.0)}


def test_a_paired_difference_is_clear_where_intervals_overlap():
    values, users = np.random.default_rng(0).random(200), np.arange(200)
    gap = metrics.difference("ndcg", values + 0.001, values, users)
    assert gap.value == pytest.approx(0.001)
    assert gap.excludes_zero
    assert metrics.difference("rmse", values, values, users) == metrics.Estimate(0, 0, 0)


def test_lists_judged_in_blocks_score_as_a_whole(monkeypatch):
    rng = np.random.default_rng(0)
    lists, offsets = rng.integers(-1, 30, (11, 4)), np.arange(0, 24, 2)
    liked = np.concatenate([rng.choice(30, 2, replace=False) for _ in lists])
    whole, covered = metrics.ranking_terms(lists, offsets, liked), metrics.coverage(lists, 30)
    monkeypatch.setattr(metrics, "_CELLS_AT_ONCE", 12)
    assert whole["ndcg"].any() and metrics.coverage(lists, 30) == covered
    for metric, terms in metrics.ranking_terms(lists, offsets, liked).items():
        assert terms == pytest.approx(whole[metric])
