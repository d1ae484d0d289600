from itertools import combinations, permutations

import numpy as np
import pytest
from streamrec_orders.kernels import greedy_order
from streamrec_orders.learned_order import hedge_weights

from streamrec import Recommender


def test_losses_0_and_1_give_two_thirds_and_one_third():
    assert hedge_weights(np.array([0.0, 1.0]), 0.5) == pytest.approx([2 / 3, 1 / 3])


def test_potentials_are_recomputed_after_each_item():
    before = np.array([[0, 10, 6], [0, 0, 6], [4, 4, 0]])
    assert np.argsort((before.T - before).sum(axis=1)).tolist() == [0, 2, 1]
    assert greedy_order(before).tolist() == [0, 1, 2]


def test_agreement_is_at_least_half_of_the_best():
    for before in np.random.default_rng(0).integers(0, 100, (20, 5, 5)):
        agreement = {
            order: sum(before[pair] for pair in combinations(order, 2))
            for order in permutations(range(5))
        }
        assert 2 * agreement[tuple(greedy_order(before))] >= max(agreement.values())


def test_an_expert_who_was_right_outweighs_more_who_were_wrong(engine_of, listed):
    engine = engine_of("abcxy", *["cbayx"] * 3, "ab", refit_share=1e9)
    assert "".join(listed(engine, 4, "learned-order")) == "cyx"
    # A second round makes it 4 to 1 for each, without a refit.
    engine.rate(4, "c", 1)
    assert "".join(listed(engine, 4, "learned-order")) == "xy"
    (reason,) = engine.recommend(4, model="learned-order", explain=True).items[0].because
    assert "before 1 and after 3 of 4 other items" in reason.text


def test_without_feedback_the_fallback_answers(engine_of, listed):
    engine = engine_of("abc", "a")
    engine.rate_many(["level"] * 2, ["a", "b"], [4, 4])
    assert listed(engine, 1, "learned-order") == listed(engine, "level", "learned-order") == {}


@pytest.mark.parametrize("seed", range(3))
def test_equals_the_method_written_out(listed, seed):
    random = np.random.default_rng(seed)
    table = np.where(random.random((30, 10)) < 0.6, random.integers(1, 6, (30, 10)), np.nan)
    engine, cells = Recommender(), np.nonzero(~np.isnan(table))
    engine.rate_many(*cells, table[cells], cells[1] + 1)
    opinions = np.nan_to_num(np.sign(table[:, :, None] - table[:, None, :])) / 2 + 0.5
    own, experts, weights = opinions[0], opinions[1:], np.ones(29)
    for now in range(10):
        pairs = [(now, k) if own[now, k] else (k, now) for k in range(now) if own[now, k] != 0.5]
        if pairs:
            weights *= 0.5 ** (1 - np.mean([experts[:, i, k] for i, k in pairs], axis=0))
    preference = np.tensordot(weights / weights.sum(), experts, 1)
    remaining, order = list(range(10)), []
    while remaining:
        potentials = (preference - preference.T)[np.ix_(remaining, remaining)].sum(axis=1)
        order.append(remaining.pop(potentials.argmax()))
    unseen = [str(item) for item in order if np.isnan(table[0, item])]
    assert list(listed(engine, 0, "learned-order")) == unseen
