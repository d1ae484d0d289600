"""The steps of a recommendation, in order: filter, sources, boost, rerank, place, page, explain."""

from collections.abc import Sequence

import numpy as np

from streamrec.builtin.rerankers import Diversity
from streamrec.catalog import Record
from streamrec.deadlines import check_deadline
from streamrec.engine.models.fits import Fits, Fitted
from streamrec.engine.query import boost
from streamrec.engine.query.explain import Labeller, list_reasons
from streamrec.engine.query.explore import LittleKnown
from streamrec.engine.query.filters import NO_FILTERS, Filters
from streamrec.engine.query.fused.source import FusedSource
from streamrec.engine.query.pipelines import Pipeline, Pipelines
from streamrec.engine.query.placement import Placement
from streamrec.engine.query.rerank import Reranking, Top
from streamrec.engine.query.sources import ListRequest, Ranked, ScoredItems
from streamrec.engine.query.walk import walk
from streamrec.engine.ratings.history import UserHistory
from streamrec.engine.store import Store
from streamrec.events import Ids
from streamrec.jit.arrays import as_numbers
from streamrec.jit.types import Array
from streamrec.plugin import Floats, Ints, Model, Reranker
from streamrec.results import Reason, Recommendation, Recommendations


class Recommending:
    """The part of `Answers` that makes lists of items."""

    def __init__(self, store: Store, fits: Fits, pipelines: Pipelines) -> None:
        self._store, self._fits, self._all_pipelines = store, fits, pipelines
        self._ratings, self._labels = store.ratings, Labeller(store.ratings)
        self._users, self._items = store.ratings.users.vocabulary, store.ratings.items.vocabulary
        self._catalog, self._fused = store.ratings.catalogs["item"], FusedSource(store, fits)
        self._little_known = LittleKnown(store)

    @property
    def _pipelines(self) -> Pipelines:
        """All events decide the kind of log, even where a query counts only some."""
        return self._all_pipelines.suited_to(self._store.root.ratings.scale_tracker.scale)

    def recommend(
        self,
        pipeline: Pipeline,
        user: str | None,
        n: int,
        filters: Filters,
        max_age: float,
        basket: Sequence[str] = (),
    ) -> Recommendations:
        """For a user or a guest, with the items in `basket` as their latest likes."""
        if not self._ratings.size:
            lack = "events of these types" if self._store.scope else "ratings"
            return Recommendations(user, [], note=f"there are no {lack} yet")

        # With no step after the merge, and warm caches, one kernel call is the whole query.
        is_quick = not (pipeline.rerankers or basket)
        if filters is not NO_FILTERS:
            filters.compile(self._catalog, self._record_of(user) if filters.reads_user else None)
            is_quick = is_quick and not filters.has_later_step
        if (
            user
            and is_quick
            and (found := self._fused.from_cache(pipeline, user, n, max_age, filters))
        ):
            if filters is NO_FILTERS:
                return Recommendations(user, found)
            return Recommendations(user, found, note=filters.note(self._catalog))

        if filters.explain:
            max_age = 0.0  # or a neighbour list might expire between a score and its reasons
        history = self._history_of(user, basket)
        request = ListRequest(
            pipeline, user, history, filters, max_age, self._seen(history, filters)
        )
        scored = ScoredItems(self._store, self._fits, request)

        top = self._reranked(scored)
        if filters.places_items:
            top = Placement(self._store, top, scored, self._little_known).top
        page = slice(filters.offset, filters.offset + n)
        ranked = top(page.stop)

        # Fill a short list with the query's unknown candidates, and cut the page.
        found = self._results(ranked, page)
        if (size := len(ranked.items)) < page.stop:
            found += self._unknown(filters, ranked)[max(page.start - size, 0) : page.stop - size]

        # Explain.
        if filters.explain:
            reasons = list_reasons(request, ranked, page, self._labels)
            for result, because in zip(found, reasons, strict=False):
                result.because = because
        age, missing = self._freshness(pipeline, ranked.fitted)
        fallback = self._fallback_note(request, ranked)
        notes = filters.note(self._catalog), filters.pin_note(self._store), fallback, missing
        return Recommendations(
            user, found, note="; ".join(filter(None, notes)) or None, fit_age=age
        )

    def recommend_many(
        self, pipeline: Pipeline, users: Ids, n: int, filters: Filters
    ) -> tuple[dict[str, Array], Ints]:
        """The columns for the users whom the fused source serves at once, and each user's rows.

        A user with 0 rows is left to `recommend`, as all are if a step follows the merge.
        """
        is_own = filters.has_later_step or pipeline.rerankers or filters.reads_user
        if is_own or not self._ratings.size:
            return {}, np.zeros(len(users.codes), np.int64)
        filters.compile(self._catalog)
        return self._fused.top_of_many(pipeline, self._ratings.find("user", users), n, filters)

    def scores_of(self, pipeline: Pipeline, users: Ints, item: int) -> Floats:
        """For each user, what the pipeline's own neighbours or model give to one item, or NaN."""
        if (scores := self._fused.scores_of(pipeline, users, item)) is not None:
            return scores
        main, scores, items = pipeline.main, np.full(len(users), np.nan), np.array([item], np.int32)
        fitted = self._fits.get(main) if isinstance(main, Model) else None
        only = self._ratings.items.numbers == item
        for at, user in enumerate(users.tolist()):
            check_deadline()
            history = UserHistory.of_user(self._ratings, user)
            if isinstance(main, Model):
                scores[at] = fitted.score(history.profile, items)[0] if fitted else np.nan
            elif (found := walk(self._store, pipeline, history, only, 0.0)) is not None and len(
                found
            ):
                scores[at] = found.combined_by(main.combiner)[0]
        return scores

    def release_arrays(self) -> None:
        """Call this before a write, so that no array which it replaces is kept alive."""
        self._fused.release_arrays()

    def _reranked(self, scored: ScoredItems) -> Top:
        """The list after its rerankers. Each draws the items that it needs from the one before."""
        request = scored.request
        filters, rerankers = request.filters, _rerankers(request.pipeline, request.filters)
        replacing = [each for each in rerankers if each.replaces_scores] if filters.boost else []

        # Filter, sources and boost: in the fused kernel if that applies, or else over all items.
        def candidates(depth: int) -> Ranked:
            ranked = self._fused.top(request, depth) or scored.top(depth)
            is_explained = filters.explain and filters.boost and not replacing
            return boost.with_reasons(ranked, filters.conditions) if is_explained else ranked

        top: Top = boost.unboosted(candidates, filters.conditions) if replacing else candidates
        for reranker in rerankers:
            top = Reranking(self._store, self._pipelines, reranker, top, scored).top
            if replacing and reranker is replacing[-1]:
                top = boost.boosted_by_window(top, filters.conditions, reranker.window)
        return top

    def _record_of(self, user: str | None) -> Record | None:
        return self._ratings.catalogs["user"].records.get(self._users.number(user or ""))

    def _history_of(self, user: str | None, basket: Sequence[str] = ()) -> UserHistory:
        history = UserHistory.of_user(self._ratings, self._users.number(user) if user else -1)
        if user and not basket:
            return history
        items = self._ratings.find("item", Ids.of(basket))
        if not user:
            return UserHistory.of_guest(self._ratings, items[items >= 0])
        return history.with_basket(self._ratings, items[items >= 0])

    def _seen(self, history: UserHistory, filters: Filters) -> Ints:
        """The user's own items that a list may not hold. Their basket is always among them."""
        if not (filters.exclude_seen or filters.keep_seen):
            return history.seen
        basket = history.items[len(history.items) - history.basket :]
        if not filters.exclude_seen:
            return basket[:0] if history.owner < 0 else basket
        met = self._store.root.ratings.seen(history.owner, filters.exclude_seen)
        return as_numbers(np.concatenate((met, basket)))

    def _results(self, ranked: Ranked, page: slice) -> list[Recommendation]:
        items, scores = ranked.items[page], ranked.scores[page].tolist()
        names, titles = self._items.names_of(items), map(self._catalog.titles.get, items.tolist())
        return list(map(Recommendation, names, scores, ranked.sources[page], titles))

    def _unknown(self, filters: Filters, ranked: Ranked) -> list[Recommendation]:
        """The candidates of which nothing is known. They come last, so that none goes missing."""
        if not (names := filters.unknown_candidates(self._catalog)):
            return []
        catalog, score = self._catalog, float(ranked.scores.min(initial=0.0)) - 1
        is_known = np.append(
            (self._ratings.items.counts > 0) | catalog.listed | catalog.hidden, False
        )
        reasons = [Reason(score, "unknown", "nothing is known of it")] if filters.explain else None
        return [
            Recommendation(name, score, "unknown", None, reasons)
            for name in names
            if not is_known[self._items.number(name)]
        ]

    def _fallback_note(self, request: ListRequest, ranked: Ranked) -> str | None:
        if ranked.answered:
            return None
        lack = "this user has no ratings" if request.user else "none of these items has ratings"
        has_ratings = self._ratings.items.counts[request.history.items].any()
        return why_fallback(request.pipeline, ranked.fitted, None if has_ratings else lack)

    def _freshness(
        self, pipeline: Pipeline, fitted: Fitted | None
    ) -> tuple[float | None, str | None]:
        """The age of the fit, or of its parts' oldest, and a note on the parts that lack one."""
        if not pipeline.parts:
            return fitted.age if fitted else None, None
        fits = self._fits.so_far(pipeline.models)
        age = max((fit.age or 0.0 for fit in fits.values() if fit), default=None)
        waiting = " and ".join(model.name for model, fit in fits.items() if not fit)
        return age, f"this is without {waiting}, whose first fit is not ready" if waiting else None


