"""The other libraries, each imported only when it is used."""

import warnings
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix

from benchmarks.suite.case import Case
from streamrec.plugin import Floats
from streamrec.threads import THREADS

NAMES = ("implicit", "similaripy", "lenskit", "rtrec", "river", "surprise")
INSTALLED = [name for name in NAMES if find_spec(name)]
K = 100


class Matrix(NamedTuple):
    ratings: csr_matrix
    users: pd.Index
    items: pd.Index

    @classmethod
    def of(cls, frame: pd.DataFrame, dtype: type = np.float64) -> "Matrix":
        (rows, users), (places, items) = pd.factorize(frame["user"]), pd.factorize(frame["item"])
        return cls(csr_matrix((frame["rating"].to_numpy(dtype), (rows, places))), users, items)


class Lists(NamedTuple):
    """Each item's nearest items, as a row."""

    similarities: csr_matrix
    matrix: Matrix

    def recommend(self, users: list[Any]) -> Any:
        own = self.matrix.ratings[self.matrix.users.get_indexer(users)]
        scores = (own @ self.similarities).toarray()
        scores[own.nonzero()] = 0
        return np.argpartition(-scores, 10)[:, :10]


def implicit_knn(ratings: csr_matrix, k: int = K + 1) -> Any:
    """Like similaripy, it counts an item among its own neighbours."""
    from implicit.nearest_neighbours import CosineRecommender

    model = CosineRecommender(K=k, num_threads=THREADS)
    with warnings.catch_warnings(action="ignore"):  # on a conversion of its own
        model.fit(ratings, show_progress=False)
    return model


def _implicit_lists(frame: pd.DataFrame) -> Lists:
    matrix = Matrix.of(frame)
    return Lists(implicit_knn(matrix.ratings).similarity, matrix)


def _similaripy_lists(frame: pd.DataFrame) -> Lists:
    from similaripy import cosine

    matrix = Matrix.of(frame, np.float32)
    options = {"verbose": False, "format_output": "csr", "num_threads": THREADS}
    return Lists(cosine(matrix.ratings.T, k=K + 1, **options), matrix)


def _lenskit_lists(frame: pd.DataFrame) -> Lists:
    """Its cosine is of ones or of centred ratings: the same work, but other numbers."""
    from lenskit.knn import ItemKNNScorer

    data, model = _lenskit_data(frame), ItemKNNScorer(save_nbrs=K, feedback="implicit")
    model.train(data)
    matrix = Matrix(data.interactions().matrix().scipy(), data.users.index, data.items.index)
    return Lists(model.sim_matrix.to_scipy(), matrix)


BUILDERS = {"similaripy": _similaripy_lists, "implicit": _implicit_lists, "lenskit": _lenskit_lists}


def contenders(case: Case) -> list[str]:
    """The chosen builders, imported; only the fastest, once this run has raced them on the set."""
    record = case.shared / f"fastest-{case.name}"
    chosen = [record.read_text()] if record.exists() else case.peers
    names = [name for name in BUILDERS if name in chosen]
    for name in names:
        import_module("lenskit.knn" if name == "lenskit" else name)
    return names


def fastest(case: Case, seconds: dict[str, float]) -> str:
    name = min(seconds.keys() & BUILDERS.keys(), key=seconds.__getitem__)
    (case.shared / f"fastest-{case.name}").write_text(name)
    return name


def _lenskit_data(frame: pd.DataFrame) -> Any:
    from lenskit.data import from_interactions_df

    named = frame[["user", "item", "rating"]].set_axis(["user_id", "item_id", "rating"], axis=1)
    return from_interactions_df(named)


def lenskit_knn(train: pd.DataFrame) -> Any:
    """A trained pipeline that both ranks and predicts."""
    from lenskit.knn import ItemKNNScorer
    from lenskit.pipeline import topn_pipeline

    pipeline = topn_pipeline(ItemKNNScorer(), predicts_ratings=True)
    pipeline.train(_lenskit_data(train))
    return pipeline


def lenskit_predictions(pipeline: Any, test: pd.DataFrame) -> Floats:
    from lenskit import predict
    from lenskit.data import ItemList

    items, ratings = test["item"].to_numpy(), np.empty(len(test))
    for user, rows in test.groupby("user").indices.items():
        ratings[rows] = predict(pipeline, user, ItemList(item_ids=items[rows])).scores()
    return ratings.clip(1, 5)


def surprise_data(train: pd.DataFrame) -> Any:
    from surprise import Dataset, Reader

    ratings = Dataset.load_from_df(train[["user", "item", "rating"]], Reader(rating_scale=(1, 5)))
    return ratings.build_full_trainset()


def surprise_knn(trainset: Any) -> Any:
    from surprise import KNNBaseline

    options = {"name": "pearson_baseline", "user_based": False}
    return KNNBaseline(sim_options=options, verbose=False).fit(trainset)


def surprise_predictions(model: Any, test: pd.DataFrame) -> Floats:
    cells = zip(test["user"].tolist(), test["item"].tolist(), strict=True)
    return np.array([model.predict(user, item).est for user, item in cells])


def rmse(predicted: Floats, test: pd.DataFrame) -> float:
    return float(np.sqrt(np.mean((predicted - test["rating"].to_numpy()) ** 2)))
