"""A fitted mixture: fold-in, expected ratings, and a table of the classes."""

from collections.abc import Iterator

import numpy as np

from streamrec.plugin import (
    Cause,
    Floats,
    Ints,
    Labels,
    Profile,
    Row,
    exp_counts,
    log_counts,
    one_blas_thread,
)
from streamrec_mixtures.em import Tables, normalized
from streamrec_mixtures.observations import Observations

FOLD_IN_STEPS = 40
SHOWN = 5


class MixtureFit:
    """Keeps the shared tables only. Every user is folded in from the current profile."""

    def __init__(self, observed: Observations, tables: Tables, smoothing: float) -> None:
        self.items, self.column_of, self.levels = (
            observed.items,
            observed.column_of,
            observed.levels,
        )
        self.item_probs, self.joint = tables.item_probs, tables.response.joint(1.0)
        self.expected: Floats = self.levels.values @ self.joint
        """The expected rating, as [x, s, y]."""
        self.user_class_sizes, self.rating_class_sizes = (
            tables.user_probs.sum(0),
            tables.rating_probs.sum(0),
        )
        self.scale, self.smoothing = observed.scale, smoothing
        self.counts = np.bincount(observed.sample.items)

    def score(self, profile: Profile, items: Ints) -> Floats:
        asked = self.column_of[items]
        with one_blas_thread():
            if not (classes := self._classes(profile)):
                return np.full(len(items), np.nan)
            user_probs, rating_probs = classes
            values = self.item_probs.take(asked, axis=0) @ (
                user_probs @ (rating_probs @ self.expected)
            )
        return np.where(asked >= 0, exp_counts(values, self.scale), np.nan)

    def explain(self, profile: Profile, item: int, labels: Labels) -> Iterator[Cause]:
        """Each user class's part, numbered as `describe` does."""
        if classes := self._classes(profile):
            user_probs, rating_probs = classes
            values = rating_probs @ self.expected @ self.item_probs[self.column_of[item]]
            ratings, whole = exp_counts(values, self.scale), user_probs @ values
            # Counts are averaged as logarithms, so their parts need stretching.
            stretch = exp_counts(whole, self.scale) / whole if whole else 1.0
            for number, k in enumerate(np.argsort(-self.user_class_sizes, kind="stable"), 1):
                share, rating = user_probs[k], ratings[k]
                text = f"{share:.0%} in user class {number}, which would give it {rating:.3g}"
                yield Cause(user_probs[k] * values[k] * stretch, text)

    def _classes(self, profile: Profile) -> tuple[Floats, Floats] | None:
        rated = self.column_of[profile.items]
        if not (known := rated >= 0).any():
            return None
        levels = self.levels.find(log_counts(self.scale.clip(profile.ratings[known]), self.scale))
        return self.fold_in(rated[known], levels)

    def fold_in(self, items: Ints, levels: Ints) -> tuple[Floats, Floats]:
        """P(x|a) and P(s|a), by EM on one user's ratings with the shared tables fixed."""
        x, s = self.joint.shape[:2]
        item_probs, likelihoods = self.item_probs[items], np.empty((len(items), x * s))
        for level in np.unique(levels):
            given = levels == level
            likelihoods[given] = item_probs[given] @ self.joint[:, :, level].reshape(x * s, -1).T
        user_probs, rating_probs = np.full(x, 1 / x), np.full(s, 1 / s)
        for _ in range(FOLD_IN_STEPS):
            classes = (user_probs[:, None] * rating_probs).ravel()
            counts = (classes * ((1 / (likelihoods @ classes)) @ likelihoods)).reshape(x, s)
            user_probs = (counts.sum(1) + self.smoothing) / (len(items) + x * self.smoothing)
            rating_probs = (counts.sum(0) + self.smoothing) / (len(items) + s * self.smoothing)
        return user_probs, rating_probs

    def describe(self, labels: Labels, item: int | None) -> Iterator[Row]:
        """Each class with its expected size and its mean rating, of all items or of one."""
        if item is not None and self.column_of[item] < 0:
            return
        user_probs, rating_probs = (
            normalized(self.user_class_sizes),
            normalized(self.rating_class_sizes),
        )
        by_user_class, by_rating_class = (
            rating_probs @ self.expected,
            np.tensordot(user_probs, self.expected, 1),
        )
        by_item_class = user_probs @ by_user_class
        usual = normalized(self.counts @ self.item_probs)
        blend = usual if item is None else self.item_probs[self.column_of[item]]
        # Less its own mean, as a generous class would otherwise favour everything.
        contrasts = by_user_class - by_item_class
        contrasts -= (contrasts @ usual)[:, None]
        sides = {
            "users": (self.user_class_sizes, by_user_class @ blend, contrasts),
            "raters": (
                self.rating_class_sizes,
                by_rating_class @ blend,
                np.zeros_like(by_rating_class),
            ),
            "items": (self.item_probs.sum(0), by_item_class, np.eye(len(usual)) - usual),
        }
        if len(rating_probs) == 1:
            del sides["raters"]
        for of, (sizes, values, class_weights) in sides.items():
            ratings = exp_counts(values, self.scale)
            for number, k in enumerate(np.argsort(-sizes, kind="stable"), 1):
                row: dict[str, str | float] = {"of": of, "class": number}
                row |= {"size": round(sizes[k]), "mean rating": round(ratings[k], 3)}
                if item is None:
                    row["typical items"] = self._typical(class_weights[k], labels)
                else:
                    # An item class's share of this item; any other's share of the users.
                    row["share"] = round(blend[k] if of == "items" else sizes[k] / sizes.sum(), 3)
                yield row

    def _typical(self, class_weights: Floats, labels: Labels) -> str:
        """The well-known items of the item classes with the highest weights."""
        weights = (self.item_probs @ class_weights) * np.sqrt(self.counts)
        best = np.argsort(-weights, kind="stable")[: min(SHOWN, np.count_nonzero(weights > 0))]
        return ", ".join(labels.item(item) for item in self.items[best].tolist())
