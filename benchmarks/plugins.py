"""Error, time and memory of the packages under plugins/, as Markdown.

    python benchmarks/plugins.py DATA [pruning|speed]

DATA holds ml-100k/ratings.csv and ml-1m/ratings.csv, with the columns user, item, rating and
timestamp. The three packages must be installed and, for `speed`, scikit-surprise.
"""

import argparse
import os
import platform
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrec import Recommender

Rows = NDArray[np.int64]
Choices = dict[str, Any]

MI, INSTANCES = "mutual-information", "instance-selection"
FOLDS = 5
WARM_UP_RATINGS = 20_000
PEARSON = {"similarity": "pearson", "combiner": "mean-centered"}

PRUNING: list[Choices] = [
    {},
    {"selector": "all"},
    {"selector": MI},
    {"selector": [f"{MI}:share=0.5", "top-k"]},
    PEARSON,
    PEARSON | {"selector": "all"},
    PEARSON | {"selector": MI},
    PEARSON | {"selector": [f"{MI}:share=0.5", "top-k"]},
    {"similarity": MI},
    {"similarity": f"{MI}:correction=false"},
    {"similarity": f"{MI}:signed=true"},
    {"model": f"{INSTANCES}:share=1,weighting=false"},
    {"model": f"{INSTANCES}:share=1"},
    {"model": f"{INSTANCES}:share=0.5"},
    {"model": f"{INSTANCES}:weighting=false"},
    {"model": INSTANCES},
    {"model": f"{INSTANCES}:strength=sum"},
    {"model": "baseline"},
]
SPEED: list[Choices] = [
    {},
    {"similarity": "msd"},
    {"similarity": "inverse-distance"},
    {"combiner": "vote"},
    {"combiner": "slope-one"},
    {"combiner": "slope-one", "similarity": "jaccard", "selector": "all"},
    {"combiner": "regression"},
    {"combiner": "regression", "similarity": "jaccard", "selector": "all"},
    {"similarity": MI},
    {"similarity": MI, "by": "user"},
    {"selector": MI},
    {"selector": MI, "by": "user"},
    {"model": INSTANCES},
    {"similarity": "spearman"},
]
BUDGETS = [("1GB", choices) for choices in SPEED] + [("64MB", {"similarity": MI})]
SURPRISE = {
    "as shipped": {},
    "by item": {"user_based": False},
    "by item, pearson_baseline": {"user_based": False, "name": "pearson_baseline"},
}


class Run(NamedTuple):
    rmse: float
    mae: float
    fell_back: float
    first: float
    """Seconds from the bare ratings to all predictions."""
    again: float
    """Seconds to predict the same pairs once more."""
    used: float = np.nan
    peak: float = np.nan


def split(path: Path, fold: int) -> tuple[Rows, Rows]:
    rows = np.loadtxt(path, delimiter=",", skiprows=1).astype(np.int64)
    held_out = np.random.default_rng(0).permutation(len(rows)) % FOLDS == fold
    return rows[~held_out], rows[held_out]


def errors(predicted: Any, test: Rows) -> tuple[float, float]:
    misses = predicted - test[:, 2]
    return float(np.sqrt(np.mean(misses**2))), float(np.abs(misses).mean())


def peak_bytes() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def measure(train: Rows, test: Rows, choices: Choices, memory: str = "1GB") -> Run:
    start = time.perf_counter()
    recommender = Recommender(memory=memory)
    recommender.rate_many(*train.T)
    predicted = recommender.predict_detailed(test[:, 0], test[:, 1], **choices)
    middle = time.perf_counter()
    recommender.predict_many(test[:, 0], test[:, 1], **choices)
    seconds = middle - start, time.perf_counter() - middle
    memories = recommender.summary().memory_used, peak_bytes()
    return Run(*errors(predicted.ratings, test), predicted.fell_back.mean(), *seconds, *memories)


