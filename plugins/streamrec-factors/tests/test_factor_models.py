"""What holds for all the models of this package."""

import tracemalloc

import numpy as np
import pytest
from streamrec_factors import (
    BayesianFactorization,
    Ease,
    GlobalEffects,
    Lsi,
    MatrixFactorization,
    Rbm,
)

from streamrec import Recommender
from streamrec.errors import QueryError
from streamrec.plugin import one_blas_thread
from streamrec.testing import check_component

LEARN_TASTES = ["lsi:rank=1", "lsi:neighbors=10", "mf", "bayesian-mf", "rbm"]
RATING_MODELS = ["global-effects", "lsi", "lsi:neighbors=40", "mf", "bayesian-mf", "rbm"]
MODELS = [*RATING_MODELS, "ease"]


def scores(engine, user, model, **options):
    found = engine.recommend(user, 100, model=model, **options).items
    return {each.item: each.score for each in found if each.source == "model"}


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (GlobalEffects, {}),
        (Lsi, {}),
        (Lsi, {"rank": 2, "neighbors": 5}),
        (MatrixFactorization, {}),
        (BayesianFactorization, {"sweeps": 8, "draws": 3}),
        (Rbm, {}),
        (Ease, {}),
    ],
)
def test_conforms(model, options):
    check_component(model, **options)


@pytest.mark.parametrize(
    ("model", "highest"),
    list(zip(RATING_MODELS, [0.95, 0.99, 0.95, 0.915, 0.89, 0.97], strict=True)),
)
def test_error_on_movielens(movielens, model, highest):
    assert np.sqrt(np.mean(movielens.errors(model) ** 2)) < highest
    assert movielens.predicted(model).fell_back.mean() < 0.05


@pytest.mark.parametrize("model", MODELS)
def test_the_order_of_arrival_changes_nothing(stars, engine_of, model):
    table, times = stars
    shuffled = Recommender()
    users, items = np.random.default_rng(0).permutation(np.argwhere(~np.isnan(table))).T
    shuffled.rate_many(users, items, table[users, items], times[users, items])
    expected = scores(engine_of(table, times), 0, model)
    assert expected
    assert scores(shuffled, 0, model) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("model", ["mf", "bayesian-mf", "rbm"])
def test_another_seed_gives_another_fit(stars, engine_of, model):
    engine = engine_of(*stars)
    assert scores(engine, 0, model) != scores(engine, 0, f"{model}:seed=1")


@pytest.mark.parametrize("model", RATING_MODELS)
def test_predictions_follow_a_change_of_units(stars, engine_of, model):
    table, times = stars
    in_stars = scores(engine_of(table, times), 0, model)
    expected = {item: 1000 * score - 3000 for item, score in in_stars.items()}
    rescaled = scores(engine_of(1000 * table - 3000, times), 0, model)
    assert rescaled == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("model", LEARN_TASTES)
def test_play_counts_keep_the_tastes_apart(checkerboard, model):
    noise = np.random.default_rng(0).random(3200)
    split = checkerboard(lambda stars: np.where(stars == 5, 30 * 10_000**noise**4, 1 + noise) // 1)
    predicted, played = split.predicted(model).ratings, split.held_out[:, 2] > 1
    assert np.quantile(predicted[played], 0.05) > np.quantile(predicted[~played], 0.95)


@pytest.mark.parametrize("model", LEARN_TASTES)
def test_a_stray_rating_does_not_swamp_the_rest(checkerboard, model):
    clean, with_outlier = checkerboard(), checkerboard()
    with_outlier.engine.rate("typist", 0, 500)
    assert np.abs(with_outlier.errors(model)).mean() < np.abs(clean.errors(model)).mean() + 0.1


@pytest.mark.parametrize("model", [*LEARN_TASTES, "ease"])
def test_a_new_user_is_folded_in(checkerboard, model):
    engine = checkerboard().engine
    engine.recommend(0, model=model)
    engine.rate_many(["new"] * 8, range(8), [1, 5] * 4)
    found = engine.recommend("new", 10, model=model).items
    assert [(int(each.item) % 2, each.source) for each in found] == [(1, "model")] * 10


@pytest.mark.parametrize("model", RATING_MODELS)
def test_rating_models_leave_bare_likes_to_the_fallback(model):
    engine = Recommender()
    engine.rate_many(list("aabbcc"), list("xyxzxz"), None)
    assert [(each.item, each.source) for each in engine.recommend("a", model=model).items] == [
        ("z", "trending")
    ]


@pytest.mark.parametrize(
    ("model", "option"),
    [("mf:factors=2000", "factors"), ("rbm:hidden=2000", "hidden"), ("global-effects", None)],
)
def test_a_fit_beyond_the_budget_is_refused(stars, engine_of, model, option):
    engine = engine_of(*stars, fit_memory="1MB" if option else "10kB")
    with pytest.raises(QueryError, match=f"{option or 'needs'}.*fit_memory"):
        engine.predict(0, 0, model=model)


@pytest.mark.parametrize("model", MODELS)
def test_memory_does_not_grow_with_users_times_items(checkerboard, model):
    random, engine = np.random.default_rng(0), Recommender(fit_memory="60MB")
    users, items = random.integers(0, 6000, (2, 20_000))
    engine.rate_many(users, items, random.integers(1, 6, len(users)))
    engine.summary()  # folds the ratings, which are not the fit's
    checkerboard().engine.recommend(0, model=model)  # loads libraries and kernels
    tracemalloc.start()
    try:
        with one_blas_thread():  # more threads would spin while other tests hold the cores
            engine.recommend(users[0], model=model)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 66e6  # the budget and the engine's copy of the ratings; the table takes 270 MB


@pytest.mark.parametrize("model", ["lsi", "mf", "bayesian-mf", "ease"])
def test_reasons_name_the_users_ratings(stars, engine_of, model):
    (table, _), engine = stars, engine_of(*stars)
    best = engine.recommend(0, 1, model=model, explain=True).items[0]
    named = {int(each.id) for each in best.because if each.kind == "rating"}
    counted = table[0] >= (4 if model == "ease" else 1)
    assert named == set(np.flatnonzero(counted))


@pytest.mark.parametrize("model", ["lsi:rank=1", "mf", "bayesian-mf", "rbm"])
def test_the_first_factor_parts_the_checkerboard(checkerboard, model):
    engine = checkerboard().engine
    first = engine.describe(model).rows[0]
    ends = [{int(item) % 2 for item in first[end].split(", ")} for end in ("one end", "other end")]
    assert ends in ([{0}, {1}], [{1}, {0}])
    assert first["share"] > 0.9
    nearest = [int(row["item"]) for row in engine.describe(model, item=3).rows]
    assert sorted(nearest) == [item for item in range(1, 40, 2) if item != 3]
