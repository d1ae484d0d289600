"""The further checks for models that are fitted. A live one is never pickled and never behind."""

from collections import defaultdict

from streamrec.plugin import Model
from streamrec.testing import samples, stand_ins
from streamrec.testing.bench import Answers, Bench, NonconformingError, add, require_same, same
from streamrec.testing.samples import Row
from streamrec.testing.shared_checks import Check

NEVER = 1e9
"""A `refit_share` that keeps the first fit in use."""


def fit_pickles(bench: Bench) -> None:
    assert isinstance(bench.component, Model)
    rows = samples.star_ratings()
    copied = bench.variant(stand_ins.pickled(bench.component), same_options=False).fresh(rows)
    require_same(bench.fresh(rows), copied, "as fitted", "once pickled")


def fold_in(bench: Bench) -> None:
    """A model that tells its users apart must do so by their ratings as they are now."""
    rows = samples.star_ratings()
    engine = bench.engine(refit_share=NEVER)
    # With users' records, a model could rightly tell them apart by those alone.
    add(engine, rows, user_records=False)
    before = bench.ask(engine, rows)

    newcomers = [row._replace(user=f"new-{row.user}") for row in rows]
    newcomers.append(Row("new-to-all", "new-item", 5))
    add(engine, newcomers)
    bench.ask(engine, newcomers[-1:])
    if not _is_personal(bench.ask(engine, newcomers)) and _is_personal(before):
        raise NonconformingError(
            "users who came after the fit all get the same answers, or none; "
            "score from the profile's ratings, since `profile.user` is -1 for them"
        )

    # Each user takes over the ratings of the next, who is in another group.
    users = list(dict.fromkeys(row.user for row in rows))
    heirs = dict(zip(users, users[-1:] + users[:-1], strict=True))
    for row in rows:
        engine.unrate(row.user, row.item, row.time)
    inherited = [row._replace(user=heirs[row.user], time=row.time + 1e6) for row in rows]
    add(engine, inherited, user_records=False)
    after = bench.ask(engine, rows)
    # An answer that comes or goes has moved too, unless a list left its item out for being rated.
    rated = {("recommend", row.user, row.item) for row in (*rows, *inherited)}
    comparable = [asked for asked in before.keys() | after.keys() if asked[:3] not in rated]
    unmoved = all(same(before.get(asked), after.get(asked)) for asked in comparable)
    if unmoved and _is_personal(before):
        raise NonconformingError(
            "a known user's new ratings change nothing until the next fit; "
            "score from the profile's ratings, not only from `profile.user`"
        )


def _is_personal(answers: Answers) -> bool:
    by_item = defaultdict(list)
    for question, value in answers.items():
        by_item[question.query, question.other].append(value)
    return any(not same(min(values), max(values)) for values in by_item.values())


CHECKS: dict[str, Check] = {"fold-in": fold_in, "fit pickles": fit_pickles}
