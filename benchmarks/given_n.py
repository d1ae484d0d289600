"""The Given-5/10/20 experiment for user Pearson, fmm and decoupling, as Markdown.

    python benchmarks/given_n.py DATA [--seeds 3]

DATA holds ml-100k/ratings.csv, with the columns user, item, rating and timestamp. The package
plugins/streamrec-mixtures must be installed.
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np

from streamrec.errors import StreamrecError
from streamrec.evaluation import Dataset, GivenN, evaluate
from streamrec.settings import Choices

USERS, ITEMS = 500, 1000
TRAINING_USERS = 100, 200
GIVEN = 5, 10, 20
METHODS: dict[str, Choices] = {
    "user Pearson": {
        "by": "user",
        "similarity": "pearson:center=overall,shrink=0,min_support=2",
        "selector": "top-k:k=40",
        "combiner": "mean-centered",
    },
    "fmm": {"model": "fmm"},
    "decoupling": {"model": "decoupling"},
}


def cut(data: Dataset) -> Dataset:
    """The first users by id, and the items that they rated most."""
    first = np.argsort([int(name) for name in data.events.users.names])[:USERS]
    theirs = np.isin(data.users, first)
    most_rated = np.argsort(-np.bincount(data.items[theirs]), kind="stable")[:ITEMS]
    return data.take(np.flatnonzero(theirs & np.isin(data.items, most_rated)))


def errors(data: Dataset, protocol: GivenN) -> dict[str, float]:
    """The MAE of each method, and of the baseline."""
    result = evaluate(data, METHODS, protocol=protocol, metrics="rating")
    return {row.name: row.metrics["mae"].value for row in result.doing("predict")}


def report(data: Dataset, seeds: int) -> None:
    users, items = len(data.events.users.names), len(data.events.items.names)
    print(
        f"{len(data):,} ratings by {users:,} users of {items:,} items; mean MAE of {seeds} splits\n"
    )
    names = [*METHODS, "baseline"]
    print("| Training users | Given |", " | ".join(names), "| Best first | Splits in that order |")
    print("|---" * (len(names) + 4) + "|")
    for training, given in product(TRAINING_USERS, GIVEN):
        runs = [
            errors(data, GivenN(given=given, train_users=training, seed=seed))
            for seed in range(seeds)
        ]
        means = {name: float(np.mean([run[name] for run in runs])) for name in names}
        order = sorted(METHODS, key=means.__getitem__)
        agreeing = sum(sorted(METHODS, key=run.__getitem__) == order for run in runs)
        figures = [f"{mean:.3f}" for mean in means.values()]
        cells = [training, given, *figures, ", ".join(order), f"{agreeing} of {seeds}"]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="a folder that holds ml-100k/ratings.csv")
    parser.add_argument("--seeds", type=int, default=3, help="how many random splits to average")
    arguments = parser.parse_args()
    if arguments.seeds < 1:
        parser.error("--seeds must be at least 1")
    try:
        report(cut(Dataset.read(arguments.data / "ml-100k" / "ratings.csv")), arguments.seeds)
    except StreamrecError as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
