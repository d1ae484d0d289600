"""The commands that move events between files and the log: `ingest` and `export`."""

import shutil
import sys
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from streamrec.cli import output, reading
from streamrec.cli.flags import Json, SettingsFlags
from streamrec.cli.output import count
from streamrec.cli.progress import progress_bar
from streamrec.cli.reading import PREVIEW_ROWS, DryRun, Files, ReadFlags
from streamrec.errors import FileError, NoDataError

if TYPE_CHECKING:
    from streamrec.client.client import Client
    from streamrec.events import Event
    from streamrec.files import ReadOptions, Recorded, Source

_NOUNS = {"rate": "rating", "like": "like", "behavior": "behaviour event"}
_STANDARD_OUTPUT = "-"


@dataclass
class _Ingested:
    """What became of one file."""

    source: "Source"
    store: str
    kinds: Counter[str] = field(default_factory=Counter)
    behaviors: Counter[str] = field(default_factory=Counter)
    preview: list["Event"] = field(default_factory=list)
    adopted: dict[str, object] = field(default_factory=dict)


def ingest(
    files: Files,
    flags: ReadFlags,
    settings: SettingsFlags,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Load ratings, behaviour or orders from CSV, TSV, JSON Lines or Parquet files.

    Bad rows are listed and left out, and make the exit status 1. Loading a file again changes
    nothing, so an interrupted or corrected one can simply be run again.
    """
    options, facts = flags.options(), []
    for file in files:
        result = _ingest(file, options, settings, dry_run)
        if not as_json:
            _describe(result, dry_run)
        reading.list_problems(result.source, "ingest")
        if any(reason.startswith("unknown event type") for _, reason in result.source.bad):
            output.note("A type of your own needs a strength, as in --event-types share=0.8.")
        if any(reason.startswith("timestamp '") for _, reason in result.source.bad):
            output.note("For other spellings of times, give a pattern with --time-format.")
        counts: dict[str, object] = {"events": result.kinds.total(), "types": +result.kinds}
        counts |= {"behaviors": +result.behaviors, "repeats": result.source.repeats}
        facts.append(reading.file_facts(result.source, **counts, settings=result.adopted))
    reading.finish(facts, "events", result.store, dry_run, as_json)


def export(
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE",
            help="A name that ends in .jsonl, .csv or .parquet; - is standard output.",
        ),
    ],
    settings: SettingsFlags,
    form: Annotated[
        Literal["jsonl", "csv", "parquet"] | None,
        typer.Option(
            "--format", metavar="NAME", help="jsonl, csv or parquet; else by the name, or jsonl."
        ),
    ] = None,
    user: Annotated[
        str | None, typer.Option("--user", metavar="ID", help="Only this user's events and record.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write what is stored to a file that `ingest` reads back.

    CSV and Parquet hold the current ratings and behaviour. Only .jsonl also keeps the catalog, the
    recorded settings and the marks of deleted ratings, so use it for backups.
    """
    from tempfile import TemporaryDirectory

    if file != _STANDARD_OUTPUT:
        rows, store = _export(file, form, user, settings)
        if as_json:
            output.print_json({"file": file, "rows": rows, "store": store})
        else:
            output.say(f"Wrote {count(rows, 'row')} from {store} to {file}")
        return
    if as_json:
        raise FileError("the export itself goes to standard output; leave out --json")
    with TemporaryDirectory(prefix="streamrec-") as folder:
        copy = Path(folder, "export")
        rows, store = _export(str(copy), form or "jsonl", user, settings)
        with copy.open("rb") as finished:
            shutil.copyfileobj(finished, sys.stdout.buffer)
    sys.stdout.flush()
    output.note(f"Wrote {count(rows, 'row')} from {store}")


def _export(
    file: str, form: str | None, user: str | None, settings: SettingsFlags
) -> tuple[int, str]:
    from streamrec.files import write_ratings

    with settings.client() as client:
        # In this order the log is read only once.
        catalog = client.dump_catalog()
        batches = client.dump() if user is None else [client.dump_user(user)]
        return write_ratings(file, batches, catalog, _recorded(client), form, user), client.store


def _recorded(client: "Client") -> "Recorded":
    from streamrec.files import Recorded

    return Recorded.of(
        client.scale(), client.event_types(), client.expire_after(), client.weights()
    )


def _ingest(file: str, options: "ReadOptions", settings: SettingsFlags, dry_run: bool) -> _Ingested:
    import numpy as np

    from streamrec.client.client import Client
    from streamrec.fields import STATEMENT_TYPES
    from streamrec.files import read_ratings

    with progress_bar() as progress, Client(**vars(settings)) as client:
        progress(f"Reading {file}", 0, None)
        logged = _recorded(client)
        with read_ratings(file, options, logged.scale, logged.event_types) as source:
            if logged.expire_after:
                source.refuse_undated()
            is_new = bool(source.settings.expire_after) and _is_empty(client)
            result = _Ingested(source, client.store)
            for batch in source.batches():
                if not dry_run:
                    client.append(batch)
                for kind, events in enumerate(np.bincount(batch.kinds).tolist()):
                    result.kinds[STATEMENT_TYPES[kind]] += events
                if types := batch.types:
                    for code, events in enumerate(np.bincount(types.codes).tolist()):
                        result.behaviors[types.names[code]] += events if types.names[code] else 0
                wanted = min(PREVIEW_ROWS - len(result.preview), len(batch))
                result.preview += map(batch.event, range(wanted))
                progress(f"Loading {file}", source.rows_read, source.rows)
        result.kinds["catalog"] = len(source.catalog)
        if source.catalog and not dry_run:
            client.apply_catalog(source.catalog)
        # Last, as an export may hold ratings from before its scale was narrowed.
        if result.kinds.total() and (adopted := _adoptable(source, logged, is_new)):
            result.adopted = adopted
            if not dry_run:
                client.configure(**adopted)
    return result


def _is_empty(client: "Client") -> bool:
    try:
        return not client.status().ratings
    except NoDataError:
        return True


def _adoptable(source: "Source", logged: "Recorded", is_new: bool) -> dict[str, Any]:
    """The file's settings, as far as the log has none of its own."""
    adopted = {}
    for name, value in vars(source.settings).items():
        if name == "expire_after" and value and not logged.expire_after and not is_new:
            output.warn(
                f"{source.name} has {output.show_setting(name, value)}, which was not recorded, as "
                "it would also drop the old events that were here; see `streamrec configure`"
            )
        elif value and not getattr(logged, name):
            adopted[name] = value
        elif value and value != getattr(logged, name):
            output.warn(
                f"{source.name} has {output.show_setting(name, value)}, but the log keeps "
                f"{output.show_setting(name, getattr(logged, name))}; see `streamrec configure`"
            )
    return adopted


def _describe(result: _Ingested, dry_run: bool) -> None:
    source = result.source
    counts = [
        count(events, _NOUNS.get(kind, f"{kind} event"))
        for kind, events in result.kinds.items()
        if events
    ]
    reading.say_stored(", ".join(counts) or "nothing", source, result.store, dry_run)
    if named := +result.behaviors:
        output.say("Types: " + ", ".join(f"{events:,} {name}" for name, events in named.items()))
    if source.repeats:
        output.note(
            f"{count(source.repeats, 'line')} had the user, item, order and time of another. Such "
            "lines count once, with their values added up."
        )
    for name, value in result.adopted.items():
        verb = "Would record" if dry_run else "Recorded"
        output.say(f"{verb} {output.show_setting(name, value)}")
    if "timestamp" not in source.columns and source.rows:
        output.note("There are no timestamps, so these count as older than any dated rating.")
    if dry_run and result.preview:
        output.say()
        output.print_table(["user", "item", "rating", "time"], map(_preview_row, result.preview))


def _preview_row(event: "Event") -> list[str]:
    kind = event.kind.name.lower()
    said = {"rate": f"{event.rating:.15g}", "behavior": output.show_strength(event.rating)}
    if event.type:
        details = [event.order and f"order {event.order}", event.value and f"value {event.value:g}"]
        said[kind] = ", ".join(map(str, filter(None, [event.type, *details])))
    return [event.user, event.item, said.get(kind, kind), output.show_time(event.time)]
