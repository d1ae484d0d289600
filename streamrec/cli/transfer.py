"""The commands that move ratings between files and the log: `ingest` and `export`."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from streamrec.cli import output
from streamrec.cli.flags import Json, SettingsFlags
from streamrec.cli.output import count
from streamrec.cli.progress import progress_bar

if TYPE_CHECKING:
    from streamrec.events import Event
    from streamrec.files import ReadOptions, Source

_BAD_ROWS_SHOWN = 20
_PREVIEW_ROWS = 5
_NOUNS = {"rate": "rating", "like": "like", "unrate": "unrate event", "forget": "forget event"}


def _reading(metavar: str | None, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel="Reading")


@dataclass
class ReadFlags:
    """`ReadOptions`, as typed."""

    user_column: Annotated[str | None, _reading("COLUMN", "A name, or a number from 1.")] = None
    item_column: Annotated[str | None, _reading("COLUMN", "Likewise.")] = None
    rating_column: Annotated[str | None, _reading("COLUMN", "Likewise.")] = None
    timestamp_column: Annotated[str | None, _reading("COLUMN", "Likewise, or 'none'.")] = None
    type_column: Annotated[
        str | None, _reading("COLUMN", "Says rate, like, unrate or forget; or 'none'.")
    ] = None
    likes: Annotated[bool, _reading(None, "Read every row as a like.", "--likes")] = False
    layout: Annotated[
        Literal["long", "wide", "baskets"],
        _reading("long|wide|baskets", "A row is one rating, a user's ratings, or a list of items."),
    ] = "long"
    missing: Annotated[str | None, _reading("VALUE", "What marks a gap, such as 99.")] = None
    header: Annotated[
        bool | None, _reading(None, "Whether a row names the columns.", "--header/--no-header")
    ] = None
    delimiter: Annotated[str | None, _reading("TEXT", "Such as ';', tab or space.")] = None
    decimal: Annotated[
        Literal["point", "comma"] | None, _reading("point|comma", "The decimal mark.")
    ] = None
    time_format: Annotated[
        str | None,
        _reading("FORMAT", "day-first, month-first, epoch, spreadsheet or a strptime pattern."),
    ] = None

    def options(self) -> "ReadOptions":
        from streamrec.files import ReadOptions

        return ReadOptions(**vars(self))


@dataclass
class _Ingested:
    """What became of one file."""

    source: "Source"
    store: str
    kinds: Counter[str] = field(default_factory=Counter)
    preview: list["Event"] = field(default_factory=list)


def ingest(
    files: Annotated[
        list[str], typer.Argument(metavar="FILE", help="Files to load; - is standard input.")
    ],
    reading: ReadFlags,
    settings: SettingsFlags,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show how the files read, and store nothing.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Load ratings from CSV, TSV, JSON Lines or Parquet files.

    Bad rows are listed and left out, and make the exit status 1. Loading a file again changes
    nothing, so an interrupted or mended one can simply be run again.
    """
    options = reading.options()
    results = []
    for file in files:
        results.append(result := _ingest(file, options, settings, dry_run))
        if not as_json:
            _describe(result, dry_run)
        _list_bad_rows(result.source)
    if as_json:
        output.print_json(_facts(results, dry_run))
    if any(result.source.bad_count for result in results):
        raise typer.Exit(1)


def export(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="A name that ends in .jsonl, .csv or .parquet.")
    ],
    settings: SettingsFlags,
    as_json: Json = False,
) -> None:
    """Write the current ratings to a file that `ingest` reads back.

    Only .jsonl also keeps the marks of deleted ratings, so use it for backups.
    """
    from streamrec.files import write_ratings

    with settings.client() as client:
        rows = write_ratings(file, client.dump())
    if as_json:
        output.print_json({"file": file, "rows": rows, "store": client.store})
    else:
        output.say(f"Wrote {count(rows, 'row')} from {client.store} to {file}")


def _ingest(file: str, options: "ReadOptions", settings: SettingsFlags, dry_run: bool) -> _Ingested:
    import numpy as np

    from streamrec.events import Kind
    from streamrec.files import read_ratings
    from streamrec.service.client import Client

    with progress_bar() as progress, Client(**vars(settings)) as client:
        progress(f"Reading {file}", 0, None)
        with read_ratings(file, options, client.scale()) as source:
            result = _Ingested(source, client.store)
            for batch in source.batches():
                if not dry_run:
                    client.append(batch)
                for kind, events in enumerate(np.bincount(batch.kinds).tolist()):
                    result.kinds[Kind(kind).name.lower()] += events
                wanted = min(_PREVIEW_ROWS - len(result.preview), len(batch))
                result.preview += map(batch.event, range(wanted))
                progress(f"Loading {file}", source.rows_read, source.rows)
    return result


def _describe(result: _Ingested, dry_run: bool) -> None:
    source = result.source
    counts = [count(events, _NOUNS[kind]) for kind, events in result.kinds.items() if events]
    verb = "Would store" if dry_run else "Stored"
    output.say(f"{verb} {', '.join(counts) or 'nothing'} from {source.name} in {result.store}")
    taken = ", ".join(f"{role} = {column}" for role, column in source.columns.items())
    output.say(f"Columns: {taken}")
    if source.ignored:
        output.say(f"Not read: {', '.join(source.ignored)}")
    if "timestamp" not in source.columns:
        output.note("There are no timestamps, so these count as older than any dated rating.")
    if dry_run and result.preview:
        output.say()
        output.print_table(["user", "item", "rating", "time"], map(_preview_row, result.preview))


def _preview_row(event: "Event") -> list[str]:
    kind = event.kind.name.lower()
    moment = datetime.fromtimestamp(event.time, UTC)
    return [
        event.user,
        event.item,
        f"{event.rating:.15g}" if kind == "rate" else kind,
        f"{moment:%Y-%m-%d %H:%M:%S} UTC" if event.time else "none",
    ]


def _list_bad_rows(source: "Source") -> None:
    if not source.bad_count:
        return
    shown = source.bad[:_BAD_ROWS_SHOWN]
    output.error(
        f"left out {count(source.bad_count, 'bad row')} of {source.name}; "
        "mend the file and ingest it again"
    )
    for line, reason in shown:
        output.note(f"  {source.unit} {line}: {reason}")
    if more := source.bad_count - len(shown):
        output.note(f"  and {more:,} more")


def _facts(results: list[_Ingested], dry_run: bool) -> dict[str, object]:
    files = [
        {
            "file": result.source.name,
            "columns": result.source.columns,
            "ignored": result.source.ignored,
            "events": result.kinds.total(),
            "types": +result.kinds,
            "bad_count": result.source.bad_count,
            "bad": [row._asdict() for row in result.source.bad],
        }
        for result in results
    ]
    return {
        "events": sum(result.kinds.total() for result in results),
        "bad_count": sum(result.source.bad_count for result in results),
        "store": results[0].store,
        "dry_run": dry_run,
        "files": files,
    }
