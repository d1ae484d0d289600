"""A fitted mixture: fold-in, expected ratings, and a table of the classes."""

from collections.abc import Iterator

import numpy as np

from streamrec.plugin import Cause, Floats, Ints, Labels, Profile, Row, one_blas_thread
from streamrec_mixtures.sample import Observations, ratings_of, values_of
from streamrec_mixtures.tables import Tables, normalized

FOLD_IN_STEPS = 40
SHOWN = 5


class MixtureFit:
    """Keeps the shared tables only. Every user is folded in from the current profile."""

    def __init__(self, seen: Observations, tables: Tables, smoothing: float) -> None:
        self.items, self.places, self.levels = seen.items, seen.places, seen.levels
        self.kinds, self.joint = tables.kinds, tables.response.joint(1.0)
        self.expected: Floats = self.levels.values @ self.joint
        """The expected rating, as [x, s, y]."""
        self.taste_sizes, self.habit_sizes = tables.tastes.sum(0), tables.habits.sum(0)
        self.scale, self.smoothing = seen.scale, smoothing
        self.counts = np.bincount(seen.sample.items)

    def score(self, profile: Profile, items: Ints) -> Floats:
        asked = self.places[items]
        with one_blas_thread():
            if not (classes := self._classes(profile)):
                return np.full(len(items), np.nan)
            tastes, habits = classes
            values = self.kinds.take(asked, axis=0) @ (tastes @ (habits @ self.expected))
        return np.where(asked >= 0, ratings_of(values, self.scale), np.nan)

    def explain(self, profile: Profile, item: int, labels: Labels) -> Iterator[Cause]:
        """Each user class's part, numbered as `describe` does."""
        if classes := self._classes(profile):
            tastes, habits = classes
            values = habits @ self.expected @ self.kinds[self.places[item]]
            ratings, whole = ratings_of(values, self.scale), tastes @ values
            # Counts are averaged as logarithms, so their parts need stretching.
            stretch = ratings_of(whole, self.scale) / whole if whole else 1.0
            for number, k in enumerate(np.argsort(-self.taste_sizes, kind="stable"), 1):
                text = (
                    f"{tastes[k]:.0%} in user class {number}, which would give it {ratings[k]:.3g}"
                )
                yield Cause(tastes[k] * values[k] * stretch, text)

    def _classes(self, profile: Profile) -> tuple[Floats, Floats] | None:
        rated = self.places[profile.items]
        if not (known := rated >= 0).any():
            return None
        levels = self.levels.find(values_of(profile.ratings[known], self.scale))
        return self.fold_in(rated[known], levels)

    def fold_in(self, items: Ints, levels: Ints) -> tuple[Floats, Floats]:
        """P(x|a) and P(s|a), by EM on one user's ratings with the shared tables fixed."""
        x, s = self.joint.shape[:2]
        kinds, likelihoods = self.kinds[items], np.empty((len(items), x * s))
        for level in np.unique(levels):
            given = levels == level
            likelihoods[given] = kinds[given] @ self.joint[:, :, level].reshape(x * s, -1).T
        tastes, habits = np.full(x, 1 / x), np.full(s, 1 / s)
        for _ in range(FOLD_IN_STEPS):
            classes = (tastes[:, None] * habits).ravel()
            counts = (classes * ((1 / (likelihoods @ classes)) @ likelihoods)).reshape(x, s)
            tastes = (counts.sum(1) + self.smoothing) / (len(items) + x * self.smoothing)
            habits = (counts.sum(0) + self.smoothing) / (len(items) + s * self.smoothing)
        return tastes, habits

    def describe(self, labels: Labels, item: int | None) -> Iterator[Row]:
        """Each class with its expected size and its mean rating, of all items or of one."""
        if item is not None and self.places[item] < 0:
            return
        tastes, habits = normalized(self.taste_sizes), normalized(self.habit_sizes)
        by_taste, by_habit = habits @ self.expected, np.tensordot(tastes, self.expected, 1)
        by_kind = tastes @ by_taste
        usual = normalized(self.counts @ self.kinds)
        blend = usual if item is None else self.kinds[self.places[item]]
        # Less its own mean, as a generous class would otherwise favour everything.
        leanings = by_taste - by_kind
        leanings -= (leanings @ usual)[:, None]
        sides = {
            "users": (self.taste_sizes, by_taste @ blend, leanings),
            "raters": (self.habit_sizes, by_habit @ blend, np.zeros_like(by_habit)),
            "items": (self.kinds.sum(0), by_kind, np.eye(len(usual)) - usual),
        }
        if len(habits) == 1:
            del sides["raters"]
        for of, (sizes, values, marks) in sides.items():
            ratings = ratings_of(values, self.scale)
            for number, k in enumerate(np.argsort(-sizes, kind="stable"), 1):
                row: dict[str, str | float] = {"of": of, "class": number}
                row |= {"size": round(sizes[k]), "mean rating": round(ratings[k], 3)}
                if item is None:
                    row["typical items"] = self._typical(marks[k], labels)
                else:
                    # An item class's share of this item; any other's share of the users.
                    row["share"] = round(blend[k] if of == "items" else sizes[k] / sizes.sum(), 3)
                yield row

    def _typical(self, marks: Floats, labels: Labels) -> str:
        """The well-known items of the item classes with the highest marks."""
        weights = (self.kinds @ marks) * np.sqrt(self.counts)
        best = np.argsort(-weights, kind="stable")[: min(SHOWN, np.count_nonzero(weights > 0))]
        return ", ".join(labels.item(item) for item in self.items[best].tolist())
