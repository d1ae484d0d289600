import tomllib
from dataclasses import replace
from typing import Literal

import numpy as np
import pytest
from pydantic import Field

from streamrec.errors import QueryError
from streamrec.evaluation import Dataset, GivenN, Holdout, KFold, Replay, TimeSplit, evaluate, tune
from streamrec.plugin import ItemScores, Model, hookimpl
from streamrec.plugin.registry import Registry
from tests.evaluation import spy

DATA = spy.small()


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
