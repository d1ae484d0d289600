"""Content-based filtering: the profile learner and the filter."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamrec.plugin import (
    Cause,
    Data,
    Floats,
    Ints,
    Labels,
    Model,
    Profile,
    Row,
    Scale,
    denoised,
    require_memory,
)
from streamrec_knowledge.tfidf import TfidfVectorizer, Vectors

BYTES_PER_ENTRY = 48
NAMED_TERMS = 3


class Content(Model):
    """Items whose title, text, categories and attributes are like those that the user liked.

    The cosine of the item's tf-idf vector with Σ (r(a, i) − m(a)) · vector(i).
    """

    name = "content"
    gives = "score"
    live = True

    def fit(self, data: Data) -> "ContentFilter":
        vectorizer = TfidfVectorizer.of(data.item_catalog)
        require_memory(data, self, BYTES_PER_ENTRY * vectorizer.entries)
        return ContentFilter(vectorizer.vectors(len(data.items)), data.scale)


def centered_ratings(profile: Profile, scale: Scale) -> Floats:
    """How far each rating lies above the user's mean, as a share of the scale.

    Equal ratings are measured from the middle of the scale, as is all that is never a dislike.
    """
    places = scale.place(profile.ratings, profile.stated)
    centres, stated = np.full(len(places), 0.5), places[profile.stated]
    if not scale.counts and len(stated) and np.ptp(stated):
        centres[profile.stated] = stated.mean()
    return denoised(places - centres, centres)


@dataclass(frozen=True)
class ContentFilter:
    vectors: Vectors
    scale: Scale

    def score(self, profile: Profile, items: Ints) -> Floats:
        matrix = self.vectors.matrix
        cosines: Floats = matrix @ self._learn(profile)[0]
        cosines[matrix.indptr[1:] == matrix.indptr[:-1]] = np.nan
        # With nothing to speak for any item, the fallback knows better than the order of ids.
        if not (np.delete(cosines, profile.items) > 1e-9).any():
            return np.full(len(items), np.nan)
        return cosines[items]

    def explain(self, profile: Profile, item: int, labels: Labels) -> Iterator[Cause]:
        matrix, weights = self.vectors.matrix, self._learn(profile)[1]
        shared = matrix[profile.items].multiply(matrix[[item]]).tocsr()
        parts = weights * shared.sum(axis=1)
        for at in np.flatnonzero(parts).tolist():
            named = [self.vectors.terms[code] for code, _ in self._ranked(shared, at)]
            rated, verdict = int(profile.items[at]), "liked" if parts[at] > 0 else "thought less of"
            text = f"{verdict} {labels.item(rated)}, which shares {', '.join(named[:NAMED_TERMS])}"
            yield Cause(parts[at], text, rated)

    def describe(self, labels: Labels, item: int | None) -> Iterator[Row]:
        matrix, terms, document_frequency = self.vectors
        if item is None:
            weights = matrix.sum(axis=0)
            ranked = self._by_weight(np.flatnonzero(weights), weights[weights != 0])
        else:
            ranked = self._ranked(matrix, item)
        for code, weight in ranked:
            yield {"term": terms[code], "weight": weight, "items": document_frequency[code]}

    def _learn(self, profile: Profile) -> tuple[Floats, Floats]:
        """The user's vector, of unit length or else zero, and each rated item's weight in it."""
        weights = centered_ratings(profile, self.scale)
        vector = weights @ self.vectors.matrix[profile.items]
        length = np.sqrt(np.square(vector).sum())
        factor = 1 / length if length > 1e-9 else 0.0
        return vector * factor, weights * factor

    def _ranked(self, matrix: Any, row: int) -> list[tuple[int, float]]:
        span = slice(*matrix.indptr[row : row + 2])
        return self._by_weight(matrix.indices[span], matrix.data[span])

    def _by_weight(self, codes: Ints, weights: Floats) -> list[tuple[int, float]]:
        pairs = zip(codes.tolist(), weights.round(9).tolist(), strict=True)
        return sorted(pairs, key=lambda pair: (-pair[1], self.vectors.terms[pair[0]]))
