"""Other libraries' recommenders on a fold of `streamrec.evaluation`, with their shipped options."""

import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.linalg import lapack
from scipy.sparse import csr_matrix

from streamrec.evaluation import Dataset
from streamrec.evaluation.metrics import NO_ITEM
from streamrec.evaluation.protocols import Fold
from streamrec.plugin import Floats, Ints, Mask

N = 10
REFIT_SHARE = 0.01
EASE_PENALTY = 500

Rank = Callable[[csr_matrix, Ints], Ints]
"""A user's live row and the items to leave out, to the best N items."""
Ranker = Callable[[csr_matrix], Rank]


def cosine(matrix: csr_matrix) -> Rank:
    from implicit.nearest_neighbours import CosineRecommender

    model = CosineRecommender()
    with warnings.catch_warnings(action="ignore"):  # on a conversion of its own
        model.fit(matrix, show_progress=False)

    def rank(row: csr_matrix, seen: Ints) -> Ints:
        items, _ = model.recommend(0, row, N + len(seen), filter_already_liked_items=False)
        return items[~np.isin(items, seen)][:N]

    return rank


def als(matrix: csr_matrix) -> Rank:
    from implicit.cpu.als import AlternatingLeastSquares

    model = AlternatingLeastSquares(random_state=0)
    model.fit(matrix, show_progress=False)
    return lambda row, seen: model.recommend(0, row, N, filter_items=seen, recalculate_user=True)[0]


def ease(matrix: csr_matrix) -> Rank:
    """Steck's closed form: item j scores −Σ_i P[i, j] / P[j, j], with P = (XᵀX + λI)⁻¹."""
    known = np.flatnonzero(matrix.getnnz(axis=0))
    x = matrix[:, known].astype(np.float32)
    if x.shape[0] < x.shape[1] / 2:  # Woodbury's identity inverts the smaller side.
        weights = -(x.T @ (_ridge_inverse(x @ x.T) @ x))
        weights[np.diag_indices(len(known))] += 1
    else:
        weights = _ridge_inverse(x.T @ x)
    weights /= -weights.diagonal()

    def rank(row: csr_matrix, seen: Ints) -> Ints:
        scores = weights[np.isin(known, row.indices)].sum(axis=0)
        scores[np.isin(known, seen)] = -np.inf
        best = np.argpartition(-scores, N)[:N]
        return known[best[np.argsort(-scores[best])]]

    return rank


def _ridge_inverse(gram: csr_matrix) -> Floats:
    dense = gram.toarray(order="F")
    dense[np.diag_indices(len(dense))] += EASE_PENALTY
    upper, _ = lapack.spotri(lapack.spotrf(dense, overwrite_a=True)[0], overwrite_c=True)
    return np.ascontiguousarray(upper + np.triu(upper, 1).T)


def lists(ranker: Ranker, data: Dataset, fold: Fold, used: Mask) -> Ints:
    """Each question's list. The `used` rows count as ones; no rated item is listed.

    The model is refitted along a replay, and always gets the user's history up to the moment.
    """
    arrival = np.full(len(data), len(data))
    arrival[fold.train], arrival[fold.stream] = -1, np.arange(len(fold.stream))
    shape, users = (data.users.max() + 1, data.items.max() + 1), fold.questions.users
    moments = fold.steps[fold.steps[:, 3].searchsorted(np.arange(len(users)), "right"), 1]
    starts = data.users.searchsorted(np.arange(shape[0] + 1))
    stride, fitted_at = round(REFIT_SHARE * len(data)), None
    found = np.full((len(users), N), NO_ITEM)
    for question, (user, moment) in enumerate(zip(users, moments, strict=True)):
        if fitted_at != (due := moment // stride * stride):
            rows, fitted_at = used & (arrival < due), due
            cells = data.users[rows], data.items[rows]
            rank = ranker(csr_matrix((np.ones(rows.sum()), cells), shape))
        own = starts[user] + np.flatnonzero(arrival[starts[user] : starts[user + 1]] < moment)
        items = data.items[own[used[own]]]
        row = csr_matrix((np.ones(len(items)), items, [0, len(items)]), (1, shape[1]))
        best = rank(row, data.items[own])
        found[question, : len(best)] = best
    return found


def surprise_knn(data: Dataset, fold: Fold) -> Floats:
    from surprise import Dataset as Ratings
    from surprise import KNNBaseline, Reader

    reader = Reader(rating_scale=(data.scale.low, data.scale.high))
    options = {"name": "pearson_baseline", "user_based": False}
    model = KNNBaseline(sim_options=options, verbose=False)
    model.fit(Ratings.load_from_df(_frame(data, fold.train), reader).build_full_trainset())
    cells = zip(data.users[fold.predicted], data.items[fold.predicted], strict=True)
    return np.array([model.predict(user, item).est for user, item in cells])


def lenskit_knn(data: Dataset, fold: Fold) -> Floats:
    from lenskit import predict
    from lenskit.data import ItemList, from_interactions_df
    from lenskit.knn import ItemKNNScorer
    from lenskit.pipeline import predict_pipeline

    pipeline = predict_pipeline(ItemKNNScorer())
    pipeline.train(from_interactions_df(_frame(data, fold.train)))
    asked = _frame(data, fold.predicted).groupby("user_id")["item_id"]
    ratings = [predict(pipeline, u, ItemList(item_ids=i.to_numpy())).scores() for u, i in asked]
    return data.scale.clip(np.concatenate(ratings))


def _frame(data: Dataset, rows: Ints) -> pd.DataFrame:
    columns = {"user_id": data.users, "item_id": data.items, "rating": data.ratings}
    return pd.DataFrame({name: column[rows] for name, column in columns.items()})
