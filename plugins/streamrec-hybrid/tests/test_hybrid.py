import json
import subprocess
import sys
import tomllib

import numpy as np
import pytest
from streamrec_hybrid import Hybrid

from streamrec import Recommender
from streamrec.errors import QueryError, SettingsError
from streamrec.evaluation import Dataset, evaluate
from streamrec.plugin import ItemScores, Model, hookimpl
from streamrec.testing import check_component
from tests.plugins import twin

N = np.nan


class Fixed(Model):
    """The same values for every user, of the items a to e."""

    name = "fixed"
    live = True

    values: str

    def fit(self, data):
        given = dict(zip("abcde", map(float, self.values.split()), strict=True))
        return ItemScores(np.array([given.get(item, N) for item in data.items.ids]))


class Learned(Fixed):
    name = "learned"
    live = False


@hookimpl
def streamrec_models():
    return [Fixed, Learned]


def engine(**values):
    pipelines = {
        name: {"model": f"fixed:values={' '.join(map(str, each))}"} for name, each in values.items()
    }
    r = Recommender(plugins=[sys.modules[__name__]], pipelines=pipelines, scale=(1, 5))
    r.rate_many(["other"] * 5, list("edcba"), [3] * 5)
    r.rate_many(["regular"] * 5 + ["novice"] * 4, list("vwxyzvwxy"), [3] * 9)
    return r


def listed(r, options, user="regular"):
    found = r.recommend(user, model=f"hybrid:{options}").items
    assert {each.source for each in found} == {"model"}
    return "".join(each.item for each in found)


def tastes():
    random = np.random.default_rng(0)
    users, items = np.nonzero(random.random((150, 40)) < 0.5)
    liking = (random.normal(size=(150, 2)) @ random.normal(size=(2, 40)))[users, items]
    return users, items, np.clip(np.round(3 + liking + random.normal(0, 0.3, len(users))), 1, 5)


@pytest.mark.parametrize("how", ["weighted", "switching", "cascade"])
def test_conforms(how):
    check_component(Hybrid, parts="predict+baseline", how=how)


def test_weights_1_and_0_reproduce_the_first_part():
    r = Recommender(pipelines={"knn": {"similarity": "pearson"}})
    users, items, ratings = tastes()
    r.rate_many(users, items, ratings)
    alone, mixed = {"pipeline": "knn"}, {"model": "hybrid:parts=knn+baseline,weights=1+0"}
    lists = [r.recommend_many(range(20), **choices)["item"].tolist() for choices in (alone, mixed)]
    assert lists[0] == lists[1]
    assert r.predict_many(users, items, **mixed) == pytest.approx(
        r.predict_many(users, items, **alone)
    )


def test_a_default_pipeline_that_lists_itself_means_the_built_in_one():
    model = "hybrid:parts=recommend+popular"
    replaced, plain = Recommender(pipelines={"recommend": {"model": model}}), Recommender()
    for r in (replaced, plain):
        r.rate_many(*tastes())
    assert replaced.recommend(0).items == plain.recommend(0, model=model).items
    assert replaced.recommend_for([1, 2]).items == plain.recommend_for([1, 2], model=model).items


def test_ratings_are_averaged_over_the_parts_that_answer():
    r = engine(x=[5, 5, N, N, 1], y=[1, N, 2, N, 1])
    found = r.predict_detailed(["novice"] * 4, list("abcd"), model="hybrid:parts=x+y,weights=3+1")
    assert found.ratings[:3].tolist() == [4, 5, 2]
    assert found.fell_back.tolist() == [False, False, False, True]


def test_scores_count_by_rank_and_not_by_size():
    r = engine(huge=[5000, 4000, 3000, 2000, 1000], tiny=[0.001, 0.005, 0.004, 0.003, 0.002])
    assert listed(r, "parts=huge+tiny") == "bcade"
    best = r.recommend("regular", model="hybrid:parts=huge+tiny").items[0]
    assert best.score == pytest.approx((60 / 61 + 1) / 2)


def test_a_part_that_ties_everything_has_no_say():
    assert listed(engine(x=[2] * 5, y=[1, 2, 3, 4, 5]), "parts=x+y,weights=9+1") == "edcba"


def test_switching_goes_by_the_number_of_ratings():
    r, options = engine(x=[5, 4, 3, 2, N], y=[1, 2, 3, 4, 5]), "parts=x+y,how=switching"
    assert listed(r, options, "regular") == "abcd"
    assert listed(r, options, "novice") == listed(r, options, "stranger") == "edcba"
    assert listed(r, f"{options},needs=4", "novice") == "abcd"
    users, items = ["regular", "novice", "stranger", "regular"], list("aaae")
    assert r.predict_many(users, items, model=f"hybrid:{options}").tolist() == [5, 1, 1, 5]
    r.rate("novice", "z", 3)
    assert listed(r, options, "novice") == "abcd"


def test_switching_passes_over_a_part_without_an_answer():
    assert listed(engine(x=[N] * 5, y=[1, 2, 3, 4, 5]), "parts=x+y,how=switching") == "edcba"


