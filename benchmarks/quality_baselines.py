"""Simple recommenders for shops, written without the engine, on a replay of `quality_sets`.

Each yields every item's score for each question in turn, from the events before it alone.
"""

from collections.abc import Iterator

import numpy as np
from quality_sets import moments
from scipy.sparse import csr_array

from streamrec.evaluation import Dataset
from streamrec.evaluation.protocols import Fold
from streamrec.plugin import Floats, Ints

N = 10
DAY = 86_400


class Log:
    """The rows in the order of the replay."""

    def __init__(self, data: Dataset, fold: Fold) -> None:
        order = np.concatenate([fold.train, fold.stream])
        self.users, self.items, self.times = data.users[order], data.items[order], data.times[order]
        self.shape = int(self.users.max()) + 1, int(self.items.max()) + 1
        self.questions = list(
            zip(fold.questions.users, len(fold.train) + moments(fold), strict=True)
        )
        """Who asks, and how many rows are known."""
        self._by_user = np.argsort(self.users, kind="stable")
        self._starts = self.users[self._by_user].searchsorted(np.arange(self.shape[0] + 1))
        is_new = (np.diff(self.times[self._by_user], prepend=-1) != 0).astype(np.int64)
        self.steps = np.empty(len(order), np.int64)
        """Rises by 1 with each later timestamp of the same user."""
        self.steps[self._by_user] = is_new.cumsum()

    def history(self, user: int, known: int) -> tuple[Ints, Ints]:
        """The user's items, oldest first, and how many steps ago each was."""
        rows = self._by_user[self._starts[user] : self._starts[user + 1]]
        rows = rows[rows < known]
        return self.items[rows], self.steps[rows[-1]] - self.steps[rows]

    def counts(self, items: Ints, weights: Floats | None = None) -> Floats:
        return np.bincount(items, weights, self.shape[1]).astype(np.float64)

    def lists(self, scores: Iterator[Floats]) -> tuple[Ints, Ints]:
        """The best items of all, and the best of those that the user has not met."""
        with_repeats, new = [], []
        for (user, known), row in zip(self.questions, scores, strict=True):
            with_repeats.append(_best(row))
            row[self.history(user, known)[0]] = -np.inf
            new.append(_best(row))
        return np.array(with_repeats), np.array(new)


def _best(scores: Floats) -> Ints:
    best = np.argpartition(-scores, N)[:N]
    return best[np.argsort(-scores[best])]


def best_sellers(log: Log, half_life: float) -> Iterator[Floats]:
    growth = np.exp2((log.times - log.times.max()) / (half_life * DAY))
    sales, counted = np.zeros(log.shape[1]), 0
    for _, known in log.questions:
        np.add.at(sales, log.items[counted:known], growth[counted:known])
        counted = known
        yield sales / sales.max()


def most_bought(log: Log) -> Iterator[Floats]:
    """Best sellers break ties."""
    for question, sales in zip(log.questions, best_sellers(log, 14), strict=True):
        yield log.counts(log.history(*question)[0]) + sales / 2


def tifu_knn(log: Log, own_share: float, refit_every: int = 50) -> Iterator[Floats]:
    """After Hu et al. 2020: the user's decayed counts, mixed with the 300 nearest users' mean.

    The user's own vector is always current. The others' are made again every so many questions.
    """
    for asked, (user, known) in enumerate(log.questions):
        if asked % refit_every == 0:
            users, steps, latest = log.users[:known], log.steps[:known], np.zeros(log.shape[0], int)
            np.maximum.at(latest, users, steps)
            vectors = csr_array(
                (0.9 ** (latest[users] - steps), (users, log.items[:known])), log.shape
            )
            vectors.data /= np.sqrt(vectors.power(2).sum(axis=1)).repeat(np.diff(vectors.indptr))
            by_item = vectors.T.tocsr()
        items, ago = log.history(user, known)
        own = log.counts(items, 0.9**ago)
        own /= np.linalg.norm(own)
        alike = own[items := np.unique(items)] @ by_item[items]
        alike[user] = 0
        nearest = np.argpartition(-alike, 300)[:300]
        nearest = nearest[alike[nearest] > 0]
        yield own_share * own + (1 - own_share) * vectors[nearest].sum(axis=0) / max(
            len(nearest), 1
        )


def sequential_rules(log: Log) -> Iterator[Floats]:
    """After Ludewig and Jannach 2018, with reminders of the user's own items. For clicks.

    j gains 1 / d each time that it follows i by d ≤ 10 clicks. Scores are shares of i's total.
    """
    rules, learned = np.zeros((log.shape[1], log.shape[1]), np.float32), 0
    paths: dict[int, list[int]] = {}
    for user, known in log.questions:
        for who, item in zip(
            log.users[learned:known].tolist(), log.items[learned:known].tolist(), strict=True
        ):
            path = paths.setdefault(who, [])
            for distance, earlier in enumerate(path[:-11:-1], 1):
                rules[earlier, item] += 1 / distance
            path.append(item)
        learned, (items, ago) = known, log.history(user, known)
        rows = rules[items[:-4:-1]]
        shares = rows / np.maximum(rows.sum(axis=1, keepdims=True), 1e-9)
        yield 0.4 ** np.arange(len(rows)) @ shares + log.counts(items, 0.1 * 0.5**ago)


def cornac_tifuknn(log: Log) -> Iterator[Floats]:
    """As shipped. It is fitted before the first question, and gets the user's current baskets."""
    from cornac.data import BasketDataset
    from cornac.models import TIFUKNN

    known = log.questions[0][1]
    baskets = log.steps[:known] * log.shape[0] + log.users[:known]
    rows = zip(
        log.users[:known].tolist(), baskets.tolist(), log.items[:known].tolist(), strict=True
    )
    numbers = {item: item for item in range(log.shape[1])}
    model = TIFUKNN().fit(BasketDataset.build(list(rows), global_iid_map=numbers))
    for user, known in log.questions:
        items, ago = log.history(user, known)
        history = np.split(items, np.flatnonzero(np.diff(ago)) + 1)
        yield model.score(0, [basket.tolist() for basket in history]).astype(np.float64)
