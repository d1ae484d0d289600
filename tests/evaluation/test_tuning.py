import tomllib
from dataclasses import replace
from typing import Literal

import numpy as np
import pytest
from pydantic import Field

from streamrec.errors import QueryError, StreamrecError
from streamrec.evaluation import Dataset, GivenN, Holdout, KFold, Replay, TimeSplit, evaluate, tune
from streamrec.events import Batch
from streamrec.plugin import ItemScores, Model, hookimpl
from streamrec.plugin.registry import Registry
from tests.builtin import shop
from tests.evaluation import spy

DATA = spy.small()
ORDERS = Dataset.of([Batch.of(shop.events(visits=150))])


class Constant(Model):
    name = "constant"
    live = True

    value: float = Field(default=1.0, gt=0, lt=4.5)
    rounds: int = Field(default=0, ge=0, le=3)
    shape: Literal["flat", "level"] = "flat"
    cost: int = Field(default=10, json_schema_extra={"tune": False})
    seed: int = 0

    def fit(self, data):
        return ItemScores(np.full(len(data.items), self.value))


class Plugin:
    @hookimpl
    def streamrec_models(self):
        return [Constant]


def options(trial):
    listed = trial.pipeline["model"].partition(":")[2]
    return dict(option.split("=") for option in listed.split(",") if option)


def test_a_plugins_options_are_searched_within_their_ranges():
    result = tune(DATA, "rmse", search={"model": ["constant"]}, trials=40, plugins=[Plugin()])
    assert [trial.error for trial in result.trials] == [None] * 40
    assert {key for t in result.trials for key in options(t)} == {"value", "rounds", "shape"}
    assert float(options(result.best)["value"]) == pytest.approx(DATA.ratings.mean(), abs=0.3)
    assert result.best.value == min(trial.value for trial in result.trials)


def test_a_named_option_stays_fixed():
    search = {"model": ["constant:value=2"]}
    result = tune(DATA, "mae", search=search, trials=8, plugins=[Plugin()])
    assert {options(trial)["value"] for trial in result.trials} == {"2"}


def test_the_search_opens_with_the_current_pipeline_and_meets_every_component():
    others = {info.distribution for info in Registry().describe().components} - {"streamrec"}
    result = tune(DATA, "rmse", plugins=[Plugin()], blocked_plugins=others)
    current = result.test["current"].parts["predict"]
    assert result.trials[0].pipeline == {key: current[key] for key in current if key != "history"}
    models = {trial.pipeline.get("model") for trial in result.trials}
    assert {"constant", "baseline"} <= models
    assert "popular" not in models
    assert {"pearson", "jaccard"} <= {trial.pipeline.get("similarity") for trial in result.trials}


@pytest.mark.parametrize(
    "protocol", [Holdout(), KFold(folds=2), TimeSplit(), GivenN(train_users=40), Replay()], ids=type
)
def test_no_trial_sees_the_test_data(protocol):
    def tuned(data):
        search = {"model": ["baseline"]}
        return tune(data, "rmse", search=search, trials=4, trial_queries=20, protocol=protocol)

    (fold,) = protocol.for_tuning()[0].divide(DATA)
    ratings = 6 - DATA.ratings
    ratings[fold.train] = DATA.ratings[fold.train]
    first, second = tuned(DATA), tuned(Dataset.of([replace(DATA.events, ratings=ratings)]))
    assert first.trials == second.trials
    assert first.test["tuned"].metrics != second.test["tuned"].metrics


@pytest.mark.parametrize(
    ("metric", "search"),
    [
        ("ndcg", {"similarity": ["jaccard", "cosine"]}),
        ("recall", {"model": ["trending"]}),
        ("rmse", {"similarity": ["pearson"], "by": ["user"]}),
    ],
)
def test_the_block_makes_the_winner_the_default(metric, search):
    result = tune(DATA, metric, search=search, trials=12, protocol=Holdout(), at_once=3, map=map)
    pasted = evaluate(DATA, protocol=Holdout(), **tomllib.loads(result.toml))
    assert pasted["default"].metrics[metric] == result.test["tuned"].metrics[metric]
    assert pasted["default"].metrics[metric] != result.test["current"].metrics[metric]


@pytest.mark.parametrize(
    ("name", "metric"),
    [("for-you", "ndcg_repeats"), ("recommend", "ndcg_new"), ("home page", "ndcg")],
)
def test_a_named_pipeline_is_tuned_and_its_block_keeps_its_other_keys(name, metric):
    common = {"protocol": TimeSplit(), "pipelines": {"home page": {"exclude_seen": "view"}}}
    search = {"model": ["frequency", "popular"]}
    result = tune(ORDERS, metric, pipeline=name, search=search, trials=3, **common)
    current, tuned = (result.test[row].metrics[metric] for row in ("current", "tuned"))
    assert evaluate(ORDERS, [name], **common)[name].metrics[metric] == current != tuned
    pasted = evaluate(ORDERS, [name], **common | tomllib.loads(result.toml))[name]
    assert pasted.parts["recommend"] == result.test["tuned"].parts["recommend"]
    assert pasted.metrics[metric] == tuned
    assert result.gain.value == pytest.approx(tuned.value - current.value)


@pytest.mark.parametrize("keys", [{}, {"model": "popular"}], ids=str)
def test_the_first_trial_is_the_named_pipeline_as_it_stands(keys):
    result = tune(
        ORDERS, pipeline="for-you", trials=1, protocol=TimeSplit(), pipelines={"for-you": keys}
    )
    assert result.test["tuned"].parts == result.test["current"].parts


@pytest.mark.parametrize(
    ("data", "metric", "name", "message"),
    [
        (DATA, "ndcg_new", None, "both new items and repeats"),
        (ORDERS, "ndcg_repeats", None, "never lists repeats"),
        (ORDERS, "ndcg", "for_you", "unknown pipeline.*for-you"),
        (ORDERS, "ndcg", "buy-again", "defined by its model"),
        (DATA, "ndcg", "predict", "does not apply"),
        (DATA, "rmse", "for-you", "does not apply"),
    ],
)
def test_a_search_that_makes_no_sense_is_refused(data, metric, name, message):
    with pytest.raises(StreamrecError, match=message):
        tune(data, metric, pipeline=name, trials=1)


def test_a_failing_trial_does_not_end_the_search():
    search = {"model": ["broken", "popular", "baseline"]}
    result = tune(DATA, "rmse", search=search, trials=5, plugins=[spy])
    assert "no luck" in result.trials[0].error
    assert "ranking scores" in result.trials[1].error
    assert result.best.pipeline["model"].startswith("baseline")
    with pytest.raises(QueryError, match=r"every trial failed.*no luck"):
        tune(DATA, "rmse", search={"model": ["broken"]}, trials=2, plugins=[spy])


def test_parts_that_do_not_go_together_are_a_failed_trial():
    search = {"similarity": ["cosine", "nearby"], "by": ["user"]}
    result = tune(DATA, search=search, trials=2, protocol=Holdout())
    assert result.trials[1].error.startswith("similarity 'nearby' cannot be used here")


def test_a_timeout_ends_the_search():
    assert len(tune(DATA, "rmse", timeout=0).trials) == 1
