"""Puts into words what a score is made of, and lists what a model has learned."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from itertools import islice
from numbers import Integral, Real

import numpy as np

from streamrec.deadlines import check_deadline
from streamrec.engine.models.fits import Fitted
from streamrec.engine.neighbors.views import NeighborView
from streamrec.engine.plugin_calls import describe, guarded
from streamrec.engine.query.sources import Adjusted, ListRequest, Ranked, Rescored
from streamrec.engine.ratings.details import LIKED, RATED
from streamrec.engine.ratings.matrix import Ratings
from streamrec.engine.ratings.pool import IMPLICIT, RATE, STRENGTH_STEPS
from streamrec.engine.ratings.records import interactions_of
from streamrec.errors import QueryError, unknown
from streamrec.jit.arrays import lazy
from streamrec.plugin import Cause, Combiner, Floats, Interactions, Model, Profile
from streamrec.plugin.insight import (
    Describes,
    Explains,
    ExplainsRanking,
    ExplainsRatings,
    GivesCauses,
)
from streamrec.results import Description, Reason

NEGLIGIBLE = 2e-9
"""A remainder below this is the rounding of the score."""
_VERBS = {"view": "viewed", "click": "clicked", "cart": "put in the cart", "purchase": "bought"}


class Labeller:
    """`Labels`: the ids and titles that people know items and users by."""

    def __init__(self, ratings: Ratings) -> None:
        self.ratings = ratings

    def item(self, number: int) -> str:
        name, title = self.item_id(number), self.ratings.catalogs["item"].titles.get(int(number))
        return f"{title} [{name}]" if title else name

    def item_id(self, number: int) -> str:
        return self.ratings.items.vocabulary.names[number]

    def user(self, number: int) -> str:
        users = self.ratings.users
        # A fit may be older than a `forget`.
        is_known = users.counts[number] > 0 or number in self.ratings.catalogs["user"].records
        return users.vocabulary.names[number] if is_known else "(gone)"


def list_reasons(
    request: ListRequest, ranked: Ranked, page: slice, labels: Labeller
) -> Iterator[list[Reason]]:
    """For each item of the page: what its sources gave, and then what each later step changed."""
    main, profile = request.pipeline.main, request.history.profile

    @cache
    def neighbor_reasons(neighbors: NeighborView) -> NeighborReasons:
        assert not isinstance(main, Model)
        return NeighborReasons(neighbors, main.combiner, labels, request.history.owner)

    for item in ranked.items[page].tolist():
        check_deadline()
        reasons = []
        for source, values, factor, origin in ranked.columns:
            if np.isnan(value := float(values[item])):
                continue
            if isinstance(origin, NeighborView):
                own = neighbor_reasons(origin).of(item, value)
            elif origin:
                own = model_reasons(origin, profile, item, value, labels)
            else:
                own = [Reason(value, source, f"filled in by {source}, below all others")]
            for reason in own:
                reason.weight *= factor
            reasons += own
        reasons = _by_weight(reasons)
        for step in ranked.rescored:
            if isinstance(change := step.get(item), Adjusted):
                kept = [] if change.replaces else reasons
                reasons = completed(kept, change.score, change.kind, change.reason)
            elif change:
                reasons = _reranker_reasons(change, reasons, labels)
        yield rounded_reasons(reasons)


def _reranker_reasons(rescored: Rescored, so_far: list[Reason], labels: Labeller) -> list[Reason]:
    reranker, window, index, score = rescored
    name = reranker.name
    if isinstance(reranker, ExplainsRanking):
        explain = reranker.explain
        own = guarded(reranker, lambda: _reasons(explain(window, index, labels), name, labels))
        return completed(own, score, name, f"the rest of the score from {name}")
    return completed(so_far, score, name, reranker.reason or f"changed by {name}")


class NeighborReasons:
    """The parts that a combiner's neighbours have in each target's value."""

    def __init__(
        self, neighbors: NeighborView, combiner: Combiner, labels: Labeller, user: int
    ) -> None:
        """`user` is whom the values are for; -1 for a guest."""
        self._neighbors, self._combiner, self._labels = neighbors, combiner, labels
        self._giver = combiner if isinstance(combiner, GivesCauses) else None
        self._user, self._worded = user, cache(self._words)

    @lazy
    def _weights(self) -> Floats:
        return np.nan_to_num(self._neighbors.explained_by(self._combiner))

    def of(self, item: int, value: float) -> list[Reason]:
        neighbors, combiner, labels = self._neighbors, self._combiner, self._labels
        if (giver := self._giver) is not None:
            name, target = combiner.name, int(np.argmax(neighbors.targets.items == item))
            given = guarded(
                combiner, lambda: _reasons(giver.causes(neighbors, target, labels), name, labels)
            )
            return completed(given, value, name, f"the rest of the score from {name}")
        pairs = np.flatnonzero((neighbors.rated_for == item) & (self._weights != 0))
        columns = self._weights, neighbors.column("ids"), neighbors.kinds, neighbors.rating
        reasons = [
            Reason(weight, *self._worded(other, kind, rating))
            for weight, other, kind, rating in zip(
                *(c[pairs].tolist() for c in columns), strict=True
            )
        ]
        return completed(reasons, value, "baseline", "what is usual for this user and item")

    def _words(self, other: int, kind: int, rating: float) -> tuple[str, str, str]:
        """The kind, text and id of a neighbour's reason."""
        labels = self._labels
        if self._neighbors.side.subjects is labels.ratings.items:
            type = self._strongest_type(other) if kind >= IMPLICIT else None
            text = _what_was_done(kind, rating, labels.item(other), type)
            return "rating", text, labels.item_id(other)
        user = labels.user(other)
        return "neighbor", f"the similar user {user} {_what_was_done(kind, rating, 'it')}", user

    @lazy
    def _done(self) -> Interactions:
        users = np.array([self._user] if self._user >= 0 else [], np.int32)
        return interactions_of(self._labels.ratings, users)

    def _strongest_type(self, item: int) -> str | None:
        """Of the user's behaviour with this item, as `history` shows it."""
        done = self._done
        rows = np.flatnonzero((done.items == item) & (done.types != RATED) & (done.types != LIKED))
        types = ((-done.strengths[at], done.type_names[done.types[at]]) for at in rows)
        return min(types)[1] if len(rows) else None