def warm_up(train: Rows, choices: Choices) -> None:
    """Compile or load the kernels, which a worker does once."""
    some = train[:WARM_UP_RATINGS]
    measure(some, some[:100], choices)


def ours(path: Path, choices: Choices, memory: str) -> Run:
    train, test = split(path, 0)
    warm_up(train, choices)
    return measure(train, test, choices, memory)


def surprise(path: Path, options: Choices) -> Run:
    from surprise import Dataset, KNNBaseline, Reader

    train, test = split(path, 0)
    ratings = [(user, item, float(rating), None) for user, item, rating, _ in train.tolist()]
    trainset, pairs = Dataset(Reader()).construct_trainset(ratings), test[:, :2].tolist()
    start = time.perf_counter()
    model = KNNBaseline(sim_options=options, verbose=False).fit(trainset)
    fitted = time.perf_counter()
    predicted = [model.predict(user, item).est for user, item in pairs]
    end = time.perf_counter()
    return Run(*errors(predicted, test), np.nan, end - start, end - fitted, peak=peak_bytes())


def alone(function: Callable[..., Run], *arguments: object) -> Run:
    """Run in a new process, so that the peak memory is this run's own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def flags(choices: Choices) -> str:
    words = [f"--{key} {each}" for key, given in choices.items() for each in np.ravel(given)]
    return f"`{' '.join(words)}`" if words else "the default pipeline"


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*titles: str) -> None:
    row(*titles)
    print("|---" + "|--:" * (len(titles) - 1) + "|")


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.0f} MB"


def pruning(data: Path) -> None:
    print(f"MovieLens 100K, the mean of {FOLDS} random folds of 20,000 predictions.\n")
    header("Pipeline", "RMSE", "MAE", "Fallback", "First", "Again")
    folds = [split(data / "ml-100k" / "ratings.csv", fold) for fold in range(FOLDS)]
    for choices in PRUNING:
        warm_up(folds[0][0], choices)
        run = Run(*np.mean([measure(*fold, choices) for fold in folds], axis=0))
        seconds = f"{run.first:.2f} s", f"{run.again:.2f} s"
        row(flags(choices), f"{run.rmse:.3f}", f"{run.mae:.3f}", f"{run.fell_back:.1%}", *seconds)


def speed(data: Path) -> None:
    print("MovieLens 1M, predicting a random 20% from the rest. One run each.\n")
    header("Pipeline", "RMSE", "First", "Again", "Speed-up", "Kept / budget", "Process peak")
    path, fastest = data / "ml-1m" / "ratings.csv", np.inf

    def report(label: str, run: Run, speed_up: str = "", kept: str = "") -> None:
        seconds = f"{run.first:.1f} s", f"{run.again:.1f} s"
        row(label, f"{run.rmse:.3f}", *seconds, speed_up, kept, megabytes(run.peak))

    for name, options in SURPRISE.items():
        run = alone(surprise, path, options)
        fastest = min(fastest, run.first)
        report(f"Surprise KNNBaseline, {name}", run)
    for memory, choices in BUDGETS:
        run = alone(ours, path, choices, memory)
        kept = f"{megabytes(run.used)} / {memory[:-2]} {memory[-2:]}"
        report(flags(choices), run, f"{fastest / run.first:.1f}×", kept)
    print("\nSpeed-up compares First with Surprise's lowest, which leaves out loading the ratings.")


def main() -> None:
    parts = {"pruning": pruning, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder that holds ml-100k/ and ml-1m/")
    parser.add_argument("part", nargs="?", choices=parts, help="only this table")
    arguments = parser.parse_args()
    for name in [arguments.part] if arguments.part else parts:
        parts[name](arguments.data)
        print(
            "\nFirst runs from loading the ratings to the last prediction, any fit included. Again "
            f"repeats the\npredictions. {os.cpu_count()} cores, {platform.machine()}, "
            f"Python {platform.python_version()}.\n"
        )


if __name__ == "__main__":
    main()
