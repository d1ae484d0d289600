import numpy as np
import pytest
from streamrec_factors.kernels import sgd_epoch

from streamrec.errors import QueryError


def test_one_step_by_hand():
    def side(factor):
        return np.float32([0]), np.float32([[factor]]), np.float32([0.1])

    user, item, first = side(1), side(0.5), np.int32([0])
    sgd_epoch(first, first, np.float32([5 - 3]), user, item, np.float32(0.1))
    assert (user[0].item(), item[0].item()) == pytest.approx((0.15, 0.15))
    assert (user[1].item(), item[1].item()) == pytest.approx((1.065, 0.645))


def test_learns_the_checkerboard(checkerboard):
    split = checkerboard()
    assert np.abs(split.errors("mf")).mean() < 0.5
    assert np.abs(split.errors("global-effects:effects=2")).mean() > 1.9


def test_without_the_ratings_that_explain_it_a_score_is_the_items_own(stars, engine_of):
    engine = engine_of(*stars)
    answers = [engine.predict(user, 7, model="mf", explain=True) for user in range(5)]
    assert len({answer.rating for answer in answers}) == 5
    rests = [
        answer.rating - sum(each.weight for each in answer.because if each.kind == "rating")
        for answer in answers
    ]
    assert rests == pytest.approx([rests[0]] * 5)


def test_divergence_names_the_option(checkerboard):
    with pytest.raises(QueryError, match="lower its option `rate`"):
        checkerboard().errors("mf:rate=1,spread=1,damping=0")
