"""The checks that components of every kind must pass.

The engine itself refuses an exception, an infinity or a wrong shape, so to ask is already to check.
"""

from collections.abc import Callable, Sequence

import numpy as np

from streamrec.engine import Recommender
from streamrec.errors import PluginError
from streamrec.plugin import Combiner, Model
from streamrec.testing import samples, stand_ins
from streamrec.testing.bench import Bench, NonconformingError, add, on, require_same
from streamrec.testing.samples import START, Row

Check = Callable[[Bench], None]


def ordinary_ratings(bench: Bench) -> None:
    """A component that never answers would pass every other check."""
    rows = samples.star_ratings()
    if not bench.fresh(rows) and not _answers_on_purchases(bench, rows):
        raise NonconformingError(
            bench.refusal or "it finds no evidence at all among 48 users with clear preferences"
        )


def _answers_on_purchases(bench: Bench, rows: Sequence[Row]) -> bool:
    """For a component that reads only behaviour, such as repeats."""
    engine, (users, items, _, times) = bench.engine(), zip(*rows, strict=True)
    for later in (0, 86_400):
        engine.track_many(users, items, "purchase", [time + later for time in times])
    return bool(bench.ask(engine, [row._replace(rating=None) for row in rows]))


def empty_input(bench: Bench) -> None:
    rows, engine = samples.NO_CO_RATERS, bench.engine()
    with on("no ratings"):
        bench.ask(engine, rows)
    with on("no co-raters"):
        add(engine, rows)
        bench.ask(engine, rows)
    with on("all ratings removed"):
        for row in rows:
            engine.forget(row.user)
        bench.ask(engine, rows)


def one_co_rater(bench: Bench) -> None:
    bench.fresh(samples.ONE_CO_RATER)


def zero_variance(bench: Bench) -> None:
    for name, rows in samples.without_variance().items():
        with on(name):
            _compare_streamed(bench, rows)


def tiny_data(bench: Bench) -> None:
    for name, rows in samples.TINY.items():
        with on(name):
            bench.fresh(rows)


def other_scales(bench: Bench) -> None:
    for name, rows in samples.other_scales().items():
        with on(f"ratings that are {name}"):
            bench.fresh(rows)


def unknown_ids(bench: Bench) -> None:
    """Ids that were never seen, and ids that have a number but no rating left."""
    rows = samples.star_ratings()
    engine = bench.engine([Row("gone", "withdrawn", 3), *rows])
    engine.unrate("gone", "withdrawn")
    bench.ask(engine, [Row("unknown", "unheard-of", 3), Row("gone", "withdrawn", 3), rows[0]])


def inputs_unchanged(bench: Bench) -> None:
    rows = samples.star_ratings()
    engine = bench.engine(rows)
    before = _witness(engine, rows)
    try:
        bench.ask(engine, rows)
    except PluginError as error:
        if "read-only" not in str(error):
            return  # another check's business
        raise NonconformingError(f"it writes to its input, so copy that first: {error}") from error
    if _witness(engine, rows) != before:
        raise NonconformingError("after it ran, the stored ratings or their totals were different")


def batch_equals_single(bench: Bench) -> None:
    rows, component = samples.star_ratings(), bench.component
    if isinstance(component, Combiner) and not bench.predicts:
        bench = bench.variant(stand_ins.as_rating(type(component)), same_options=True)
    engine = bench.engine(rows)
    together = bench.ask(engine, rows)
    if isinstance(component, Model):
        alone = bench.variant(stand_ins.item_by_item(component), same_options=False).fresh(rows)
        require_same(together, alone, "among other items", "alone")
    else:
        require_same(together, bench.ask(engine, rows, singly=True), "in a batch", "alone")


def streamed_equals_fresh(bench: Bench) -> None:
    _compare_streamed(bench, samples.star_ratings())


def repeatable(bench: Bench) -> None:
    rows = samples.star_ratings()
    engine = bench.engine(rows)
    first = bench.ask(engine, rows)
    require_same(first, bench.ask(engine, rows), "at first", "when asked again")
    require_same(first, bench.fresh(rows), "in one engine", "in another with the same ratings")


def _compare_streamed(bench: Bench, rows: Sequence[Row]) -> None:
    streamed = bench.engine(refit_share=0)
    _churn(streamed, rows, lambda: bench.ask(streamed, rows))
    if bench.is_fitted:
        # A fit may depend on how ids are numbered, as by a random start, but not on earlier fits.
        fresh = bench.engine()
        _churn(fresh, rows, lambda: None)
    else:
        fresh = bench.engine(rows)
    require_same(bench.ask(streamed, rows), bench.ask(fresh, rows), "streamed", "built afresh")


def _churn(engine: Recommender, rows: Sequence[Row], pause: Callable[[], object]) -> None:
    """End up with `rows`, by way of another order, edits, repeats, a deletion and a `forget`."""
    shuffled = [rows[k] for k in np.random.default_rng(2).permutation(len(rows))]
    few = len(rows) // 10 + 1
    early, late = shuffled[few:], shuffled[:few]
    mistaken = [row._replace(rating=1.7, time=START - 1) for row in late]
    passing = [Row("passer-by", row.item, 4.1) for row in late]
    add(engine, [Row(rows[0].user, "withdrawn", 3.3), *passing, *early])
    pause()
    add(engine, mistaken)
    engine.unrate(rows[0].user, "withdrawn")
    pause()
    add(engine, [*late, *early[:few]])
    engine.forget("passer-by")


def _witness(engine: Recommender, rows: Sequence[Row]) -> list[object]:
    """What the engine holds, as the built-in components see it."""
    users, items = [row.user for row in rows], [row.item for row in rows]
    seen: list[object] = [engine.history(user) for user in sorted(set(users))]
    for by in ("item", "user"):
        for similarity in ("cosine", "pearson:center=overall", "jaccard"):
            ratings = engine.predict_many(
                users, items, by=by, similarity=similarity, combiner="mean-centered"
            )
            seen.append(ratings.round(5).tolist())
    return seen


CHECKS: dict[str, Check] = {
    "ordinary ratings": ordinary_ratings,
    "empty input": empty_input,
    "one co-rater": one_co_rater,
    "zero variance": zero_variance,
    "tiny data": tiny_data,
    "other scales": other_scales,
    "unknown ids": unknown_ids,
    "inputs unchanged": inputs_unchanged,
    "batch equals single": batch_equals_single,
    "streamed equals fresh": streamed_equals_fresh,
    "repeatable": repeatable,
}