def model_reasons(
    fitted: Fitted,
    profile: Profile,
    item: int,
    value: float,
    labels: Labeller,
    rating: bool = False,
) -> list[Reason]:
    model, fit, reasons = fitted.model, fitted.fit, []

    def causes(explain: Callable[..., Iterable[Cause]]) -> list[Reason]:
        return _reasons(explain(fitted.shielded(profile), item, labels), model.name, labels)

    if 0 <= item < fitted.moment.items:
        if rating and isinstance(fit, ExplainsRatings):
            reasons = guarded(model, causes, fit.explain_rating)
        elif isinstance(fit, Explains):
            reasons = guarded(model, causes, fit.explain)
    text = f"the rest of the score from {model.name}" if reasons else f"the score from {model.name}"
    return completed(reasons, value, model.name, text)


def completed(reasons: list[Reason], total: float, kind: str, text: str) -> list[Reason]:
    """The reasons, the weightiest first, with one more for any remainder of `total`."""
    reasons = _by_weight(reasons)
    rest = total - sum(reason.weight for reason in reasons)
    return (
        [*reasons, Reason(rest, kind, text)] if abs(rest) > NEGLIGIBLE or not reasons else reasons
    )


def rounded_reasons(reasons: list[Reason]) -> list[Reason]:
    """A weight's last digits depend on the order in which events came, and must not show."""
    for reason in reasons:
        reason.weight = round(reason.weight, 12)
    return reasons


def _by_weight(reasons: list[Reason]) -> list[Reason]:
    return sorted(reasons, key=lambda reason: (-round(abs(reason.weight), 9), reason.text))


def _reasons(causes: Iterable[Cause], kind: str, labels: Labeller) -> list[Reason]:
    return [
        Reason(float(weight), kind, str(text))
        if rated is None
        else Reason(float(weight), "rating", str(text), labels.item_id(rated))
        for weight, text, rated in causes
        if np.isfinite(weight)
    ]


def _what_was_done(kind: int, rating: float, what: str, type: str | None = None) -> str:
    if kind >= IMPLICIT:
        verb = _VERBS.get(type or "", f"had a {type} event for" if type else "showed interest in")
        return f"{verb} {what} (strength {(kind - IMPLICIT) / STRENGTH_STEPS:.2g})"
    return f"gave {what} a {rating:g}" if kind == RATE else f"liked {what}"


Cell = str | int | float


def describe_fit(
    model: Model,
    fitted: Fitted | None,
    ratings: Ratings,
    item: str | None,
    n: int,
    contains: str | None,
    at_least: Mapping[str, float],
) -> Description:
    if not fitted:
        return Description(str(model), [], note=f"the first fit of {model.name} is not ready yet")
    number = None if item is None else ratings.items.vocabulary.number(item)
    if number is not None and not 0 <= number < fitted.moment.items:
        return Description(
            str(model), [], note="the fit has not seen this item", fit_age=fitted.age
        )
    rows = _rows(fitted, Labeller(ratings), number, contains, at_least, n + 1)
    return Description(str(model), rows[:n], len(rows) > n, fit_age=fitted.age)


def _rows(
    fitted: Fitted,
    labels: Labeller,
    item: int | None,
    contains: str | None,
    at_least: Mapping[str, float],
    limit: int,
) -> list[dict[str, Cell]]:
    """The first rows of the model's own table that pass the filters."""
    model, fit = fitted.model, fitted.fit
    if not isinstance(fit, Describes):
        raise QueryError(f"{describe(model)} has nothing to describe")

    def matching() -> Iterator[dict[str, Cell]]:
        for given in fit.describe(labels, item):
            check_deadline()
            row = {str(name): _cell(value) for name, value in given.items()}
            numbers = {name: value for name, value in row.items() if not isinstance(value, str)}
            for name in at_least.keys() - numbers.keys():
                raise QueryError(unknown("column of numbers", name, numbers))
            found = not contains or any(
                contains.casefold() in str(v).casefold() for v in row.values()
            )
            if found and all(numbers[name] >= least for name, least in at_least.items()):
                yield row

    return guarded(model, lambda: list(islice(matching(), limit)))


def _cell(value: object) -> Cell:
    if isinstance(value, Integral):
        return int(value)
    return float(value) if isinstance(value, Real) and np.isfinite(float(value)) else str(value)
