"""The flags that say how to read a file, and what the commands say of one that they have read."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from streamrec.cli import output

if TYPE_CHECKING:
    from streamrec.files import CatalogOptions, ReadOptions, Report

_BAD_ROWS_SHOWN = 20
PREVIEW_ROWS = 5


def _reading(metavar: str | None, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel="Reading")


Files = Annotated[
    list[str], typer.Argument(metavar="FILE", help="Files to load; - is standard input.")
]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Show how the files read, and store nothing.")
]
_FirstColumn = Annotated[str | None, _reading("COLUMN", "A name, or a number from 1.")]
_Column = Annotated[str | None, _reading("COLUMN", "Likewise.")]
_OptionalColumn = Annotated[str | None, _reading("COLUMN", "Likewise, or 'none'.")]
_Header = Annotated[
    bool | None, _reading(None, "Whether a row names the columns.", "--header/--no-header")
]
_Delimiter = Annotated[str | None, _reading("TEXT", "Such as ';', tab or space.")]
_Decimal = Annotated[Literal["point", "comma"] | None, _reading("point|comma", "The decimal mark.")]


@dataclass
class ReadFlags:
    """`ReadOptions`, as typed."""

    user_column: _FirstColumn = None
    item_column: _Column = None
    rating_column: _Column = None
    timestamp_column: _OptionalColumn = None
    type_column: Annotated[
        str | None, _reading("COLUMN", "Says rate, view, purchase and so on; or 'none'.")
    ] = None
    seconds_column: Annotated[str | None, _reading("COLUMN", "How long a dwell lasted.")] = None
    strength_column: Annotated[
        str | None, _reading("COLUMN", "From 0 to 1, for the type behavior.")
    ] = None
    order_column: Annotated[str | None, _reading("COLUMN", "The order's id; or 'none'.")] = None
    quantity_column: Annotated[
        str | None, _reading("COLUMN", "Below 0, a purchase is a refund; or 'none'.")
    ] = None
    value_column: Annotated[str | None, _reading("COLUMN", "What a line cost; or 'none'.")] = None
    price_column: Annotated[str | None, _reading("COLUMN", "What one unit cost; or 'none'.")] = None
    recommendation_column: Annotated[
        str | None, _reading("COLUMN", "The id of the list that showed the item; or 'none'.")
    ] = None
    user: Annotated[str | None, _reading("ID", "Read every row as this user's.", "--user")] = None
    type: Annotated[
        str | None, _reading("TYPE", "Read every row as this, such as view.", "--type")
    ] = None
    likes: Annotated[bool, _reading(None, "Read every row as a like.", "--likes")] = False
    layout: Annotated[
        Literal["long", "wide", "baskets", "orders"],
        _reading(
            "NAME",
            "A row is one event (long), a user's ratings (wide), a list of items (baskets), or a "
            "ranked list (orders).",
        ),
    ] = "long"
    missing: Annotated[str | None, _reading("VALUE", "What marks a gap, such as 99.")] = None
    header: _Header = None
    delimiter: _Delimiter = None
    decimal: _Decimal = None
    time_format: Annotated[
        str | None,
        _reading("FORMAT", "day-first, month-first, epoch, spreadsheet or a strptime pattern."),
    ] = None

    def options(self) -> "ReadOptions":
        from streamrec.files import ReadOptions

        return ReadOptions(**vars(self))


@dataclass
class CatalogFlags:
    """`CatalogOptions`, as typed."""

    id_column: _FirstColumn = None
    title_column: _OptionalColumn = None
    categories_column: _OptionalColumn = None
    text_column: _OptionalColumn = None
    skip_column: Annotated[
        list[str] | None, _reading("COLUMN", "Do not store this one; repeats.")
    ] = None
    category_separator: Annotated[
        str | None, _reading("TEXT", "What stands between categories, besides '|'.")
    ] = None
    header: _Header = None
    delimiter: _Delimiter = None
    decimal: _Decimal = None

    def options(self) -> "CatalogOptions":
        from streamrec.files import CatalogOptions

        return CatalogOptions(**{k: v for k, v in vars(self).items() if v is not None})


def say_stored(what: str, file: "Report", store: str, dry_run: bool) -> None:
    output.say(f"{'Would store' if dry_run else 'Stored'} {what} from {file.name} in {store}")
    output.say("Columns: " + ", ".join(f"{role} = {name}" for role, name in file.columns.items()))
    if file.ignored:
        output.say(f"Not read: {', '.join(file.ignored)}")


def list_problems(file: "Report", again: str) -> None:
    for note in file.notes:
        output.warn(f"{file.name}: {note}")
    if not file.bad_count:
        return
    shown = file.bad[:_BAD_ROWS_SHOWN]
    output.error(
        f"left out {output.count(file.bad_count, 'bad row')} of {file.name}; "
        f"fix the file and {again} it again"
    )
    for line, reason in shown:
        output.note(f"  {file.unit} {line}: {reason}")
    if more := file.bad_count - len(shown):
        output.note(f"  and {more:,} more")


def file_facts(file: "Report", **more: object) -> dict[str, object]:
    bad = {"bad_count": file.bad_count, "bad": [row._asdict() for row in file.bad]}
    read = {"columns": file.columns, "ignored": file.ignored, "notes": file.notes}
    return {"file": file.name} | read | more | bad


def finish(
    files: list[dict[str, Any]], counted: str, store: str, dry_run: bool, as_json: bool
) -> None:
    """End a command that has loaded the files of these facts."""
    totals = {key: sum(facts[key] for facts in files) for key in (counted, "bad_count")}
    if as_json:
        output.print_json(totals | {"store": store, "dry_run": dry_run, "files": files})
    if totals["bad_count"]:
        raise typer.Exit(1)
