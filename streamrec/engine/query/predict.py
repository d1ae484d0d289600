"""Predicted ratings: each target selects its neighbours among those that have a rating to give."""

from typing import NamedTuple

import numpy as np

from streamrec.deadlines import check_deadline
from streamrec.engine.models.fits import Fits, Fitted
from streamrec.engine.neighbors.select import Stages
from streamrec.engine.neighbors.views import Evidence, NeighborView, PairLists
from streamrec.engine.plugin_calls import checked_values, guarded
from streamrec.engine.query.pipelines import Pipeline
from streamrec.engine.ratings.history import UserHistory
from streamrec.engine.ratings.pool import Pool
from streamrec.engine.statistics.rows import BLOCK_PAIRS
from streamrec.engine.store import Store
from streamrec.jit.arrays import as_numbers, chunks, ranges, readonly
from streamrec.jit.compile import kernel
from streamrec.jit.intrinsics import unsigned
from streamrec.jit.topk import rounded
from streamrec.plugin import Cells, Floats, Ints, Mask, Model
from streamrec.plugin.insight import Predicts


class Predicted(NamedTuple):
    ratings: Floats
    fell_back: Mask
    unclipped: Floats
    fitted: Fitted | None
    """The main model's fit, if the pipeline has a model and that is ready."""


def predict(
    store: Store,
    fits: Fits,
    pipeline: Pipeline,
    cells: Cells,
    evidence: list[NeighborView] | None = None,
) -> Predicted:
    """A rating for each cell, where -1 is an unknown id. `evidence` collects the neighbours."""
    data, (ratings, fitted) = store.data, predict_alone(store, fits, pipeline, cells, evidence)
    fell_back = np.isnan(ratings)
    if fell_back.any() and (fallback := fits.get(pipeline.fallback)):
        rest = Cells(cells.users[fell_back], cells.items[fell_back])
        guesses = _by_model(store, fallback, rest)
        ratings[fell_back] = np.where(np.isnan(guesses), data.mean, guesses)
    return Predicted(rounded(data.scale.clip(ratings)), fell_back, ratings, fitted)


def predict_alone(
    store: Store,
    fits: Fits,
    pipeline: Pipeline,
    cells: Cells,
    evidence: list[NeighborView] | None = None,
) -> tuple[Floats, Fitted | None]:
    """The ratings without the fallback, so NaN where it is needed, and the fit that gave them."""
    ratings, fitted = np.full(len(cells.users), np.nan), None
    if not isinstance(pipeline.main, Model):
        _by_neighbors(store, pipeline.stages(store.data.scale), cells, ratings, evidence)
    elif fitted := fits.get(pipeline.main):
        ratings = _by_model(store, fitted, cells)
    return ratings, fitted


def _by_model(store: Store, fitted: Fitted, cells: Cells) -> Floats:
    model, fit = fitted.model, fitted.fit
    if model.live and isinstance(fit, Predicts):
        ratings = guarded(model, fit.predict, Cells(*map(readonly, cells)))
        return checked_values(model, ratings, len(cells.users)).copy()
    ratings, order = np.empty(len(cells.users)), np.argsort(cells.users, kind="stable")
    users, starts = np.unique(cells.users[order], return_index=True)
    for user, at in zip(users.tolist(), np.split(order, starts[1:]), strict=False):
        ratings[at] = fitted.score(
            UserHistory.of_user(store.ratings, user).profile, cells.items[at]
        )
    return ratings


def _by_neighbors(
    store: Store, stages: Stages, cells: Cells, ratings: Floats, evidence: list[NeighborView] | None
) -> None:
    """Fill `ratings` where there are neighbours. Each row is scored once for all its targets."""
    by = stages.usage.by
    subjects, raters = (cells.items, cells.users) if by == "item" else cells
    known = np.flatnonzero((subjects >= 0) & (raters >= 0))
    order = known[np.argsort(subjects[known], kind="stable")]
    check_deadline()
    rows, starts, sizes = np.unique(subjects[order], return_index=True, return_counts=True)
    side = store.sides[by]
    pool = side.raters.pool

    def work(scored: PairLists) -> None:
        found = rows.searchsorted(scored.rows)
        queries = order[ranges(starts[found], sizes[found])[1]]
        runs = np.arange(len(found)).repeat(sizes[found])
        for part in chunks(pool.length[raters[queries]] + 1, 2 * BLOCK_PAIRS):
            asked, run = queries[part], runs[part]
            offsets, pairs, stored = _rated_among(
                scored.offsets,
                scored.column("ids"),
                run,
                pool,
                as_numbers(raters[asked]),
                len(side.subjects),
            )
            kept = stages.select(
                scored.take(pairs, scored.rows[run], offsets, stored=stored), cells.items[asked]
            )
            answered = asked[kept.sizes > 0]
            group = np.arange(len(answered)).repeat(kept.sizes[kept.sizes > 0])
            neighbors = NeighborView(
                side,
                scored.data,
                by,
                (stages.evidence(kept), None, {}),
                Cells(cells.users[answered], cells.items[answered]),
                Evidence(group, pool, kept.column("stored")),
            )
            ratings[answered] = neighbors.combined_by(stages.usage.combiner)
            if evidence is not None:
                evidence.append(neighbors)

    store.map(stages, rows, work)


@kernel
def _rated_among(
    offsets: Ints, ids: Ints, runs: Ints, pool: Pool, raters: Ints, width: int
) -> tuple[Ints, Ints, Ints]:
    """For each query, the pairs of its run that its rater has rated, and where the ratings are."""
    most = 1
    for rater in raters:
        most += pool.length[rater]
    found = np.zeros(len(runs) + 1, np.int64)
    pairs, stored = np.empty(most, np.int64), np.empty(most, np.int64)
    # Runs rise, so a mark left by an earlier one lies below the current run's first pair.
    marks, at = np.zeros(width, np.int32), 0
    for q in range(len(runs)):
        first, start = offsets[runs[q]], pool.start[raters[q]]
        if q == 0 or runs[q] != runs[q - 1]:
            for p in range(first, offsets[runs[q] + 1]):
                marks[unsigned(ids[p])] = p + 1
        for k in range(start, start + pool.length[raters[q]]):
            pair = marks[unsigned(pool.ids[unsigned(k)])] - 1
            pairs[unsigned(at)], stored[unsigned(at)] = pair, k
            at += pair >= first
        found[q + 1] = at
    return found, pairs[:at], stored[:at]
