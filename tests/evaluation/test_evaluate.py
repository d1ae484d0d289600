import gc
import multiprocessing
import weakref
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from math import log2, sqrt

import numpy as np
import pytest

from streamrec.catalog import CatalogEvent, Record
from streamrec.errors import NoDataError, PluginError, QueryError, SettingsError
from streamrec.evaluation import (
    Dataset,
    GivenN,
    Holdout,
    KFold,
    Replay,
    TimeSplit,
    compare,
    evaluate,
)
from streamrec.evaluation.engines import Engines
from streamrec.evaluation.jobs import Job
from tests.evaluation import spy

DATA = spy.small()
PROTOCOLS = [Holdout(), KFold(folds=2), TimeSplit(), GivenN(train_users=40), Replay(queries=30)]


def values(row):
    return {metric: estimate.value for metric, estimate in row.metrics.items()}


def quality(evaluation):
    return [(row.name, row.metrics, row.by_history, row.along_replay) for row in evaluation.rows]


def test_a_whole_evaluation_matches_a_calculation_by_hand():
    # Before the cut, A has 4 ratings, B 3, C 2 and D 1. After it ann likes D and bob dislikes C.
    users = ["ann", "bob", "cy", "di", "bob", "cy", "di", "cy", "di", "di", "ann", "bob"]
    data = Dataset.from_columns(users, list("AAAABBBCCDDC"), [3] * 10 + [5, 1], range(1, 13))
    result = evaluate(data, protocol=TimeSplit(test_share=2 / 12), n=3, list_metrics=())
    assert result.queries == {"recommend": 1, "predict": 2}
    # ann gets B, C, D: all her unseen items compete, not only the held-out one.
    assert values(result["popular"]) == pytest.approx(
        {
            "ndcg": 1 / log2(4),
            "recall": 1,
            "precision": 1 / 3,
            "hit_rate": 1,
            "mrr": 1 / 3,
            "coverage": 3 / 4,
        }
    )
    baseline = result["baseline"]
    assert [values(baseline)[metric] for metric in ("rmse", "mae")] == [sqrt(8 / 2), 2]
    assert [(point.label, point.queries) for point in baseline.by_history["rmse"]] == [("1–2", 2)]


@pytest.mark.parametrize("protocol", PROTOCOLS, ids=type)
def test_a_recommender_that_returns_nothing_scores_zero(protocol):
    nothing = {"mute": {"model": "nothing", "fallback": "nothing"}}
    result = evaluate(DATA, nothing, protocol=protocol, plugins=[spy])
    found = values(result["mute"])
    assert {found[m] for m in ("ndcg", "recall", "precision", "hit_rate", "mrr", "coverage")} == {0}
    assert found["fallback"] == 1
    assert values(result["popular"])["ndcg"] > 0


@pytest.mark.parametrize("protocol", PROTOCOLS, ids=type)
def test_a_seed_decides_everything(protocol):
    first = evaluate(DATA, protocol=protocol)
    assert quality(evaluate(DATA, protocol=protocol)) == quality(first)
    assert quality(evaluate(DATA, protocol=protocol.model_copy(update={"seed": 1}))) != quality(
        first
    )
    assert bool(first["default"].along_replay) == isinstance(protocol, Replay)


def test_jobs_give_the_same_results_in_another_process():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        spread = evaluate(DATA, protocol=KFold(folds=2), map=pool.map)
    assert quality(spread) == quality(evaluate(DATA, protocol=KFold(folds=2)))


def test_a_pipeline_of_ranking_scores_has_no_rmse_and_says_so():
    result = evaluate(DATA, {"summed": {"combiner": "sum"}}, protocol=Holdout())
    assert "rmse" not in result["summed"].metrics
    assert "no RMSE or MAE: combiner 'sum' gives ranking scores" in result["summed"].note
    assert [row.name for row in result.doing("predict")] == ["baseline"]


def test_configured_pipelines_are_entered_and_keep_their_names():
    pipelines = {"predict": {"similarity": "cosine"}, "popular": {"model": "baseline"}}
    result = evaluate(DATA, protocol=Holdout(), pipelines=pipelines)
    names = ["default", "popular", "popular (built in)", "trending", "baseline"]
    assert [row.name for row in result.rows] == names
    assert result["default"].parts["predict"]["similarity"] == "cosine"
    assert result["popular"].metrics == result["baseline"].metrics


