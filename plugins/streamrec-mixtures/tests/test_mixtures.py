import pickle
import runpy
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import pytest
from streamrec_mixtures.annealing import Annealer, Stage
from streamrec_mixtures.em import Decoupled, Direct, Tables
from streamrec_mixtures.models import Decoupling, FlexibleMixture
from streamrec_mixtures.observations import Levels, Sample
from threadpoolctl import threadpool_info, threadpool_limits

from streamrec import Recommender
from streamrec.evaluation import Dataset
from streamrec.plugin import FitRefused
from streamrec.testing import check_component
from tests.plugins import grouping, twin
from tests.plugins.grouping import Checkerboard, names

MODELS = ["fmm", "decoupling"]
TWO = "user_classes=2,item_classes=2"


@pytest.mark.parametrize("model", [FlexibleMixture, Decoupling])
def test_conforms(model):
    check_component(model, restarts=1, iterations=6)


def test_two_by_two_classes_learn_the_checkerboard():
    assert Checkerboard().error(f"fmm:{TWO}") < 0.1


@pytest.mark.parametrize("seed", range(8))
def test_a_block_pattern_in_twenty_ratings_is_found(seed):
    users, items = np.indices((6, 6)).reshape(2, -1)
    stars, engine = np.where((users < 3) == (items < 3), 5, 1), Recommender()
    known = np.random.default_rng(1).random(36) < 0.6
    engine.rate_many(users[known], items[known], stars[known])
    found = engine.predict_many(users[~known], items[~known], model=f"fmm:seed={seed}")
    assert np.abs(found - stars[~known]).max() < 1