def test_a_cascade_reorders_only_the_shortlist():
    r = engine(x=[5, 4, 3, 2, 1], y=[1, 2, 3, 4, 5], z=[N, 2, 1, 1, 1])
    assert listed(r, "parts=x+y,how=cascade,shortlists=3") == "cbade"
    assert listed(r, "parts=x+y+z,how=cascade,shortlists=4+3") == "bdcae"
    assert listed(r, "parts=x+z,how=cascade,shortlists=3") == "bcade"
    assert r.predict("regular", "e", model="hybrid:parts=x+y,how=cascade").rating == 5
    r.rate("regular", "a", 5)
    assert listed(r, "parts=x+y,how=cascade,shortlists=3") == "dcbe"


def test_explanations_give_each_part_s_share():
    r, model = engine(x=[5, 4, 3, 2, 1], y=[1, 2, 3, 4, 5]), "hybrid:parts=x+y,weights=3+1"
    because = r.predict("regular", "a", model=model, explain=True).because
    assert [(each.weight, each.text) for each in because] == [
        (3.75, "the rating from x"),
        (0.25, "the rating from y"),
    ]
    because = r.recommend("regular", model=model, explain=True).items[0].because
    assert [each.weight for each in because] == pytest.approx([0.75, 0.25 * 60 / 64])
    assert r.describe(model).rows == [{"part": "x", "weight": 3}, {"part": "y", "weight": 1}]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "parts"),
        ("parts=predict", "at least 2"),
        ("parts=predict+basline", "did you mean 'baseline'"),
        ("parts=predict+baseline,weights=1", "2 parts take 2 of `weights`"),
        ("parts=predict+baseline,weights=0+0", "above 0"),
        ("parts=predict+baseline,weights=1+-1", "greater than or equal to 0"),
        ("parts=predict+baseline,needs=3", "goes with how=switching"),
        ("parts=predict+baseline,how=mixed", "'cascade'"),
        ("parts=predict+popular", "cannot predict"),
    ],
)
def test_bad_options_are_named(options, message):
    r = Recommender()
    r.rate("ann", "a", 4)
    with pytest.raises(QueryError, match=message):
        r.predict("ann", "a", model=f"hybrid:{options}")


@pytest.mark.parametrize(("part", "message"), [("b", "among its own parts"), ("c", "unknown")])
def test_bad_parts_are_refused_with_the_settings(part, message):
    pipelines = {
        "a": {"model": f"hybrid:parts={part}+baseline"},
        "b": {"model": "hybrid:parts=a+baseline"},
    }
    with pytest.raises(SettingsError, match=message):
        Recommender(pipelines=pipelines)


def test_evaluate_asks_for_ratings_only_where_the_parts_give_them():
    rows = {
        how: {"model": f"hybrid:parts=popular+baseline,how={how}"}
        for how in ("weighted", "cascade")
    }
    result = evaluate(Dataset.from_columns(*tastes()), rows)
    assert "ndcg" in result["weighted"].metrics
    assert "rmse" not in result["weighted"].metrics
    assert "rmse" in result["cascade"].metrics


def test_tune_fits_the_weights_and_its_block_can_be_used(tmp_path):
    pytest.importorskip("optuna")
    users, items, ratings = tastes()
    table = np.column_stack([users, items, ratings])
    np.savetxt(tmp_path / "r.csv", table, "%d", ",", header="user,item,rating", comments="")
    command = "tune r.csv --metric rmse --model hybrid:parts=predict+baseline --trials 20 --json"
    done = subprocess.run(
        [sys.executable, "-m", "streamrec", *command.split()],
        cwd=tmp_path,
        capture_output=True,
        check=True,
    )
    tuning = json.loads(done.stdout)
    assert tuning["best"]["value"] < tuning["trials"][0]["value"]

    # The block replaces `predict`, which the hybrid also names as a part.
    tuned, plain = Recommender(**tomllib.loads(tuning["toml"])), Recommender()
    for r in (tuned, plain):
        r.rate_many(users, items, ratings)
    neighbors, biases = (row["weight"] for row in tuned.describe("predict").rows)
    assert neighbors > 2 * biases
    expected = plain.predict_many(users, items, model=tuning["best"]["pipeline"]["model"])
    assert tuned.predict_many(users, items) == pytest.approx(expected)


def test_the_readme_is_true():
    twin.run_readme(__file__)


def test_an_answer_tells_of_its_fitted_parts():
    pipelines = {
        "slow": {"model": "learned:values=1 2 3 4 5"},
        "predict": {"model": "hybrid:parts=slow+baseline"},
    }
    r = Recommender(plugins=[sys.modules[__name__]], pipelines=pipelines)
    r.rate_many(["other"] * 5 + ["me"], list("edcbaa"), [1, 2, 3, 4, 5, 4])
    for answer in (r.predict("me", "b"), r.recommend("me", pipeline="predict")):
        assert (answer.fit_age is not None, answer.note) == (True, None)
    assert r.recommend("me", model="hybrid:parts=popular+baseline").fit_age is None

    r.set_pipelines(pipelines | {"slow": {"model": "learned:values=5 4 3 2 1"}})
    r.fit_in_background()
    answer = r.predict("me", "b")
    r.close()
    assert (answer.source, answer.fit_age) == ("model", None)
    assert answer.note == "this is without learned, whose first fit is not ready"
