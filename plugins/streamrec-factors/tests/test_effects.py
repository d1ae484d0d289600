import numpy as np
import pytest

from streamrec import Recommender


def by_the_book(table, times, user, item):
    """The ten effects, one owner at a time, with the target rated at the user's newest time."""
    rated, times = ~np.isnan(table), times.copy()
    times[user, item] = times[user, rated[user]].max()
    stamps = np.where(rated, times, np.nan)

    def facts(axis):
        days = np.maximum(times - np.nanmin(stamps, axis, keepdims=True), 0) / 86_400
        means, counts = np.nanmean(table, axis, keepdims=True), rated.sum(axis, keepdims=True)
        return np.broadcast_arrays(np.sqrt(days), means, counts)

    (user_time, user_mean, user_count), (item_time, item_mean, item_count) = facts(1), facts(0)
    users, items = list(range(table.shape[0])), [np.s_[:, i] for i in range(table.shape[1])]
    fitted = np.full(table.shape, np.nanmean(table))
    for owners, covariate, alpha in [
        (items, None, 25),
        (users, None, 7),
        (users, user_time, 550),
        (users, item_time, 150),
        (items, item_time, 4000),
        (items, user_time, 500),
        (users, item_mean, 90),
        (users, item_count, 90),
        (items, user_mean, 50),
        (items, user_count, 50),
    ]:
        for owner in owners:
            own, x = rated[owner], np.ones(len(rated[owner]))
            if covariate is not None:
                x = covariate[owner] - covariate[owner][own].mean()
            residuals, n = (table - fitted)[owner][own], own.sum()
            theta = n / (n + alpha) * (residuals @ x[own]) / (x[own] @ x[own])
            fitted[owner] += theta * x.clip(x[own].min(), x[own].max())
    return fitted[user, item]


def test_an_item_effect_is_shrunk():
    engine = Recommender()
    engine.rate_many(range(10), ["good"] * 5 + ["bad"] * 5, [5] * 5 + [1] * 5)
    assert engine.predict("new", "good", model="global-effects").rating == pytest.approx(3 + 1 / 3)
    assert engine.predict("new", "good", model="global-effects:shrink=0").rating == 5
    first = engine.describe("global-effects", item="good").rows[0]
    assert (first["effect"], first["theta"]) == ("item", pytest.approx(1 / 3))


def test_all_ten_effects_match_the_formula(stars, engine_of):
    table, times = stars
    users, items = np.argwhere(np.isnan(table))[::60].T
    expected = [by_the_book(table, times, *cell) for cell in zip(users, items, strict=True)]
    predicted = engine_of(table, times).predict_many(users, items, model="global-effects")
    assert predicted == pytest.approx(expected)


def test_undated_ratings_have_no_time_effects(stars, engine_of):
    engine = engine_of(stars[0])
    engine.rate(0, 0, 5, timestamp=1.7e9)
    errors = [row["rmse"] for row in engine.describe("global-effects").rows]
    assert errors[0] > errors[1] == errors[5] > errors[9]


def test_reasons_start_from_the_overall_mean_and_leave_no_rest(stars, engine_of):
    reasons = engine_of(*stars).predict(0, 0, model="global-effects", explain=True).because
    weights = {each.text: each.weight for each in reasons}
    assert weights["the mean of all ratings"] == pytest.approx(np.nanmean(stars[0]))
    assert not any(text.startswith("the rest") for text in weights)
    assert "how the user usually rates" in [each.text for each in reasons]