@pytest.mark.parametrize("seed", range(4))
def test_only_decoupling_tells_taste_from_habit(seed):
    board = Checkerboard(lambda likes, users: 1 + 2 * likes + 2 * (users // 2 % 2))
    assert board.error(f"decoupling:{TWO},rating_classes=2,seed={seed}") < 0.1
    assert board.error(f"fmm:{TWO},seed={seed}") == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(("tastes", "known"), [(2, 5), (4, 10)])
@pytest.mark.parametrize("model", MODELS)
def test_finds_tastes_in_sparse_ratings(model, tastes, known):
    """The biases alone err by 1.5 to 2, and so does EM from random starts."""
    items = np.random.default_rng(0).random((1000, 500)).argsort()[:, : known + 2].T.ravel()
    users, engine, cut = np.arange(len(items)) % 1000, Recommender(), 1000 * known
    stars = np.where(users % tastes == items % tastes, 5, 1)
    engine.rate_many(users[:cut], items[:cut], stars[:cut])
    found = engine.predict_many(users[cut:], items[cut:], model=model)
    assert np.abs(found - stars[cut:]).mean() < 0.9


def test_em_runs_on_one_blas_thread(monkeypatch):
    threads, error = set(), Tables.error

    def watched(*given):
        threads.add(min(each["num_threads"] for each in threadpool_info()))
        return error(*given)

    monkeypatch.setattr(Tables, "error", watched)
    with threadpool_limits(2):
        Checkerboard().error("fmm:restarts=1,iterations=1")
    assert threads == {1}


def random_start(decoupled):
    random = np.random.default_rng(0)

    def draw(*shape):
        return random.dirichlet(np.ones(shape[-1]), shape[:-1])

    users, items = np.divmod(np.arange(42)[random.random(42) < 0.8], 6)
    sample = Sample(users, items, random.integers(5, size=len(users)))
    response = Decoupled(draw(3, 4, 2), draw(2, 2, 5)) if decoupled else Direct(draw(3, 4, 5))
    return sample, Tables(draw(7, 3), draw(7, 1 + decoupled), draw(6, 4), response)


def terms(tables, user, item, level):
    """The probability of one rating under each (x, y, s, z). The plain mixture has one s and z."""
    for x, y, s in product(range(3), range(4), range(tables.rating_probs.shape[1])):
        classes = (
            tables.user_probs[user, x] * tables.item_probs[item, y] * tables.rating_probs[user, s]
        )
        if isinstance(tables.response, Direct):
            yield (x, y, s, 0), classes * tables.response.ratings[x, y, level]
        else:
            preferences, ratings = tables.response
            for z in range(2):
                yield (x, y, s, z), classes * preferences[x, y, z] * ratings[s, z, level]


@pytest.mark.parametrize("b", [1, 0.8])
@pytest.mark.parametrize("decoupled", [False, True])
def test_a_step_equals_a_plain_calculation(decoupled, b):
    sample, tables = random_start(decoupled)
    counts = [np.full(table.shape, 0.01) for table in (*tables[:3], *tables.response)]
    counts[2][:] = 0.3
    for user, item, level in zip(*sample, strict=True):
        powers = {key: term**b for key, term in terms(tables, user, item, level)}
        for (x, y, s, z), power in powers.items():
            shared = [(x, y, z), (s, z, level)] if decoupled else [(x, y, level)]
            for table, cell in zip(counts, [(user, x), (user, s), (item, y), *shared], strict=True):
                table[cell] += power / sum(powers.values())
    stepped = tables.step(sample, b, 0.01, 0.3)
    for found, table in zip((*stepped[:3], *stepped.response), counts, strict=True):
        assert found == pytest.approx(table / table.sum(-1, keepdims=True))


@pytest.mark.parametrize("decoupled", [False, True])
def test_plain_em_never_lowers_the_likelihood(decoupled):
    (sample, tables), likelihoods = random_start(decoupled), []
    for _ in range(25):
        chances = [sum(dict(terms(tables, *row)).values()) for row in zip(*sample, strict=True)]
        likelihoods.append(np.log(chances).sum())
        tables = tables.step(sample, 1.0, 0.0, 0.0)
    assert all(later >= earlier for earlier, later in pairwise(likelihoods))
    assert likelihoods[-1] > likelihoods[0] + 10


def test_annealing_lowers_b_while_that_helps_and_keeps_the_best(monkeypatch):
    errors, tried = iter([0.9, 0.8, 0.85, 0.1]), []

    def run_em(self, tables, b):
        tried.append((tables, b))
        return Stage(len(tried), b, next(errors))

    monkeypatch.setattr(Annealer, "run_em", run_em)
    best = Annealer(*[None] * 6).cool(Stage(0, 1.0, 1.0), 0.9)
    assert np.array(tried) == pytest.approx(np.array([(0, 0.9), (1, 0.81), (2, 0.729)]))
    assert best == pytest.approx((2, 0.81, 0.8))


@pytest.mark.parametrize("model", [FlexibleMixture, Decoupling])
def test_fold_in_follows_a_newcomer_and_leaves_the_shared_tables(model, monkeypatch):
    fits, fit = [], model.fit
    monkeypatch.setattr(model, "fit", lambda *given: fits.append(fit(*given)) or fits[-1])
    engine = Checkerboard().engine
    engine.predict(0, 0, model=model.name)
    before = pickle.dumps(fits)
    for stars, expected in (([5, 1] * 4, [5, 1]), ([1, 5] * 4, [1, 5])):
        engine.rate_many(["new"] * 8, list(range(8)), stars)
        found = engine.predict_many(["new"] * 2, [20, 21], model=model.name)
        assert found == pytest.approx(expected, abs=0.7)
    assert pickle.dumps(fits) == before


def test_many_distinct_ratings_become_a_few_levels():
    ratings = np.random.default_rng(0).normal(size=500)
    levels = Levels.of(ratings)
    assert len(levels.values) == 11
    assert levels.values[levels.find(ratings)].mean() == pytest.approx(ratings.mean())
    few = Levels.of(np.array([1.0, 5, 2, 5]))
    assert few.find(np.array([0, 2, 3, 4, 9])).tolist() == [0, 1, 1, 2, 2]


@pytest.mark.parametrize("scale", ["negative", "counts"])
def test_the_user_classes_explain_the_whole_rating(scale):
    found = Checkerboard(grouping.SCALES[scale]).engine.predict(
        0, 2, model=f"fmm:{TWO}", explain=True
    )
    assert sorted(each.text.split("% in ")[1][:12] for each in found.because) == [
        "user class 1",
        "user class 2",
    ]


def test_describes_its_classes():
    engine = Checkerboard(lambda likes, users: 1 + 2 * likes + 2 * (users // 2 % 2)).engine
    model = f"decoupling:{TWO},rating_classes=2"
    rows = engine.describe(model).rows
    assert [row["of"] for row in rows] == ["users"] * 2 + ["raters"] * 2 + ["items"] * 2
    assert [row["size"] for row in rows] == pytest.approx([40] * 4 + [20] * 2, abs=0.5)
    assert sorted(row["mean rating"] for row in rows[2:4]) == pytest.approx([2, 4], abs=0.1)
    for pair in (rows[:2], rows[4:]):
        parities = [{int(name) % 2 for name in names(row["typical items"])} for row in pair]
        assert parities in ([{0}, {1}], [{1}, {0}])

    about = engine.describe(model, item=6).rows
    fans = int(int(names(rows[1]["typical items"])[0]) % 2 == 0)
    assert about[fans]["mean rating"] - about[1 - fans]["mean rating"] == pytest.approx(2, abs=0.1)
    assert sorted(row["share"] for row in about[4:]) == pytest.approx([0, 1], abs=0.02)
    assert {row["of"] for row in engine.describe(f"fmm:{TWO}").rows} == {"users", "items"}


@pytest.mark.parametrize("scale", grouping.SCALES)
@pytest.mark.parametrize("model", MODELS)
def test_finds_tastes_on_any_scale(model, scale):
    grouping.check_scale(f"{model}:restarts=2", scale)


@pytest.mark.parametrize("model", MODELS)
def test_a_fit_depends_on_the_seed_and_not_on_arrival(model):
    grouping.check_repeatable(f"{model}:restarts=1")


@pytest.mark.parametrize("model", MODELS)
def test_refuses_a_fit_that_is_too_large(model):
    with pytest.raises(FitRefused, match=r"`item_classes`.*`fit_memory`"):
        Checkerboard(fit_memory="2MB").error(f"{model}:item_classes=200,user_classes=200")


@pytest.mark.parametrize("model", MODELS)
def test_beats_item_means_on_movielens(model):
    grouping.check_movielens(model)


def test_the_given_n_experiment_prints_a_row_for_each_setting(capsys):
    script = runpy.run_path(Path(__file__).parents[3] / "benchmarks/given_n.py")
    script["report"].__globals__.update(USERS=40, ITEMS=50, TRAINING_USERS=[30], GIVEN=[5, 10])
    users, items = np.indices((45, 60)).reshape(2, -1)
    ratings = np.where(users % 2 == items % 2, 5, 1)
    script["report"](script["cut"](Dataset.from_columns(users, items, ratings)), 1)
    heading, _, _, _, *rows = capsys.readouterr().out.splitlines()
    assert heading.startswith("2,000 ratings by 40 users of 50 items")
    assert len(rows) == 2
    for row in rows:
        *methods, baseline = map(float, row.split("|")[3:7])
        assert max(methods) < baseline / 2


def test_the_readme_is_true():
    twin.run_readme(__file__)
