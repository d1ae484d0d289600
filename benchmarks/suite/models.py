"""Every installed model, on a random 80/20 split and in a replay, each in a process of its own.

Times are CPU times, summed over threads, so other work on the machine moves them little.
"""

import time
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.suite import peers
from benchmarks.suite.case import Case, choosing, columns, loaded, some
from benchmarks.suite.measuring import (
    Line,
    Lines,
    duration,
    isolated,
    megabytes,
    verdict,
    with_memory,
)
from streamrec import Recommender
from streamrec.evaluation import metrics
from streamrec.plugin import Model
from streamrec.plugin.registry import Registry

HEADER = (
    *(
        "Set",
        "Model",
        "RMSE",
        "Fell back",
        "nDCG@10",
        "Next item",
        "Fit",
        "Top-10",
        "Peak memory added",
    ),
    *("Fit within 10× SVD's", "Top-10 within 10× ItemKNN's", "Notes"),
)
LISTED_USERS = 500
QUESTIONS, REPLAYED_SHARE = 1000, 0.1
SECONDS_EACH = 180
SIMILARITIES = ("cosine", "asymmetric-cosine", "bm25:feedback=binary", "log-likelihood", "rp3beta")
_WARM_UP_USERS = 200
_LOWEST_LIKE = 4


class Figures(NamedTuple):
    fit: float
    memory: int
    rmse: float | None
    fell_back: float | None = None
    ndcg: float | None = None
    top10: float | None = None
    next_item: float | None = None


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


def fit_costs(work: Callable[[], Any]) -> tuple[float, int, Any]:
    _, memory, (seconds, result) = with_memory(partial(timed, work))
    return seconds, memory, result


class Trial:
    def __init__(self, case: Case) -> None:
        self._case = case
        self.train, self.test = train, test = case.holdout()
        self.few = train[train["user"].isin(some(train["user"], _WARM_UP_USERS))]
        likes = test[(test["rating"] >= _LOWEST_LIKE) & test["user"].isin(train["user"])]
        likes = likes[likes["user"].isin(some(likes["user"], LISTED_USERS))]
        self.liked = likes.groupby("user")["item"].agg(list).to_dict()
        self.engine, self.small_engine = loaded(train), loaded(self.few)
        for engine in self.engine, self.small_engine:
            engine.apply_catalog(case.catalog)

    def ranked(self, top10: Callable[[int], Any], items: Callable[[Any], Any]) -> list[float]:
        """nDCG@10, and the median time of a list."""
        times, answers = zip(*(timed(partial(top10, user)) for user in self.liked), strict=True)
        lists = np.full((len(answers), 10), metrics.NO_ITEM)
        for row, found in zip(lists, map(items, answers), strict=True):
            row[: len(found)] = found
        liked = list(self.liked.values())
        offsets = np.cumsum([0, *map(len, liked)])
        terms = metrics.ranking_terms(lists, offsets, np.concatenate(liked))
        return [terms["ndcg"].mean(), median(times)]

    def next_item(self, choices: dict[str, Any]) -> float:
        """nDCG@10 for likes at the end of the log, each from all that came before it.

        A fitted model is fitted once, at the first question, and only folds in what follows.
        """
        frame = self._case.frame.sort_values("timestamp", kind="stable", ignore_index=True)
        has_history = frame["timestamp"] > frame.groupby("user")["timestamp"].transform("min")
        is_late = frame.index >= (1 - REPLAYED_SHARE) * len(frame)
        likes = frame[is_late & has_history & (frame["rating"] >= _LOWEST_LIKE)]
        likes = likes.sample(min(QUESTIONS, len(likes)), random_state=0).sort_index()
        engine, rows, known, gains = Recommender(refit_share=1e9), columns(frame), 0, 0.0
        engine.apply_catalog(self._case.catalog)
        stops = frame["timestamp"].searchsorted(likes["timestamp"])
        for user, item, stop in zip(likes["user"], likes["item"], stops, strict=True):
            if stop > known:
                engine.rate_many(*(column[known:stop] for column in rows))
            known, listed = stop, [each.item for each in engine.recommend(user, **choices).items]
            gains += 1 / np.log2(listed.index(str(item)) + 2) if str(item) in listed else 0.0
        return gains / len(likes)

    def ours(self, **choices: Any) -> Figures:
        model = choices.get("model")
        rates = Registry().create(Model, model).gives != "score" if model else not choices

        def first_answer(engine: Recommender) -> None:
            if model:
                engine.recommend(self.few["user"].iloc[0], model=model)
            else:
                engine.recommend_many(self.train["user"].unique(), **choices)

        first_answer(self.small_engine)  # imports the model, and loads its kernels
        fit, memory, _ = fit_costs(partial(first_answer, self.engine))
        ranked = self.ranked(
            lambda user: self.engine.recommend(user, **choices),
            lambda answer: [int(found.item) for found in answer.items],
        )
        ranked.append(self.next_item(choices))
        if not rates:
            return Figures(fit, memory, None, None, *ranked)
        found = self.engine.predict_detailed(*columns(self.test)[:2], model=model)
        rmse = peers.rmse(found.ratings, self.test)
        return Figures(fit, memory, rmse, found.fell_back.mean(), *ranked)

    def svd(self) -> Figures:
        from surprise import SVD

        trainset = peers.surprise_data(self.train)
        fit, memory, model = fit_costs(lambda: SVD(random_state=0).fit(trainset))
        return Figures(fit, memory, self._rmse(peers.surprise_predictions, model))

    def item_knn(self) -> Figures:
        from lenskit import recommend

        peers.lenskit_knn(self.few)
        fit, memory, model = fit_costs(lambda: peers.lenskit_knn(self.train))
        ranked = self.ranked(lambda user: recommend(model, user, 10), lambda found: found.ids())
        return Figures(fit, memory, self._rmse(peers.lenskit_predictions, model), None, *ranked)

    def _rmse(self, ask: Callable[[Any, pd.DataFrame], Any], model: Any) -> float:
        return peers.rmse(ask(model, self.test), self.test)