def _rerankers(pipeline: Pipeline, filters: Filters) -> tuple[Reranker, ...]:
    """The option `diversity` is short for one more reranker, after the pipeline's own."""
    if not filters.diversity:
        return pipeline.rerankers
    return *pipeline.rerankers, Diversity(strength=filters.diversity)


def as_columns(
    users: Array, quick: dict[str, Array], sizes: Ints, rest: list[list[Recommendation]]
) -> dict[str, Array]:
    """What `recommend_many` gave, with the `rest` in the places of the users that it left."""
    is_quick, sizes = sizes > 0, sizes.copy()
    sizes[~is_quick] = [len(found) for found in rest]
    columns, quick_rows = {"user": users.repeat(sizes)}, is_quick.repeat(sizes)
    for name, dtype in (("item", object), ("score", np.float64), ("source", object)):
        column = columns[name] = np.empty(len(quick_rows), dtype)
        column[quick_rows] = quick.get(name, [])
        column[~quick_rows] = [getattr(each, name) for found in rest for each in found]
    return columns


def why_fallback(pipeline: Pipeline, fitted: Fitted | None, lack: str | None) -> str:
    main = pipeline.main
    if isinstance(main, Model) and not fitted:
        lack = f"the first fit of {main.name} is not ready yet"
    lack = lack or f"{main.name if isinstance(main, Model) else 'the neighbors'} had no evidence"
    return f"{lack}, so the fallback ({pipeline.fallback.name}) answered"
