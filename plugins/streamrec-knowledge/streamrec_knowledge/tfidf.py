"""Turns items' records into tf-idf vectors of unit length."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from streamrec.plugin import Ints, Record, with_ancestors
from streamrec_knowledge.catalog_cache import VALUE_SEPARATOR, CatalogCache

MAX_LABEL_WORDS = 4
# Chinese and Japanese put no spaces between words, so each character counts as one.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
# The scripts of South Asia write vowels as marks, which `\w` leaves out.
_MARKED = "\u0900-\u0963\u0970-\u0dff"
_WORD = re.compile(rf"[{_UNSPACED}]|(?:[^\W_{_UNSPACED}]|[{_MARKED}]){{2,}}")


def terms(record: Record) -> Iterator[str]:
    """The words of all that is text, and each category and short attribute as a whole."""
    prose = [record.title, record.text, *record.categories]
    for category in record.categories:
        yield from (f"category: {path}" for path in with_ancestors(category))
    for name, value in record.attributes.items():
        for each in str(value).split(VALUE_SEPARATOR):
            if 0 < len(each.split()) <= MAX_LABEL_WORDS:
                yield f"{name}: {each.strip()}"
        if isinstance(value, str):
            prose.append(value)
    yield from _WORD.findall(unicodedata.normalize("NFKC", " ".join(prose)).casefold())


class Vectors(NamedTuple):
    matrix: Any
    """Sparse, of items by terms."""
    terms: list[str]
    document_frequency: Ints
    """How many items have each term."""


class TfidfVectorizer(CatalogCache):
    """A record is read once. The weights follow from the counts, on the first query after."""

    def __init__(self) -> None:
        self._codes: dict[str, int] = {}
        self._counts: dict[int, Ints] = {}
        """For each item, a row of term codes above a row of their counts."""
        self._vectors: Vectors | None = None
        self.entries = 0

    def change(self, number: int, record: Record | None) -> None:
        self._vectors, codes = None, self._codes
        if number in self._counts:
            self.entries -= self._counts.pop(number).shape[1]
        if record and (counted := Counter(terms(record))):
            coded = [codes.setdefault(term, len(codes)) for term in counted]
            self._counts[number] = np.array([coded, list(counted.values())], np.int32)
            self.entries += len(counted)
        if len(codes) > 2 * self.entries + 1000:
            self._drop_unused_terms()

    def vectors(self, items: int) -> Vectors:
        if self._vectors is None:
            self._vectors = self._weigh(items)
        if self._vectors.matrix.shape[0] < items:
            self._vectors.matrix.resize(items, len(self._codes))
        return self._vectors

    def _weigh(self, items: int) -> Vectors:
        """tf · ln(N / df), N being the items that have any term."""
        from scipy.sparse import csr_array

        numbers, sizes = sorted(self._counts), np.zeros(items, np.int64)
        rows = [self._counts[number] for number in numbers]
        sizes[numbers] = [row.shape[1] for row in rows]
        codes, counts = np.concatenate([np.empty((2, 0), np.int32), *rows], axis=1)
        document_frequency = np.bincount(codes, minlength=len(self._codes))
        weights = counts * np.log(max(len(rows), 1) / np.maximum(document_frequency, 1))[codes]
        lengths = np.sqrt(np.bincount(np.arange(items).repeat(sizes), weights**2, items))
        weights /= np.where(lengths > 0, lengths, 1).repeat(sizes)
        offsets = np.append(0, sizes.cumsum())
        matrix = csr_array((weights, codes, offsets), shape=(items, len(document_frequency)))
        matrix.eliminate_zeros()
        return Vectors(matrix, list(self._codes), document_frequency)

    def _drop_unused_terms(self) -> None:
        names, self._codes = list(self._codes), {}
        for row in self._counts.values():
            row[0] = [self._codes.setdefault(names[code], len(self._codes)) for code in row[0]]