def models(case: Case) -> Lines:
    trial = Trial(case)
    svd = isolated(trial.svd, SECONDS_EACH) if "surprise" in case.peers else "not chosen"
    yield _line("Surprise's SVD", svd)
    knn = isolated(trial.item_knn, SECONDS_EACH) if "lenskit" in case.peers else "not chosen"
    yield _line("LensKit's ItemKNN", knn)
    note = "its fit is a first top-10 for every user"
    yield _line("default pipelines", isolated(trial.ours, SECONDS_EACH), svd, knn, note)
    for similarity in SIMILARITIES:
        found = isolated(partial(trial.ours, similarity=similarity), SECONDS_EACH)
        yield _line(f"`--similarity {similarity}`", found, svd, knn, note)
    for each in trial.engine.plugins().components:
        if each.kind == "model":
            spec = choosing(each)["model"]
            found = isolated(partial(trial.ours, model=spec), SECONDS_EACH)
            yield _line(f"`{spec}`", found, svd, knn)


def _line(
    name: str, own: Figures | str, svd: Figures | str = "", knn: Figures | str = "", note: str = ""
) -> Line:
    if isinstance(own, str):
        return [name, *[""] * (len(HEADER) - 3), own]

    def within(field: str, yardstick: Figures | str) -> str:
        if isinstance(yardstick, str):
            return ""
        ratio = getattr(own, field) / getattr(yardstick, field)
        return f"{verdict(ratio <= 10)}, {ratio:.2f}×"

    shown: list[tuple[float | None, Callable[[float], str]]] = [
        (own.rmse, "{:.4f}".format),
        (own.fell_back, "{:.1%}".format),
        (own.ndcg, "{:.4f}".format),
        (own.next_item, "{:.4f}".format),
        (own.fit, duration),
        (own.top10, duration),
        (own.memory, megabytes),
    ]
    cells = ["" if value is None else show(value) for value, show in shown]
    return [name, *cells, within("fit", svd), within("top10", knn), note]
