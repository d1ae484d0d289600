"""The protocols: what a recommender knows, and what it is asked, at each step."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from streamrec.errors import NoDataError, SettingsError
from streamrec.evaluation import splits
from streamrec.evaluation.dataset import Dataset
from streamrec.evaluation.splits import Questions, Split
from streamrec.plugin import Ints, Mask
from streamrec.settings import explain

_NO_ROWS = np.empty(0, np.int64)


@dataclass(frozen=True)
class Fold:
    """One run of a recommender from an empty state, in row numbers of a `Dataset`."""

    train: Ints
    """Known throughout."""
    stream: Ints
    predicted: Ints
    questions: Questions
    steps: Ints
    """A row a step: `stream[first:stop]` is known too, and the predictions and the questions are
    answered up to the next two numbers."""
    history: Ints
    """For each tested row, how many of its user's ratings are known at its step."""
    repeats: Mask
    """Beside `questions.liked`: whether the user is known, by then, to have met the item."""
    refits: bool = True
    """Whether a fitted model may learn from `stream`, or only fold it in."""


class Protocol(BaseModel):
    """A seeded way to test on a `Dataset`. Its fields are its options."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: ClassVar[str]

    queries: int = Field(default=splits.MAX_QUERIES, ge=1)
    """The most lists to ask for in a fold and, in a replay, the most ratings to predict."""
    seed: int = Field(default=0, ge=0)

    def __init__(self, **options: Any) -> None:
        try:
            super().__init__(**options)
        except ValidationError as error:
            raise SettingsError(explain(error, f"{self.name} option", type(self))) from None

    @abstractmethod
    def divide(self, data: Dataset) -> list[Fold]: ...

    @abstractmethod
    def describe(self) -> str: ...

    def for_tuning(self) -> tuple[Protocol, Protocol]:
        """One protocol that sets test data aside in a single fold, and one to run on the rest."""
        return self, self

    def _questions(self, data: Dataset, known: Ints, test: Ints) -> Questions:
        rows = splits.held_out_likes(data.users, data.likes, known, test, self.queries, self.seed)
        return Questions.by_user(data.users, data.items, rows)

    def _in_one_step(self, data: Dataset, split: Split) -> Fold:
        predicted, questions = split.test[data.stated[split.test]], self._questions(data, *split)
        steps = np.array([[0, 0, len(predicted), len(questions.users)]])
        known = np.bincount(data.users[split.train], minlength=data.users.max() + 1)
        repeats = np.isin(_asked_pairs(data, questions), data.pairs[split.train])
        return Fold(split.train, _NO_ROWS, predicted, questions, steps, known[data.users], repeats)


class _Share(Protocol):
    test_share: float = Field(default=splits.TEST_SHARE, gt=0, lt=1)

    @property
    def _percent(self) -> str:
        return f"{100 * self.test_share:g}%"


class Holdout(_Share):
    """Test on a random share of the ratings."""

    name = "holdout"

    def divide(self, data: Dataset) -> list[Fold]:
        split = splits.holdout(data.steps.max() + 1, self.test_share, self.seed)
        return [self._in_one_step(data, _rows_of_steps(data, split))]

    def describe(self) -> str:
        return f"a random hold-out of {self._percent}"


class KFold(Protocol):
    """Test on each rating once, in random folds."""

    name = "k-fold"

    folds: int = Field(default=5, ge=2, le=100)

    def divide(self, data: Dataset) -> list[Fold]:
        parts = splits.k_fold(data.steps.max() + 1, self.folds, self.seed)
        return [self._in_one_step(data, _rows_of_steps(data, split)) for split in parts]

    def describe(self) -> str:
        return f"{self.folds}-fold cross-validation"

    def for_tuning(self) -> tuple[Protocol, Protocol]:
        return Holdout(test_share=1 / self.folds, queries=self.queries, seed=self.seed), self


class TimeSplit(_Share):
    """Test on the latest share of the ratings, having learned none of it."""

    name = "time"

    def divide(self, data: Dataset) -> list[Fold]:
        _require_dates(data)
        late = splits.by_time(data.times, self.test_share).test
        return [self._in_one_step(data, Split.of(np.isin(data.steps, data.steps[late])))]

    def describe(self) -> str:
        return f"a split in time, holding out the last {self._percent}"


class GivenN(Protocol):
    """Train on some users. Reveal `given` ratings of one other user at a time; test on the rest."""

    name = "given-n"

    given: int = Field(default=10, ge=1, le=2**31)
    train_users: int = Field(default=200, ge=1)

    def divide(self, data: Dataset) -> list[Fold]:
        # One row of each pair is used: its rating if it has one, or else its first.
        by_pair = np.lexsort((~data.stated, data.pairs))
        rows = by_pair[np.unique(data.pairs[by_pair], return_index=True)[1]]
        parts = splits.given_n(data.users[rows], self.given, self.train_users, self.seed)
        train, revealed, test = (rows[part] for part in parts)
        if not len(test):
            raise NoDataError(
                f"beside {self.train_users:,} training users, none has more than {self.given:,} "
                "ratings; lower --train-users or --given"
            )
        predicted, questions = test[data.stated[test]], self._questions(data, revealed, test)
        # Rows are in order of their users, so each user's rows form one run.
        users = np.unique(data.users[test])
        runs = data.users[revealed], data.users[predicted], questions.users
        stops = [run.searchsorted(users, "right") for run in runs]
        steps = np.column_stack([stops[0] - self.given, *stops])
        history, repeats = np.full(len(data), self.given), np.zeros(len(questions.liked), np.bool_)
        return [Fold(train, revealed, predicted, questions, steps, history, repeats, refits=False)]

    def describe(self) -> str:
        return f"Given-{self.given} with {self.train_users:,} training users"

    def for_tuning(self) -> tuple[Protocol, Protocol]:
        return self, self.model_copy(update={"train_users": max(1, self.train_users * 3 // 4)})


class Replay(_Share):
    """Play the events in time order, and in the last share ask before learning each step."""

    name = "replay"

    def divide(self, data: Dataset) -> list[Fold]:
        _require_dates(data)
        order, start, asked, predicted = splits.replay(
            data.users, data.times, data.likes, self.test_share, self.queries, self.seed, data.steps
        )
        predicted = predicted[data.stated[order[predicted]]]
        stops = np.union1d(asked, predicted)
        answered = [positions.searchsorted(stops, "right") for positions in (predicted, asked)]
        steps = np.column_stack([np.zeros_like(stops), stops - start, *answered])
        in_turn = data.steps[order]
        liked = order[np.isin(in_turn, in_turn[asked]) & data.likes[order]]
        sizes = np.bincount(data.steps[liked], minlength=len(data))[in_turn[asked]]
        rows = order[asked]
        questions = Questions.of_runs(data.users[rows], sizes, data.items[liked], rows)
        pairs, first_met = np.unique(data.pairs[order], return_index=True)
        met_at = first_met[pairs.searchsorted(_asked_pairs(data, questions))]
        history, repeats = (
            splits.earlier_counts(data.users, order),
            met_at < asked[questions.owners],
        )
        train, stream = order[:start], order[start:]
        return [Fold(train, stream, order[predicted], questions, steps, history, repeats)]

    def describe(self) -> str:
        return f"a replay of the last {self._percent}"


PROTOCOLS: dict[str, type[Protocol]] = {
    each.name: each for each in (Replay, Holdout, KFold, TimeSplit, GivenN)
}


def usual_protocol(data: Dataset) -> type[Protocol]:
    return Replay if data.is_dated else Holdout


def _rows_of_steps(data: Dataset, split: Split) -> Split:
    return Split.of(np.isin(data.steps, split.test))


def _asked_pairs(data: Dataset, questions: Questions) -> Ints:
    """Beside `questions.liked`: its number in `data.pairs`."""
    users = questions.users[questions.owners].astype(np.int64)
    return users * len(data.events.items.names) + questions.liked


def _require_dates(data: Dataset) -> None:
    if not data.is_dated:
        raise NoDataError(
            "these ratings have no timestamps, or all the same one, so they have no order in "
            "time; use --protocol holdout, k-fold or given-n"
        )
