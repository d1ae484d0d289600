"""The default pipelines beside other libraries on the same splits, as Markdown tables.

    python benchmarks/quality.py DATA [TABLE ...] [--peer-cache FILE]

DATA holds a folder for each set, with a ratings.csv or ratings.dat.
docs/internals/quality.md has the method.
"""

import argparse
import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import quality_ablation as variants
import quality_peers as peers

from streamrec.builtin.pipelines import Task
from streamrec.evaluation import Dataset, Holdout, Protocol, Replay, metrics, splits
from streamrec.evaluation.engines import Engines, PipelineChecker
from streamrec.evaluation.jobs import Answers, Job, run_job
from streamrec.evaluation.protocols import Fold
from streamrec.plugin import Floats, Ints
from streamrec.settings import Choices

FEWER_QUERIES = 2_000
COSINE = "implicit, CosineRecommender"
RANKERS = {COSINE: peers.cosine, "implicit, ALS": peers.als, "EASE": peers.ease}
PREDICTORS = {"Surprise, KNNBaseline": peers.surprise_knn, "LensKit, ItemKNN": peers.lenskit_knn}

Rows = Iterator[tuple[str, float]]


@dataclass
class PeerCache:
    """The peers take most of the time, and no change to streamrec's components moves them."""

    path: Path | None

    def get(self, key: str, measure: Callable[[], float]) -> float:
        if not self.path:
            return measure()
        if key not in self._read():
            value = measure()
            self.path.write_text(json.dumps(self._read() | {key: value}, indent=1))
        return self._read()[key]

    def _read(self) -> dict[str, float]:
        return json.loads(self.path.read_text()) if self.path and self.path.exists() else {}


@dataclass
class Trial:
    """One set of ratings under one protocol."""

    name: str
    data: Dataset
    protocol: Protocol
    cache: PeerCache

    @cached_property
    def fold(self) -> Fold:
        (fold,) = self.protocol.divide(self.data)
        return fold

    def varied(self, label: str, data: Dataset, protocol: Protocol) -> "Trial":
        return Trial(f"{self.name}/{label}", data, protocol, self.cache)

    def earlier(self, protocol: Protocol) -> "Trial":
        """The part of the stream on which the defaults were chosen."""
        rows = splits.by_time(self.data.times).train
        return self.varied("earlier", self.data.take(rows), protocol)

    def ndcg(self, choices: Choices) -> float:
        return self._ndcg(self._answers("recommend", choices).lists)

    def rmse(self, choices: Choices) -> float:
        return self._rmse(self._answers("predict", choices).ratings)

    def peer_ndcg(self, peer: str) -> float:
        """A peer is given the likes. The cosine also gets every rating, and the better counts."""

        def run(rows: str) -> float:
            used = self.data.likes | (rows == "all")
            return self.cache.get(
                f"{self.name}/{peer}/{rows}",
                lambda: self._ndcg(peers.lists(RANKERS[peer], self.data, self.fold, used)),
            )

        both = peer == COSINE and not self.data.likes.all()
        return max(map(run, ["likes", "all"] if both else ["likes"]))

    def peer_rmse(self, peer: str) -> float:
        return self.cache.get(
            f"{self.name}/{peer}", lambda: self._rmse(PREDICTORS[peer](self.data, self.fold))
        )

    def _answers(self, task: Task, choices: Choices) -> Answers:
        engines = Engines.of(self.data, [variants], {})
        pipeline = PipelineChecker(engines).check("", choices, [task])
        answers = run_job(Job(self.data, self.fold, engines, pipeline, peers.N))
        if not isinstance(answers, Answers):
            raise answers
        return answers

    def _ndcg(self, lists: Ints) -> float:
        questions = self.fold.questions
        return float(
            metrics.ranking_terms(lists, questions.offsets, questions.liked)["ndcg"].mean()
        )

    def _rmse(self, ratings: Floats) -> float:
        terms = metrics.rating_terms(ratings, self.data.ratings[self.fold.predicted])
        return metrics.average("rmse", terms["rmse"])


def changed(data: Dataset, **columns: Floats | None) -> Dataset:
    """The same users and items with other `ratings` or `timestamps`, on an inferred scale."""
    users, items = data.events.users.tolist(), data.events.items.tolist()
    given = {"ratings": data.ratings, "timestamps": data.times} | columns
    return Dataset.from_columns(users, items, **given)


