"""The commands that ask: for lists, a rating, a user's history or what a model has learned."""

from collections.abc import Generator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streamrec import query
from streamrec.cli import output
from streamrec.cli.explanations import reason_lines
from streamrec.cli.flags import Item, Json, SettingsFlags, User
from streamrec.cli.output import Cell, count, show_id, titled
from streamrec.cli.progress import progress_bar
from streamrec.cli.query_flags import QueryFlags

if TYPE_CHECKING:
    from streamrec.results import Answer, Neighbor, Rated, Recommendation, Recommendations

Options = dict[str, Any]
Latest = Annotated[
    int | None, typer.Option("-n", "--n", min=1, metavar="COUNT", help="The latest so many.")
]

_USERS_AT_ONCE, _ROWS_AT_ONCE = 5000, 100_000
_REASONS_IN_A_LIST = 3
_REASONS_OF_A_RATING = 6


def recommend(
    context: typer.Context,
    options: Annotated[Options, QueryFlags.of(query.RECOMMEND, "user")],
    settings: SettingsFlags,
    user: Annotated[
        str | None, typer.Argument(metavar="USER", help="The user's id; none for a guest.")
    ] = None,
    for_all: Annotated[bool, typer.Option("--all", help="For every user, into --output.")] = False,
    path: Annotated[
        str | None,
        typer.Option("--output", "-o", metavar="FILE", help="A .csv, .parquet or .jsonl file."),
    ] = None,
    as_json: Json = False,
) -> None:
    """List the items that a user, or a guest, should see next.

    With both a USER and --item, the items are that user's basket.
    """
    if for_all or path:
        if not (for_all and path) or user is not None or "items" in options:
            context.fail("Give --all and --output together, and with no USER or --item.")
        _recommend_to_all(path, options, settings, as_json)
        return
    if user is None and "items" not in options:
        context.fail("Give a USER, --item for a guest, or --all.")
    with settings.queries() as client:
        if user is None:
            answer = client.recommend_for(**options)
        else:
            answer = client.recommend(user, **options)
    whom = "this guest" if user is None else f"user {show_id(user)}"
    _print_list(answer, options, as_json, f"There is nothing to recommend to {whom}.")


def _recommend_to_all(path: str, options: Options, settings: SettingsFlags, as_json: bool) -> None:
    from streamrec.files.lists import write_lists

    size = max(min(_USERS_AT_ONCE, _ROWS_AT_ONCE // (options.get("n") or 1)), 1)
    done = 0

    def parts() -> Generator[Any, None, None]:
        nonlocal done
        with settings.queries() as client:
            total, after = client.status().users, None
            with progress_bar() as progress:
                while True:
                    progress("Recommending", done, total)
                    page = client.users(size, start_after=after)
                    yield client.recommend_many(page.users, **options)
                    done += len(page.users)
                    if not page.more:
                        return
                    after = page.users[-1]

    with closing(parts()) as opened:
        rows = write_lists(path, opened)
    if as_json:
        output.print_json({"file": path, "users": done, "rows": rows})
    else:
        output.say(f"Wrote {count(rows, 'row')} for {count(done, 'user')} to {path}")


def trending(
    options: Annotated[Options, QueryFlags.of(query.TRENDING)],
    settings: SettingsFlags,
    as_json: Json = False,
) -> None:
    """List what is rated most just now, overall or in some categories."""
    with settings.queries() as client:
        answer = client.trending(**options)
    _print_list(answer, options, as_json, "Nothing is trending.")


def search(
    words: Annotated[list[str], typer.Argument(metavar="WORDS...", help="What the title holds.")],
    options: Annotated[Options, QueryFlags.of(query.SEARCH)],
    settings: SettingsFlags,
    as_json: Json = False,
) -> None:
    """Find items in the catalog by their titles."""
    with settings.queries() as client:
        answer = client.search(" ".join(words), **options)
    _print_list(answer, options, as_json, "No title holds these words.")


def audience(
    item: Item,
    options: Annotated[Options, QueryFlags.of(query.AUDIENCE)],
    settings: SettingsFlags,
    as_json: Json = False,
) -> None:
    """List the users most likely to want an item."""
    with settings.queries() as client:
        answer = client.audience(item, **options)
    if as_json:
        output.print_json(answer)
    elif answer.users:
        rows = [(at, each.user, each.score) for at, each in enumerate(answer.users, 1)]
        output.print_table(["#", "user", "score"], rows)
    elif not answer.note:
        output.note(f"No user's history leads to {show_id(item)}.")
    _qualify(answer)


def _with_fields(
    table: tuple[Sequence[str], Sequence[Sequence[Cell]]],
    found: "Sequence[Recommendation | Neighbor]",
) -> tuple[Sequence[str], Sequence[Sequence[Cell]]]:
    """The table with a last column for each attribute that `--fields` named."""
    header, rows = table
    fields = [each.fields or {} for each in found]
    cells = [list(map(_field_text, each.values())) for each in fields]
    return [*header, *fields[0]], [[*row, *own] for row, own in zip(rows, cells, strict=True)]


def _field_text(value: object) -> str:
    text = " | ".join(value) if isinstance(value, list) else "" if value is None else str(value)
    return output.show_title(text)


def _print_list(answer: "Recommendations", options: Options, as_json: bool, if_empty: str) -> None:
    if as_json:
        output.print_json(answer)
    elif found := answer.items:
        places = enumerate(found, 1 + options.get("offset", 0))
        rows = [(at, r.item, r.score, r.source) for at, r in places]
        table = titled(["#", "item", "score", "source"], rows, (r.title for r in found), 2)
        reasons = [reason_lines(r.because or [], r.score, _REASONS_IN_A_LIST) for r in found]
        output.print_table(*_with_fields(table, found), below=reasons)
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
        table = titled(header, rows, (other.title for other in found), 2)
        output.print_table(*_with_fields(table, found))
    elif not answer.note:
        output.note(f"{show_id(subject)} has no neighbours.")
    _qualify(answer)


def history(
    user: User,
    settings: SettingsFlags,
    n: Latest = None,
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


def interactions(
    user: User,
    settings: SettingsFlags,
    n: Latest = None,
    as_json: Json = False,
) -> None:
    """List all that a user did and was shown, with repeats and refunds, newest first."""
    with settings.queries() as client:
        found = client.interactions(user)[:n]
    if as_json:
        output.print_json({"user": user, "interactions": found})
    elif found:
        rows = [
            (
                each.item,
                each.type + " (refunded)" * each.refunded,
                _field_text(each.rating),
                _field_text(each.order),
                _field_text(each.value),
                output.show_time(each.timestamp),
            )
            for each in found
        ]
        header = ["item", "type", "rating", "order", "value", "time"]
        output.print_table(*titled(header, rows, (each.title for each in found)))
    else:
        output.note(f"User {show_id(user)} has no interactions.")


def _rating_text(rated: "Rated") -> str:
    if rated.rating is not None:
        return f"{rated.rating:.15g}"
    what = output.show_strength(rated.strength or 0) if rated.type == "behavior" else rated.type
    return what if rated.count == 1 else f"{what} ({rated.count:,} times)"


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
