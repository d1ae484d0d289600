import numpy as np
import pytest

from streamrec.errors import QueryError

W = np.array([[1, 5, 3, 4, 3], [4, 1, 5, 2, 5], [2, np.nan, 3, 5, 4]])


def dense_svd(table, rank, shrink=0):
    means = np.nanmean(table, axis=1, keepdims=True)
    sums, counts = np.nansum(table, axis=0), (~np.isnan(table)).sum(axis=0)
    fill = (sums + shrink * np.nanmean(table)) / (counts + shrink)
    u, s, vt = np.linalg.svd(np.where(np.isnan(table), fill, table) - means)
    return means, u[:, :rank], s[:rank], vt[:rank]


@pytest.mark.parametrize(("rank", "expected"), [(1, 4.1840), (2, 3.3897), (3, 3.0), (14, 3.0)])
def test_worked_example(engine_of, rank, expected):
    prediction = engine_of(W).predict(2, 1, model=f"lsi:rank={rank},shrink=0")
    assert (prediction.rating, prediction.source) == (pytest.approx(expected, abs=5e-5), "model")


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("rank", "shrink"), [(3, 0), (14, 0), (24, 0), (25, 0), (3, 5)])
def test_folding_in_the_training_rows_gives_the_dense_svd(
    stars, engine_of, rank, shrink, transposed
):
    table = stars[0].T if transposed else stars[0]
    means, u, s, vt = dense_svd(table, rank, shrink)
    cells, model = np.indices(table.shape).reshape(2, -1), f"lsi:rank={rank},shrink={shrink}"
    predicted = engine_of(table).predict_many(*cells, model=model)
    assert predicted == pytest.approx((means + u * s @ vt).clip(1, 5).ravel(), abs=1e-6)


def test_neighbors_are_the_items_nearest_raters(stars, engine_of):
    table = stars[0]
    means, u, s, _ = dense_svd(table, 4)
    places = u * np.sqrt(s)
    places /= np.linalg.norm(places, axis=1, keepdims=True)
    cosines, expected = places @ places[0], []
    for column in (table - means).T:
        raters = [v for v in np.argsort(-cosines) if v and cosines[v] > 0 and ~np.isnan(column[v])]
        weights = cosines[raters[:3]]
        expected.append(means[0, 0] + weights @ column[raters[:3]] / (weights.sum() + 0.5))
    model = "lsi:rank=4,shrink=0,neighbors=3,damping=0.5"
    predicted = engine_of(table).predict_many([0] * 25, range(25), model=model)
    assert predicted == pytest.approx(np.clip(expected, 1, 5), abs=1e-6)


@pytest.mark.parametrize("shape", [(20, 30), (30, 20), (3, 3)])
def test_a_table_of_rank_zero_predicts_the_users_mean(engine_of, shape):
    table = np.ones(shape) + np.arange(shape[0])[:, None] % 5
    assert engine_of(table).predict(2, 0, model="lsi").rating == pytest.approx(3)


def test_zero_singular_values_are_dropped(engine_of):
    users, items = np.indices((40, 30))
    engine = engine_of(np.where(users % 2 == items % 2, 5.0, 1.0))
    assert len(engine.describe("lsi").rows) == 1
    assert engine.predict(0, 0, model="lsi:neighbors=5,damping=0").rating == pytest.approx(5)


def test_an_item_with_one_top_rating_does_not_lead_the_list(engine_of):
    table = np.random.default_rng(0).choice([2.0, 3.0], (40, 30))
    table[:, :2] = np.nan
    table[1:, 0], table[1, 1] = 4, 5
    engine = engine_of(table, scale=(1, 5))
    best = [engine.recommend(0, model=model).items[0].item for model in ("lsi", "lsi:shrink=0")]
    assert best == ["0", "1"]


def test_a_rank_beyond_the_budget_is_refused(stars, engine_of):
    engine = engine_of(*stars, fit_memory="130kB")
    assert engine.predict(0, 0, model="lsi:rank=2").source == "model"
    with pytest.raises(QueryError, match="`rank`"):
        engine.predict(0, 0, model="lsi:rank=24")
