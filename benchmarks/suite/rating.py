"""Predicted ratings, against Surprise and LensKit."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.suite import peers
from benchmarks.suite.case import WARM_UP_RATINGS, Case, columns, loaded, some
from benchmarks.suite.measuring import Lines, Sides, alternately, bounded, require, timed, versus
from streamrec.evaluation import Dataset, KFold, evaluate, splits

SAMPLED_USERS = 300
# Surprise keeps several dense matrices of all pairs of items.
SURPRISE_MAX_ITEMS = 10_000


def _of_some_users(test: pd.DataFrame) -> Any:
    """Whole users, as LensKit's cost is largely per user."""
    return test["user"].isin(some(test["user"], SAMPLED_USERS)).to_numpy()


def predict(case: Case) -> Lines:
    train, test = case.holdout()
    asked, sampled = columns(test)[:2], _of_some_users(test)
    sample, few = test[sampled], train[:2000]
    loaded(few).predict_many(*columns(few)[:2])
    loading, engine = timed(lambda: loaded(train))
    first, own = timed(lambda: engine.predict_many(*asked))

    def race(peer: str, fit: Callable[..., Any], ask: Callable[..., Any], target: float) -> Lines:
        ask(fit(few), few[:10])
        fitting, model = timed(lambda: fit(train))
        sides: Sides = {
            "ours": lambda: engine.predict_many(*asked),
            "theirs": partial(ask, model, sample),
        }
        seconds, found = alternately(sides, case.repeats)
        theirs = seconds["theirs"] * len(test) / len(sample)
        errors = [peers.rmse(ratings, sample) for ratings in (own[sampled], found["theirs"])]
        note = (
            f"the peer is scaled up from {len(sample):,} of {len(test):,} ratings, "
            f"on which RMSE is {errors[0]:.4f} against its {errors[1]:.4f}"
        )
        yield versus("`predict_many`, trained", seconds["ours"], peer, theirs, target, note)
        work = "`predict_many`, with loading and training"
        yield versus(work, loading + first, peer, fitting + theirs, None, "one run")

    if "surprise" in case.peers and train["item"].nunique() <= SURPRISE_MAX_ITEMS:
        yield from race(
            "Surprise's KNNBaseline",
            lambda frame: peers.surprise_knn(peers.surprise_data(frame)),
            peers.surprise_predictions,
            case.target(20),
        )
    if "lenskit" in case.peers:
        ask = peers.lenskit_predictions
        yield from race("LensKit's ItemKNN", peers.lenskit_knn, ask, case.target(2))


def five_fold(case: Case) -> Lines:
    def ours(frame: pd.DataFrame) -> float:
        data = Dataset.from_columns(*columns(frame))
        result = evaluate(data, protocol=KFold(folds=5), metrics="rating")
        return result["default"].metrics["rmse"].value

    ours(case.frame[:WARM_UP_RATINGS])
    peers.surprise_data(case.frame[:10])
    train, test = (case.frame.iloc[rows] for rows in splits.k_fold(len(case.frame))[0])
    sample = test[_of_some_users(test)]
    seconds, rmse = timed(lambda: ours(case.frame))
    fitting, model = timed(lambda: peers.surprise_knn(peers.surprise_data(train)))
    asking, _ = timed(lambda: peers.surprise_predictions(model, sample))
    theirs = 5 * (fitting + asking * len(test) / len(sample))
    note = f"RMSE {rmse:.4f}; the peer is scaled up from one fit and {len(sample):,} predictions"
    yield versus("Five-fold RMSE", seconds, "Surprise's KNNBaseline", theirs, case.target(10), note)


def same_answer(case: Case) -> Lines:
    """Textbook Pearson neighbourhoods must predict what Surprise's do."""
    from surprise import KNNWithMeans

    train, test = case.holdout()
    engine, trainset = loaded(train), peers.surprise_data(train)
    asked = columns(test)[:2]
    textbook: dict[str, Any] = {
        "similarity": "pearson:shrink=0,min_support=1",
        "selector": "all",
        "combiner": "mean-centered",
        "history": len(train),
    }
    for by in "item", "user":
        textbook["by"] = by
        options = {"name": "pearson", "user_based": by == "user"}
        model = KNNWithMeans(k=len(train), sim_options=options, verbose=False).fit(trainset)
        theirs = [model.predict(user, item) for user, item in zip(*asked, strict=True)]
        ours = engine.predict_detailed(*asked, **textbook)
        both = ~ours.fell_back & np.array([bool(each.details.get("actual_k")) for each in theirs])
        require(bool(both.mean() > 0.9), f"both found neighbours for only {both.mean():.0%}")
        gaps = np.abs(ours.ratings - [each.est for each in theirs])[both]
        work = f"Largest difference from Surprise's KNNWithMeans, by {by}"
        note = f"{both.sum():,} of {len(test):,} predictions; {(gaps > 1e-4).sum()} over the limit"
        yield bounded(work, gaps.max(), 1e-4, "{:.1e}".format, note)
