"""The commands that ask: for lists, a rating, a user's history or what a model has learned."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streamrec import query
from streamrec.cli import output
from streamrec.cli.explanations import reason_lines
from streamrec.cli.flags import Item, Json, SettingsFlags, User
from streamrec.cli.output import Cell, count, show_id, titled
from streamrec.cli.query_flags import QueryFlags

if TYPE_CHECKING:
    from streamrec.results import Answer, Rated, Recommendations

Options = dict[str, Any]

_REASONS_IN_A_LIST = 3
_REASONS_OF_A_RATING = 6


def recommend(
    context: typer.Context,
    options: Annotated[Options, QueryFlags.of(query.RECOMMEND, "user")],
    settings: SettingsFlags,
    user: Annotated[
        str | None, typer.Argument(metavar="USER", help="The user's id; none for a guest.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List the items that a user, or a guest, should see next."""
    if (user is None) == ("items" not in options):
        context.fail("Give either a USER, or --item for a guest.")
    with settings.queries() as client:
        if user is None:
            answer = client.recommend_for(**options)
        else:
            answer = client.recommend(user, **options)
    whom = "this guest" if user is None else f"user {show_id(user)}"
    _print_list(answer, options, as_json, f"There is nothing to recommend to {whom}.")


def trending(
    options: Annotated[Options, QueryFlags.of(query.TRENDING)],
    settings: SettingsFlags,
    as_json: Json = False,
) -> None:
    """List what is rated most just now, overall or in some categories."""
    with settings.queries() as client:
        answer = client.trending(**options)
    _print_list(answer, options, as_json, "Nothing is trending.")


def _print_list(answer: "Recommendations", options: Options, as_json: bool, if_empty: str) -> None:
    if as_json:
        output.print_json(answer)
    elif found := answer.items:
        places = enumerate(found, 1 + options.get("offset", 0))
        rows = [(at, r.item, r.score, r.source) for at, r in places]
        table = titled(["#", "item", "score", "source"], rows, (r.title for r in found), 2)
        reasons = [reason_lines(r.because or [], r.score, _REASONS_IN_A_LIST) for r in found]
        output.print_table(*table, below=reasons)
    else:
        output.note(if_empty)
    _qualify(answer)


def predict(
    user: User,
    item: Item,
    options: Annotated[Options, QueryFlags.of(query.PREDICT)],
    settings: SettingsFlags,
    as_json: Json = False,
) -> None:
    """Estimate the rating that a user would give an item."""
    with settings.queries() as client:
        answer = client.predict(user, item, **options)
    if as_json:
        output.print_json(answer)
    else:
        row = (answer.user, answer.item, answer.rating, answer.source)
        table = titled(["user", "item", "rating", "source"], [row], [answer.title], 2)
        reasons = reason_lines(answer.because or [], answer.rating, _REASONS_OF_A_RATING)
        output.print_table(*table, below=[reasons])
    _qualify(answer)


def similar(
    subject: Annotated[
        str, typer.Argument(metavar="ID", help="An item's id or, with --by user, a user's.")
    ],
    options: Annotated[Options, QueryFlags.of(query.SIMILAR)],
    settings: SettingsFlags,
    as_json: Json = False,
) -> None:
    """List the nearest neighbours of an item or a user.

    Support is the number of users who rated both items, or of items that both users rated.
    """
    with settings.queries() as client:
        answer = client.similar(subject, **options)
    if as_json:
        output.print_json(answer)
    elif found := answer.neighbors:
        if answer.title:
            output.say(f"Nearest to {output.show_title(answer.title)}")
        places = enumerate(found, 1 + options.get("offset", 0))
        rows = [(at, other.id, other.similarity, other.support) for at, other in places]
        header = ["#", "id", "similarity", "support"]
        output.print_table(*titled(header, rows, (other.title for other in found), 2))
    elif not answer.note:
        output.note(f"{show_id(subject)} has no neighbours.")
    _qualify(answer)


def history(
    user: User,
    settings: SettingsFlags,
    n: Annotated[
        int | None, typer.Option("-n", "--n", min=1, metavar="COUNT", help="The latest so many.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List a user's ratings, likes and behaviour, newest first."""
    with settings.queries() as client:
        found = client.history(user)[:n]
    if as_json:
        output.print_json({"user": user, "ratings": found})
    elif found:
        rows = [(each.item, _rating_text(each), output.show_time(each.timestamp)) for each in found]
        output.print_table(*titled(["item", "rating", "time"], rows, (r.title for r in found)))
    else:
        output.note(f"User {show_id(user)} has no history.")


def _rating_text(rated: "Rated") -> str:
    if rated.rating is not None:
        return f"{rated.rating:.15g}"
    return "like" if rated.strength is None else output.show_strength(rated.strength)


def describe(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A model, or a pipeline that has one.")
    ],
    options: Annotated[Options, QueryFlags.of(query.DESCRIBE)],
    settings: SettingsFlags,
    as_json: Json = False,
) -> None:
    """Show what a model has learned: its rules, trees or clusters."""
    with settings.queries() as client:
        answer = client.describe(model, **options)
    if as_json:
        output.print_json(answer)
    elif answer.rows:
        header = list(dict.fromkeys(name for row in answer.rows for name in row))
        output.print_table(header, [_cells([r.get(k, "") for k in header]) for r in answer.rows])
        if answer.more:
            output.note(f"These are the first {count(len(answer.rows), 'row')}; see more with -n.")
    elif not answer.note:
        output.note("No row matches.")
    _qualify(answer)


def _cells(row: Sequence[Cell]) -> list[Cell]:
    return [output.one_line(cell) if isinstance(cell, str) else cell for cell in row]


def _qualify(answer: "Answer") -> None:
    """Say what a reader should know before trusting an answer."""
    if answer.note:
        output.note(f"note: {answer.note}")
    if answer.fit_age is not None:
        output.note(f"note: the model was fitted {output.ago(answer.fit_age)}")
    if answer.stale:
        output.warn(
            f"this answer is stale: the worker's lag is {answer.lag:,}; "
            "raise --wait, or see `streamrec status`"
        )
