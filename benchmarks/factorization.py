"""`bayesian-mf` beside myFM, on one random 80/20 split of each set, as Markdown.

    pip install myfm 'setuptools<80' . ./plugins/streamrec-factors
    python benchmarks/factorization.py DATA [SET ...]

DATA holds ml-100k/ratings.csv and ml-1m/ratings.csv. Each time runs from the arrays of training
ratings to the last prediction.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from streamrec import Recommender
from streamrec.evaluation import splits

Rows = NDArray[np.int64]

RANKS = {"ml-100k": 10, "ml-1m": 24}
SWEEPS, AVERAGED = 120, 110


def ours(train: Rows, test: Rows) -> Any:
    recommender = Recommender()
    recommender.rate_many(*train.T)
    return recommender.predict_many(test[:, 0], test[:, 1], model="bayesian-mf")


def myfm(train: Rows, test: Rows, rank: int) -> Any:
    """Features: the user, the user's items, the item and its raters, each with its own prior."""
    from myfm import MyFMRegressor, RelationBlock

    shape = np.vstack([train, test])[:, :2].max(axis=0) + 1
    rated = sparse.csr_matrix((np.ones(len(train)), train[:, :2].T), tuple(shape))
    features = []
    for table in rated, rated.T.tocsr():
        unit = sparse.diags(np.maximum(table.getnnz(axis=1), 1) ** -0.5) @ table
        features.append(sparse.hstack([sparse.identity(table.shape[0]), unit], format="csr"))

    def blocks(rows: Rows) -> list[Any]:
        return [RelationBlock(rows[:, side], features[side]) for side in (0, 1)]

    model = MyFMRegressor(rank, random_seed=0).fit(
        None,
        train[:, 2].astype(np.float64),
        X_rel=blocks(train),
        group_shapes=[*shape, *shape[::-1]],
        n_iter=SWEEPS,
        n_kept_samples=AVERAGED,
    )
    return model.predict(None, blocks(test)).clip(train[:, 2].min(), train[:, 2].max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder that holds the sets")
    parser.add_argument("sets", nargs="*", default=list(RANKS))
    parser.add_argument("--seed", type=int, default=0, help="of the split")
    arguments = parser.parse_args()
    print("| Set | Model | RMSE | Time | CPU time |\n|---|---|--:|--:|--:|")
    for name in arguments.sets:
        rows = np.loadtxt(
            arguments.data / name / "ratings.csv", np.int64, delimiter=",", skiprows=1
        )
        train, test = (rows[part] for part in splits.holdout(len(rows), seed=arguments.seed))
        ours(train[:20_000], train[:10])  # compiles or loads the kernels, as a worker does once
        for model, run, more in ("`bayesian-mf`", ours, ()), ("myFM", myfm, (RANKS[name],)):
            start, cpu = time.perf_counter(), time.process_time()
            rmse = np.sqrt(np.mean((run(train, test, *more) - test[:, 2]) ** 2))
            seconds = f"{time.perf_counter() - start:.1f} s | {time.process_time() - cpu:.1f} s"
            print(f"| {name} | {model} | {rmse:.4f} | {seconds} |", flush=True)


if __name__ == "__main__":
    main()
