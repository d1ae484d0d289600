"""What counts as a like."""

import numpy as np
import pytest

from streamrec.plugin import Scale


@pytest.mark.parametrize(
    ("scale", "highest_other", "lowest_like"),
    [
        (Scale(1, 5), 3.5, 4),
        (Scale(0.5, 5), 3.5, 4),
        (Scale(0, 10), 6, 7),
        (Scale(-10, 10), 3.99, 4),
        (Scale(0, 1), 0, 0.7),
        (Scale(4, 5, declared=True), 4, 4.7),
    ],
)
def test_a_like_is_the_top_30_percent(scale, highest_other, lowest_like):
    assert scale.likes(np.array([highest_other, lowest_like])).tolist() == [False, True]


@pytest.mark.parametrize("scale", [Scale(4, 5), Scale(4, 4), Scale(1, 350_000, counts=True)])
def test_the_lowest_rating_so_far_may_be_a_like(scale):
    assert scale.likes(np.array([scale.low], float)).all()


def test_behaviour_is_never_a_dislike():
    assert Scale(1, 5).likes(np.ones(2), np.array([True, False])).tolist() == [False, True]


def test_strays_lie_at_the_ends():
    assert Scale(1, 5).place(np.array([-99.0, 3, 500])).tolist() == [0, 0.5, 1]
