import numpy as np
import pytest

from streamrec.evaluation import splits

RNG = np.random.default_rng(0)
USERS = RNG.integers(40, size=500)
TIMES = RNG.integers(60, size=500).astype(float)
LIKES = RNG.random(500) < 0.5


def test_a_holdout_is_seeded_and_of_the_asked_size():
    train, test = splits.holdout(500, 0.1, seed=1)
    assert len(test) == 50
    assert sorted([*train, *test]) == list(range(500))
    assert test.tolist() == splits.holdout(500, 0.1, seed=1).test.tolist()
    assert test.tolist() != splits.holdout(500, 0.1, seed=2).test.tolist()


def test_folds_hold_out_each_row_once():
    folds = splits.k_fold(503, 5)
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(503))
    assert all(sorted([*fold.train, *fold.test]) == list(range(503)) for fold in folds)
    assert {len(fold.test) for fold in folds} == {100, 101}


def test_a_split_in_time_keeps_each_moment_together():
    train, test = splits.by_time(TIMES)
    assert TIMES[train].max() < TIMES[test].min()
    assert len(test) == pytest.approx(100, abs=8)


def test_given_n_reveals_n_and_skips_users_with_nothing_left():
    train, revealed, test = splits.given_n(USERS, 12, 10)
    trainers, counts = set(USERS[train]), np.bincount(USERS)
    assert len(trainers) == 10
    assert len(train) == counts[list(trainers)].sum()
    tested = {user for user in range(40) if counts[user] > 12} - trainers
    assert 0 < len(tested) < 30
    assert sorted(USERS[revealed]) == sorted([*tested] * 12)
    assert sorted([*revealed, *test]) == [row for row in range(500) if USERS[row] in tested]
    assert train.tolist() == splits.given_n(USERS, 5, 10).train.tolist()


def test_a_replay_asks_before_each_late_like_of_a_user_with_history():
    users = np.random.default_rng(1).integers(300, size=500)
    order, start, asked, predicted = splits.replay(users, TIMES, LIKES)
    assert start == 400
    assert (np.diff(TIMES[order]) >= 0).all()
    likes = [p for p in range(400, 500) if LIKES[order[p]]]
    assert asked.tolist() == [p for p in likes if users[order[p]] in users[order[:p]]] != likes
    assert predicted.tolist() == list(range(400, 500))


def test_a_replay_shuffles_ties_and_draws_its_queries_from_the_whole_stretch():
    order, _, asked, _ = splits.replay(USERS, TIMES, LIKES, queries=20)
    assert order.tolist() != np.argsort(TIMES, kind="stable").tolist()
    assert len(asked) == 20
    assert asked[0] < 425 < 475 < asked[-1]