def replay(trial: Trial) -> Rows:
    """nDCG@10 in a replay of the last 20%"""
    yield "streamrec, default", trial.ndcg({})
    yield "streamrec, `trending`", trial.ndcg({"model": "trending"})
    for peer in RANKERS:
        yield peer, trial.peer_ndcg(peer)


def undated(trial: Trial) -> Rows:
    """nDCG@10 on a random hold-out of 20%, without timestamps"""
    trial = trial.varied("undated", changed(trial.data, timestamps=None), Holdout())
    yield "streamrec, default", trial.ndcg({})
    yield "streamrec, without `budget`", trial.ndcg({"selector": "top-k:k=100"})
    yield "streamrec, `popular`", trial.ndcg({"model": "popular"})
    yield COSINE, trial.peer_ndcg(COSINE)


def scales(trial: Trial) -> Rows:
    """nDCG@10 in a replay, with the ratings recast"""
    data, rng = trial.data, np.random.default_rng(0)
    places = data.scale.place(data.ratings)
    plays = np.ceil(np.exp(rng.normal(4 * places - 1, 1.5)))
    slider = np.clip(20 * places - 10 + rng.uniform(-1, 1, len(data)), -10, 10)
    for label, recast in {
        "likes only": changed(data.take(np.flatnonzero(data.likes)), ratings=None),
        "play counts": changed(data, ratings=plays),
        "continuous": changed(data, ratings=slider),
    }.items():
        varied = trial.varied(label, recast, Replay(queries=FEWER_QUERIES))
        yield f"{label}: streamrec, default", varied.ndcg({})
        yield f"{label}: {COSINE}", varied.peer_ndcg(COSINE)


def ratings(trial: Trial) -> Rows:
    """RMSE on a random hold-out of 20%"""
    trial = trial.varied("holdout", trial.data, Holdout())
    yield "streamrec, default", trial.rmse({})
    yield "streamrec, `baseline`", trial.rmse({"model": "baseline"})
    for peer in PREDICTORS:
        yield peer, trial.peer_rmse(peer)


def ablation(trial: Trial) -> Rows:
    """nDCG@10 in a replay within the earlier 80%"""
    trial = trial.earlier(Replay(queries=FEWER_QUERIES))
    for label, choices in variants.RECOMMEND.items():
        yield label, trial.ndcg(choices)


def rating_ablation(trial: Trial) -> Rows:
    """RMSE on a random hold-out within the earlier 80%"""
    trial = trial.earlier(Holdout())
    for label, choices in variants.PREDICT.items():
        yield label, trial.rmse(choices)


TABLES = {t.__name__: t for t in (replay, undated, scales, ratings, ablation, rating_ablation)}


def print_table(table: Callable[[Trial], Rows], trials: list[Trial]) -> None:
    rows: dict[str, list[float]] = {}
    for trial in trials:
        for label, value in table(trial):
            rows.setdefault(label, []).append(value)
            print(f"{table.__name__}, {trial.name}, {label}: {value:.4f}", file=sys.stderr)
    titles = [*(trial.name for trial in trials), "geometric mean"]
    print(f"{table.__doc__}\n\n| | {' | '.join(titles)} |\n|---|{'--:|' * len(titles)}")
    for label, values in rows.items():
        mean = geometric_mean(values) if all(values) else 0.0
        print(f"| {label} | {' | '.join(f'{value:.4f}' for value in [*values, mean])} |")
    print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path, help="a folder with a subfolder for each set")
    parser.add_argument("tables", nargs="*", help=f"of {', '.join(TABLES)}; by default all")
    parser.add_argument("--peer-cache", type=Path, help="keep the peers' figures in this file")
    args = parser.parse_args()
    for name in set(args.tables) - TABLES.keys():
        parser.error(f"there is no table {name!r}; choose from {', '.join(TABLES)}")
    files = sorted(path for end in ("csv", "dat") for path in args.data.glob(f"*/ratings.{end}"))
    if not files:
        parser.error(f"no subfolder of {args.data} has a ratings.csv or ratings.dat")
    cache = PeerCache(args.peer_cache)
    trials = [Trial(path.parent.name, Dataset.read(path), Replay(), cache) for path in files]
    for name in args.tables or TABLES:
        print_table(TABLES[name], trials)


if __name__ == "__main__":
    main()
