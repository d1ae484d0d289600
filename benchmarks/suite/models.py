"""Every installed model on one random 80/20 split, each in a process of its own."""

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
    timed,
    verdict,
    with_memory,
)
from streamrec import Recommender
from streamrec.evaluation import metrics
from streamrec.plugin import Model
from streamrec.plugin.registry import Registry

HEADER = (
    *("Set", "Model", "RMSE", "Fell back", "nDCG@10", "Fit", "Top-10", "Peak memory added"),
    *("Fit within 10× SVD's", "Top-10 within 10× ItemKNN's", "Notes"),
)
LISTED_USERS = 500
SECONDS_EACH = 90
_WARM_UP_USERS = 200
_LOWEST_LIKE = 4


class Figures(NamedTuple):
    fit: float
    memory: int
    rmse: float | None
    fell_back: float | None = None
    ndcg: float | None = None
    top10: float | None = None


class Trial:
    def __init__(self, case: Case) -> None:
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

    def ours(self, model: str | None) -> Figures:
        rates = not model or Registry().create(Model, model).gives != "score"

        def first_answer(engine: Recommender) -> None:
            if model:
                engine.recommend(self.few["user"].iloc[0], model=model)
            else:
                engine.recommend_many(self.train["user"].unique())

        first_answer(self.small_engine)  # imports the model, and loads its kernels
        fit, memory, _ = with_memory(partial(first_answer, self.engine))
        ranked = self.ranked(
            lambda user: self.engine.recommend(user, model=model),
            lambda answer: [int(found.item) for found in answer.items],
        )
        if not rates:
            return Figures(fit, memory, None, None, *ranked)
        found = self.engine.predict_detailed(*columns(self.test)[:2], model=model)
        rmse = peers.rmse(found.ratings, self.test)
        return Figures(fit, memory, rmse, found.fell_back.mean(), *ranked)

    def svd(self) -> Figures:
        from surprise import SVD

        trainset = peers.surprise_data(self.train)
        fit, memory, model = with_memory(lambda: SVD(random_state=0).fit(trainset))
        return Figures(fit, memory, self._rmse(peers.surprise_predictions, model))

    def item_knn(self) -> Figures:
        from lenskit import recommend

        peers.lenskit_knn(self.few)
        fit, memory, model = with_memory(lambda: peers.lenskit_knn(self.train))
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
    yield _line(
        "default pipelines", isolated(partial(trial.ours, None), SECONDS_EACH), svd, knn, note
    )
    for each in trial.engine.plugins().components:
        if each.kind == "model":
            spec = choosing(each)["model"]
            found = isolated(partial(trial.ours, spec), SECONDS_EACH)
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
        (own.fit, duration),
        (own.top10, duration),
        (own.memory, megabytes),
    ]
    cells = ["" if value is None else show(value) for value, show in shown]
    return [name, *cells, within("fit", svd), within("top10", knn), note]
