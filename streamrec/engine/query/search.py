"""The query `search`: finds catalog items by the words of their titles."""

import heapq
import re
import unicodedata

import numpy as np

from streamrec.engine.query.filters import Filters
from streamrec.engine.store import Store

_ACCENT = re.compile("[\u0300-\u036f'\u2019]")
_GAP = re.compile(r"[\W_]+")
_EXACT, _WHOLE_WORDS, _WORD_STARTS, _ANYWHERE = 1.0, 0.75, 0.5, 0.25


def folded(text: str) -> str:
    """Without case, accents and punctuation, and with a space before and after each word."""
    plain = _ACCENT.sub("", unicodedata.normalize("NFKD", text).casefold())
    return _GAP.sub(" ", f" {plain} ")


class TitleSearch:
    def __init__(self, store: Store) -> None:
        self._store, self._catalog = store, store.ratings.catalogs["item"]
        self._titles: dict[int, str] = {}
        self._version = 0

    def find(self, text: str, n: int, filters: Filters) -> list[tuple[int, float]]:
        """The items whose titles hold every word, with how well each matches.

        Among equal matches, those with more users come first.
        """
        wanted, items = folded(text), self._store.ratings.items
        if not (words := sorted(set(wanted.split()), key=len, reverse=True)):
            return []
        titles = self._current_titles()
        for word in words:
            titles = {item: title for item, title in titles.items() if word in title}
        found = np.fromiter(titles, np.int32, len(titles))
        found = found[self._store.data.shown[found]]
        found = found[filters.passing(found, self._catalog, items.vocabulary)]
        matches = (-_match(titles[item], wanted, words) for item in found.tolist())
        popular, ranks = (-items.counts[found]).tolist(), items.vocabulary.ranks[found].tolist()
        best = heapq.nsmallest(n, zip(matches, popular, ranks, found.tolist(), strict=True))
        return [(item, -match) for match, _, _, item in best]

    def _current_titles(self) -> dict[int, str]:
        catalog = self._catalog
        if self._version != catalog.version:
            for item in catalog.changed_since(self._version).tolist():
                if item in catalog.titles:
                    self._titles[item] = folded(catalog.titles[item])
                else:
                    self._titles.pop(item, None)
            self._version = catalog.version
        return self._titles


def _match(title: str, wanted: str, words: list[str]) -> float:
    if title == wanted:
        return _EXACT
    if not all(f" {word}" in title for word in words):
        return _ANYWHERE
    return _WHOLE_WORDS if all(f" {word} " in title for word in words) else _WORD_STARTS
