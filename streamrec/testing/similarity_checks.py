"""The further checks for similarities: one direction in every query, and by user as by item."""

from collections import defaultdict

from streamrec.engine import Recommender
from streamrec.errors import QueryError
from streamrec.testing import samples
from streamrec.testing.bench import Bench, NonconformingError, neighbors_of, same
from streamrec.testing.samples import Row
from streamrec.testing.shared_checks import Check

EVERY_PAIR = "all:negative=true"
Similarities = dict[tuple[str, str], float]


def one_direction(bench: Bench) -> None:
    """`similar` and `recommend` go out from the rated item, and `predict` from the target."""
    rows = samples.star_ratings()
    engine, own = bench.engine(rows), [row for row in rows if row.user == "u0"]
    try:
        similarities = _similarities(bench, engine, "item", [row.item for row in own])
        items = sorted({item for _, item in similarities})
        predicted = engine.predict_detailed(
            ["u0"] * len(items),
            items,
            similarity=bench.spec,
            selector=EVERY_PAIR,
            combiner="weighted-average",
        )
    except QueryError:
        return  # it objects to this pipeline
    sums, weights = defaultdict[str, float](float), defaultdict[str, float](float)
    ratings = {row.item: row.rating or 0.0 for row in own}
    for (rated, item), similarity in similarities.items():
        sums[item] += similarity * ratings[rated]
        weights[item] += abs(similarity)
    for item, found in zip(items, predicted.unclipped.tolist(), strict=True):
        if weights[item] and not same(found, expected := sums[item] / weights[item]):
            raise NonconformingError(
                f"predict u0 {item} is {found}, but {expected} from the similarities that "
                "`similar` lists; assume no order of the pairs, and treat `left` as the rated item"
            )


def mirrored_by_user(bench: Bench) -> None:
    """By user, the values must be those by item on the same table with its sides exchanged."""
    rows = samples.star_ratings()
    exchanged = [Row(row.item, row.user, row.rating, row.time) for row in rows]
    ids = sorted({row.user for row in rows})
    try:
        by_user = _similarities(bench, _without_catalog(bench, rows), "user", ids)
        by_item = _similarities(bench, _without_catalog(bench, exchanged), "item", ids)
    except QueryError:
        return  # it exists on one side only
    for pair in sorted(by_user.keys() | by_item.keys()):
        if not same(by_user.get(pair), by_item.get(pair)):
            raise NonconformingError(
                f"similar {pair[0]} {pair[1]} is {by_user.get(pair, 'absent')} by user, but "
                f"{by_item.get(pair, 'absent')} by item with users and items exchanged; take the "
                "data's size from `pairs.n_users` and `pairs.n_items`, which follow `by`"
            )


def _without_catalog(bench: Bench, rows: list[Row]) -> Recommender:
    engine = bench.engine()
    engine.rate_many(*map(list, zip(*rows, strict=True)))
    return engine


def _similarities(bench: Bench, engine: Recommender, by: str, ids: list[str]) -> Similarities:
    choices = {"by": by, "similarity": bench.spec, "selector": EVERY_PAIR}
    return {(left, right): value for _, left, right, value in neighbors_of(engine, ids, choices)}


CHECKS: dict[str, Check] = {"one direction": one_direction, "mirrored by user": mirrored_by_user}
