"""Seeded ways to divide rows into those to learn from and those to be tested on.

All take and return plain arrays, so any recommender can be measured on the same division.
"""

from typing import NamedTuple

import numpy as np

from streamrec.plugin import Floats, Ints, Mask

TEST_SHARE = 0.2
MAX_QUERIES = 20_000


class Split(NamedTuple):
    """Row numbers, rising."""

    train: Ints
    test: Ints

    @classmethod
    def of(cls, is_test: Mask) -> "Split":
        return cls(np.flatnonzero(~is_test), np.flatnonzero(is_test))


class Given(NamedTuple):
    """The training users' rows, and the other users' rows to reveal and to predict."""

    train: Ints
    revealed: Ints
    test: Ints


class Schedule(NamedTuple):
    """A replay. At position p a recommender knows the rows `order[:p]`, and meets `order[p]`."""

    order: Ints
    start: int
    """The first position that may be tested."""
    asked: Ints
    """The positions before which to ask for a list, rising. Each begins a step with a like."""
    predicted: Ints
    """The positions of the ratings to predict, rising."""


class Questions(NamedTuple):
    """Lists to ask for. `users[q]` should get the items `liked[offsets[q]:offsets[q + 1]]`."""

    users: Ints
    offsets: Ints
    liked: Ints
    rows: Ints
    """One held-out row of each question."""

    @classmethod
    def each(cls, users: Ints, items: Ints, rows: Ints) -> "Questions":
        """One question for each of `rows`."""
        return cls(users[rows], np.arange(len(rows) + 1), items[rows], rows)

    @classmethod
    def by_user(cls, users: Ints, items: Ints, rows: Ints) -> "Questions":
        """One question for each user among `rows`."""
        rows = rows[np.argsort(users[rows], kind="stable")]
        who, starts = np.unique(users[rows], return_index=True)
        sizes = np.diff(starts, append=len(rows))
        return cls.of_runs(who, sizes, items[rows], rows[starts])

    @classmethod
    def of_runs(cls, users: Ints, sizes: Ints, liked: Ints, rows: Ints) -> "Questions":
        """Question q has the next `sizes[q]` items of `liked`. One that comes twice counts once."""
        questions = np.arange(len(users)).repeat(sizes)
        keys = questions * (int(liked.max(initial=0)) + 1) + liked
        first = np.sort(np.unique(keys, return_index=True)[1])
        offsets = questions[first].searchsorted(np.arange(len(users) + 1))
        return cls(users, offsets, liked[first], rows)

    @property
    def owners(self) -> Ints:
        """Beside `liked`: whose right answer it is, as a question's number."""
        return np.arange(len(self.users)).repeat(np.diff(self.offsets))

    def only(self, wanted: Mask) -> tuple[Mask, "Questions"]:
        """With just the `wanted` elements of `liked`: which questions keep any, and those."""
        sizes = np.bincount(self.owners[wanted], minlength=len(self.users))
        kept = sizes > 0
        offsets = np.append(0, sizes[kept].cumsum())
        return kept, Questions(self.users[kept], offsets, self.liked[wanted], self.rows[kept])


def holdout(size: int, share: float = TEST_SHARE, seed: int = 0) -> Split:
    """Hold out a random share of the rows."""
    return Split.of(np.random.default_rng(seed).permutation(size) < round(size * share))


def k_fold(size: int, folds: int = 5, seed: int = 0) -> list[Split]:
    """Random splits that hold out each row exactly once."""
    fold_of = np.random.default_rng(seed).permutation(size) % folds
    return [Split.of(fold_of == fold) for fold in range(folds)]


def by_time(times: Floats, share: float = TEST_SHARE) -> Split:
    """Hold out the latest share of the rows. Rows of one moment stay together."""
    moments, counts = np.unique(times, return_counts=True)
    before = counts.cumsum() - counts
    return Split.of(times >= moments[np.abs(before - len(times) * (1 - share)).argmin()])


def given_n(users: Ints, given: int, train_users: int, seed: int = 0) -> Given:
    """Train on random users, and reveal `given` random rows of each other user who has more."""
    rng, counts = np.random.default_rng(seed), np.bincount(users)
    trains = np.isin(users, rng.permutation(np.flatnonzero(counts))[:train_users])
    tested = ~trains & (counts[users] > given)
    shown = earlier_counts(users, rng.permutation(len(users))) < given
    return Given(*map(np.flatnonzero, (trains, tested & shown, tested & ~shown)))


def replay(
    users: Ints,
    times: Floats,
    likes: Mask,
    share: float = TEST_SHARE,
    queries: int = MAX_QUERIES,
    seed: int = 0,
    steps: Ints | None = None,
) -> Schedule:
    """Sort by time, ties shuffled, and draw up to `queries` events from the last `share`.

    Lists are asked for before likes by users who have some history, and ratings are predicted
    before any event. One draw serves both, so that they mostly stop at the same events.

    Rows that share a number in `steps`, as the lines of an order do, are one event, which happens
    at the last of their times.
    """
    rng, size = np.random.default_rng(seed), len(users)
    steps = np.arange(size) if steps is None else steps
    sizes = np.bincount(steps)
    step_times = np.full(len(sizes), -np.inf)
    np.maximum.at(step_times, steps, times)
    shuffled = rng.permutation(len(sizes))
    in_turn = shuffled[np.argsort(step_times[shuffled], kind="stable")]
    order = np.argsort(np.argsort(in_turn)[steps], kind="stable")
    firsts = sizes[in_turn].cumsum() - sizes[in_turn]
    tested = firsts[firsts >= size - round(size * share)]
    start, drawn = int(tested.min(initial=size)), tested[rng.permutation(len(tested))]
    has_like = np.bincount(steps, likes) > 0
    askable = (has_like[steps] & (earlier_counts(users, order) > 0))[order[drawn]]
    return Schedule(order, start, np.sort(drawn[askable][:queries]), np.sort(drawn[:queries]))


def held_out_likes(
    users: Ints, likes: Mask, known: Ints, test: Ints, queries: int = MAX_QUERIES, seed: int = 0
) -> Ints:
    """The liked rows of `test`, for up to `queries` random users who have a row in `known`."""
    has_history = np.bincount(users[known], minlength=users.max() + 1) > 0
    rows: Ints = test[likes[test] & has_history[users[test]]]
    drawn = np.random.default_rng(seed).permutation(np.unique(users[rows]))[:queries]
    return rows[np.isin(users[rows], drawn)]


def earlier_counts(users: Ints, order: Ints) -> Ints:
    """For each row, how many rows of the same user come before it in `order`."""
    grouped, counts = order[np.argsort(users[order], kind="stable")], np.bincount(users)
    earlier = np.empty(len(users), np.int64)
    earlier[grouped] = np.arange(len(users)) - (counts.cumsum() - counts).repeat(counts)
    return earlier
