"""Answers `similar` and `similar_many`: the nearest neighbours that pass, or else lookalikes."""

from collections.abc import Sequence

import numpy as np

from streamrec.builtin.selectors import All, Budget, Threshold, TopK
from streamrec.deadlines import check_deadline
from streamrec.engine.models.fits import Fits
from streamrec.engine.query.filters import Filters
from streamrec.engine.query.lookalikes import filled, lookalikes
from streamrec.engine.query.pipelines import Pipeline
from streamrec.engine.query.shaped_neighbors import shaped
from streamrec.engine.query.similar import Nearest, nearest, nearest_of_many
from streamrec.engine.store import Store
from streamrec.errors import QueryError
from streamrec.ids import Ids
from streamrec.jit.types import Array
from streamrec.plugin import Ints, Mask, Selector
from streamrec.query.options import SHAPING
from streamrec.query.request import Request
from streamrec.results import Neighbor, Neighborhood


class Neighborhoods:
    """For one request, which has its pipeline's defaults already."""

    def __init__(
        self, store: Store, fits: Fits, pipeline: Pipeline, request: Request, unused: Sequence[str]
    ) -> None:
        """`unused` are the options that its pipeline holds to no effect here."""
        self._unused = unused
        self._store, self._fits, self._pipeline, self._request = store, fits, pipeline, request
        self._stages, self._filters = pipeline.stages(store.data.scale), Filters.of(request.values)
        self._by = self._stages.usage.by
        self._subjects = store.sides[self._by].subjects
        self._vocabulary = self._subjects.vocabulary
        self._catalog = store.ratings.catalogs[self._by]
        self._shaping = [option.name for option in SHAPING if request.values.get(option.name)]
        if self._shaping and self._by == "user":
            raise QueryError(
                f"`{self._shaping[0]}` shapes a list of items, and this one is of users"
            )

    def of_one(self, name: str) -> Neighborhood:
        catalog, filters, row = self._catalog, self._filters, self._vocabulary.number(name)
        found, source = self._lists(np.array([row] if row >= 0 else [], np.int32))
        numbers, names = found.ids.tolist(), self._vocabulary.names_of(found.ids)
        columns = found.similarities.tolist(), found.support.astype(int).tolist()
        neighbors = list(map(Neighbor, names, *columns, map(catalog.titles.get, numbers)))
        if filters.fields:
            for neighbor, number in zip(neighbors, numbers, strict=True):
                neighbor.fields = filters.fields_of(catalog.records.get(number))
        has_ratings = row >= 0 and self._subjects.counts[row]
        lack = None if has_ratings else f"this {self._by} has no ratings"
        if source:
            lack = f"{lack or 'this item has no neighbours'}, so these are alike by {source}"
        notes = lack, filters.note(catalog), filters.pin_note(self._store), self._unused_note()
        note = "; ".join(filter(None, notes)) or None
        return Neighborhood(name, neighbors[filters.offset :], catalog.titles.get(row), note=note)

    def of_many(self, ids: Ids) -> dict[str, Array]:
        vocabulary, filters = self._vocabulary, self._filters
        rows = vocabulary.find(ids)
        found, _ = self._lists(rows[rows >= 0])
        columns = {
            "id": vocabulary.objects[found.rows].repeat(found.sizes),
            "neighbor": vocabulary.objects[found.ids],
            "similarity": found.similarities,
            "support": found.support,
        }
        if filters.fields:
            records = map(self._catalog.records.get, found.ids.tolist())
            columns["fields"] = np.fromiter(map(filters.fields_of, records), object)
        if not filters.offset:
            return columns
        starts = found.sizes.cumsum() - found.sizes
        places = np.arange(len(found.ids)) - starts.repeat(found.sizes)
        return {name: column[places >= filters.offset] for name, column in columns.items()}

    def _unused_note(self) -> str | None:
        if not self._unused:
            return None
        names = " and ".join(f"`{name}`" for name in self._unused)
        return f"the pipeline's {names} cannot change this answer"

    def _lists(self, rows: Ints) -> tuple[Nearest, str | None]:
        """The lists down to the page's end, and what any lookalikes among them go by."""
        catalog, depth = self._catalog, self._request.depth()
        self._filters.compile(catalog)
        is_single = "id" in self._request.values
        if is_single and not self._shaping and (found := self._from_cache(rows, depth)):
            return found, None
        allowed = self._filters.allowed(catalog, self._vocabulary)
        if catalog.only_listed:
            allowed = catalog.listed if allowed is None else allowed & catalog.listed
        if not (self._shaping and len(rows)):
            return self._selected(rows, depth, allowed)
        # Any neighbour may rise into the page, so each list is taken whole, one at a time.
        lists, source = [], None
        for row in rows.reshape(-1, 1):
            check_deadline()
            whole, own_source = self._selected(row, len(self._vocabulary), allowed)
            lists.append(shaped(self._store, whole, self._filters, allowed, depth))
            source = source or own_source
        return Nearest(*map(np.concatenate, zip(*lists, strict=True))), source

    def _selected(self, rows: Ints, depth: int, allowed: Mask | None) -> tuple[Nearest, str | None]:
        store, catalog = self._store, self._catalog
        found = nearest_of_many(store, self._stages, rows, depth, allowed)
        if self._by == "user" or found.sizes.all():
            return found, None
        alone = np.unique(found.rows[(found.sizes == 0) & catalog.listed[found.rows]])
        if allowed is not None:  # it may have neighbours that the filters rule out
            alone = alone[nearest_of_many(store, self._stages, alone, 1).sizes == 0]
        alike = {
            row: lookalikes(store, self._fits, self._pipeline.fallback, row, depth, allowed)
            for row in alone.tolist()
        }
        source = next((each.source for each in alike.values() if len(each.items)), None)
        return filled(found, alike), source

    def _from_cache(self, rows: Ints, depth: int) -> Nearest | None:
        """One list from its cached neighbours, unless a selection among those that pass differs."""
        catalog, filters = self._catalog, self._filters
        if not self._subjects.counts[rows].any():
            return None
        lists = self._store.lists(self._stages, rows, self._request["max_staleness"] or 0.0)
        if not (filters.rules_out or catalog.only_listed):
            found = nearest(lists, depth)
            return found if len(found.ids) else None
        ids = lists.column("ids")
        passed = filters.passing(ids, catalog, self._vocabulary)
        if catalog.only_listed:
            passed &= catalog.listed[ids]
        found = nearest(lists.keep(np.flatnonzero(passed)), depth)
        total = float(found.similarities.sum())
        are_kept = all(_keeps(selector, total) for selector in self._stages.usage.selectors)
        return found if are_kept and len(found.ids) == depth else None


def _keeps(selector: Selector, total: float) -> bool:
    """Whether neighbours that it chose among all, and that are the best of some, would surely be
    chosen among those too. `total` is the sum of their similarities."""
    if type(selector) is Budget:
        return total <= selector.total
    return type(selector) in (TopK, Threshold, All)