def test_likes_without_timestamps_get_a_holdout_and_no_rating_metrics():
    result = evaluate(Dataset.from_columns(DATA.users, DATA.items))
    assert result.protocol["name"] == "holdout"
    assert list(result.queries) == ["recommend"]
    assert "no RMSE" in result.notes[0]


def test_the_catalog_reaches_every_pipeline_and_counts_for_coverage():
    events = [CatalogEvent("upsert", "item", name, Record()) for name in ("!new", "!gone")]
    events += [CatalogEvent("delete", "item", "!gone"), CatalogEvent("hide", "item", "!new")]
    data, rows = DATA.with_catalog(events), {"by id": {"model": "spy"}}
    result = evaluate(data, rows, protocol=Holdout(), n=1, plugins=[spy])
    assert values(result["by id"])["coverage"] == 1 / 81
    assert values(result["by id"])["hit_rate"] == 0


def test_progress_only_rises_and_reaches_the_end():
    shares = []
    evaluate(DATA, protocol=Replay(queries=9), progress=lambda _, at, end: shares.append(at / end))
    assert shares == sorted(shares)
    assert (shares[0], shares[-1]) == (0, 1)


UNDATED = Dataset.of([replace(DATA.events, times=np.zeros(len(DATA)))])
LIKES = Dataset.from_columns(DATA.users, DATA.items)


@pytest.mark.parametrize(
    ("data", "options", "error", "hint"),
    [
        (UNDATED, {"protocol": Replay()}, NoDataError, "no timestamps"),
        (UNDATED, {"protocol": TimeSplit()}, NoDataError, "no timestamps"),
        (DATA, {"protocol": GivenN()}, NoDataError, "lower --train-users"),
        (DATA.take(np.arange(2)), {}, NoDataError, "no ratings to test"),
        (DATA, {"protocol": Holdout(test_share=0.9999)}, NoDataError, "no ratings to learn"),
        (LIKES, {"metrics": "rating"}, NoDataError, "no held-out row has a rating"),
        (DATA, {"metrics": "ratings"}, QueryError, "did you mean 'rating'"),
        (DATA, {"n": 0}, QueryError, "n must be"),
        (DATA, {"scale": (1, 3)}, SettingsError, "to the Dataset"),
        (DATA, {"compare": ["mine"]}, QueryError, "unknown pipeline 'mine'"),
        (DATA, {"compare": {"x": {"model": "popula"}}, "metrics": "rating"}, QueryError, "'x'"),
        (DATA, {"compare": {"x": {"model": "broken"}}, "plugins": [spy]}, PluginError, "no luck"),
    ],
)
def test_what_cannot_be_measured_is_a_clear_error(data, options, error, hint):
    with pytest.raises(error, match=hint):
        evaluate(data, **options)


def test_a_replay_that_processes_share_gives_the_same_figures(monkeypatch):
    cuts, cut = [], Job.cut
    monkeypatch.setattr(compare, "LONG_REPLAY", 1)
    monkeypatch.setattr(Job, "cut", lambda job, parts: cuts.append(parts) or cut(job, parts))
    rows, protocol = {"live": {}, "fitted": {"model": "mf:epochs=2"}}, Replay(queries=30)
    shared = evaluate(DATA, rows, protocol=protocol, processes=2)
    assert cuts == [2, 1]
    assert quality(shared) == quality(evaluate(DATA, rows, protocol=protocol))
    cuts.clear()
    apart = evaluate(DATA, dict(reversed(rows.items())), protocol=protocol)
    assert len(cuts) == 3, "the references do not join a fitted model"
    assert [row.metrics for row in apart.rows[2:]] == [row.metrics for row in shared.rows[2:]]
    with pytest.raises(QueryError, match="processes must be from 1"):
        evaluate(DATA, processes=0)
    with pytest.raises(PluginError, match="cannot be sent to other processes"):
        evaluate(DATA, protocol=protocol, plugins=[spy], processes=2)


def test_an_engine_is_freed_before_the_next_one_starts(monkeypatch):
    data, start, engines, alive = spy.small(), Engines.start, weakref.WeakSet(), []

    def counting(*arguments):
        alive.append(len(engines))
        engines.add(engine := start(*arguments))
        return engine

    evaluate(data, protocol=Holdout())  # loading a kernel leaves cycles, once
    monkeypatch.setattr(Engines, "start", counting)
    gc.disable()
    try:
        evaluate(data, ["recommend", "predict", "default"], protocol=Holdout())
    finally:
        gc.enable()
    assert alive == [0, 0, 0]
