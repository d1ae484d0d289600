"""Helpers for `explain` and `describe`: the parts of a score, and the items along a factor."""

from collections.abc import Iterator

import numpy as np

from streamrec.plugin import Cause, Floats, Ints, Labels, Profile, Row, ratio
from streamrec_factors.ratings import Slots, Standardizer

SHOWN = 5
"""Items named at each end of a factor."""


def in_ratings(scaler: Standardizer, parts: Floats, total: float) -> Floats:
    """Parts of the standard value `total`, as parts of its rating, on a curved scale too."""
    whole = parts.sum()
    without, with_parts = scaler.ratings(np.array([total - whole, total]))
    return parts * (float((with_parts - without) / whole) if whole else scaler.deviation)


def base_cause(scaler: Standardizer, value: float, text: str) -> Cause:
    """The rating that the other parts add to."""
    return Cause(float(scaler.ratings(np.array(value))), text)


def rating_causes(
    profile: Profile, items: Slots, weights: Floats, labels: Labels
) -> Iterator[Cause]:
    """A cause for each of the profile's items that has a slot, and so one of the `weights`."""
    for at, weight in zip(np.flatnonzero(items.of[profile.items] >= 0), weights, strict=True):
        item = int(profile.items[at])
        name = labels.item(item)
        text = f"gave {name} a {profile.ratings[at]:g}" if profile.stated[at] else f"liked {name}"
        if weight:
            yield Cause(float(weight), text, item)


def descending(values: Floats) -> Ints:
    return np.argsort(-values, kind="stable")


def factor_rows(vectors: Floats, items: Slots, labels: Labels, item: int | None) -> Iterator[Row]:
    """The principal axes of the items' vectors, or the items nearest to one, by cosine."""
    if item is None:
        yield from _axes(vectors, items, labels)
    elif (slot := items.of[item]) >= 0:
        lengths = np.linalg.norm(vectors, axis=1)
        cosines = ratio(vectors @ vectors[slot], lengths * lengths[slot])
        for other in descending(cosines):
            if other != slot and cosines[other] > 0:
                yield {"item": labels.item(items.numbers[other]), "cosine": cosines[other]}


def _axes(vectors: Floats, items: Slots, labels: Labels) -> Iterator[Row]:
    def names(along: Floats) -> str:
        # Sorting all items for each factor would hold up the engine for seconds.
        threshold = np.partition(along, -min(SHOWN, len(along)))[-min(SHOWN, len(along))]
        slots = np.flatnonzero((along >= threshold) & (along > 0))
        best = slots[descending(along[slots])[:SHOWN]]
        return ", ".join(labels.item(number) for number in items.numbers[best])

    variances, axes = np.linalg.eigh(vectors.T @ vectors)
    for number, axis in enumerate(descending(variances)[: len(vectors)], 1):
        along = vectors @ axes[:, axis]
        yield {
            "factor": number,
            "share": variances[axis] / variances.sum(),
            "one end": names(along),
            "other end": names(-along),
        }
