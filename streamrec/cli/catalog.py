"""`streamrec catalog`: titles, categories and attributes of items and users."""

import json
import math
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from streamrec.cli import output, reading
from streamrec.cli.flags import Json, SettingsFlags
from streamrec.cli.output import confirm, count, show_id
from streamrec.cli.progress import progress_bar
from streamrec.cli.reading import PREVIEW_ROWS, CatalogFlags, DryRun, Files
from streamrec.errors import EventError, NoDataError

if TYPE_CHECKING:
    from streamrec.catalog import Record, Subject
    from streamrec.files import CatalogFile

Id = Annotated[str, typer.Argument(metavar="ID", help="An item's id or, with --of user, a user's.")]
Ids = Annotated[list[str], typer.Argument(metavar="ID", help="One or more ids.")]
Of = Annotated[
    Literal["item", "user"], typer.Option(metavar="item|user", help="Whose record it is.")
]


def catalog(context: typer.Context, settings: SettingsFlags) -> None:
    """Load, edit and show what is known of items and users."""
    if context.invoked_subcommand is None:
        typer.echo(context.get_help())


def items(
    files: Files,
    flags: CatalogFlags,
    settings: SettingsFlags,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Load items' titles, categories and attributes from files.

    Each row replaces its item's whole record. Items that a file leaves out stay as they are.
    """
    _load("item", files, flags, settings, dry_run, as_json)


def users(
    files: Files,
    flags: CatalogFlags,
    settings: SettingsFlags,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Load users' attributes from files.

    Each row replaces its user's whole record. Users that a file leaves out stay as they are.
    """
    _load("user", files, flags, settings, dry_run, as_json)


def _load(
    subject: "Subject",
    files: list[str],
    flags: CatalogFlags,
    settings: SettingsFlags,
    dry_run: bool,
    as_json: bool,
) -> None:
    from streamrec.client.client import Client
    from streamrec.files import read_catalog

    facts = []
    for name in files:
        with progress_bar() as progress, Client(**vars(settings)) as client:
            progress(f"Loading {name}", 0, None)
            file = read_catalog(name, subject, flags.options())
            _compare_with_log(file, subject, settings)
            if file.events and not dry_run:
                client.apply_catalog(file.events)
        if not as_json:
            _describe(file, subject, client.store, dry_run)
        reading.list_problems(file, "load")
        facts.append(reading.file_facts(file, records=len(file.events), attributes=file.attributes))
    reading.finish(facts, "records", client.store, dry_run, as_json)


def _compare_with_log(file: "CatalogFile", subject: "Subject", settings: SettingsFlags) -> None:
    from streamrec.cli.logged_ids import unmatched
    from streamrec.client.logs import ClientLogs
    from streamrec.settings import load_settings

    if (loaded := load_settings(**vars(settings))).url:
        return  # only the worker can read the log
    with closing(ClientLogs(loaded)) as logs:
        ids = {event.id for event in file.events}
        if ids and (logged := unmatched(logs.current(), subject, ids)):
            file.notes.append(
                f"no id in the column {file.columns['id']!r}, such as {file.events[0].id!r}, "
                f"matches the log's {subject}s, such as {', '.join(map(repr, logged))}; "
                "if another column holds those, name it with --id-column"
            )


def _describe(file: "CatalogFile", subject: str, store: str, dry_run: bool) -> None:
    reading.say_stored(count(len(file.events), subject), file, store, dry_run)
    if file.attributes:
        output.say("Attributes: " + ", ".join(f"{k} ({v})" for k, v in file.attributes.items()))
    for event in file.events[: PREVIEW_ROWS if dry_run else 0]:
        output.say()
        _print_record(subject, event.id, event.record)


def set_(
    id: Id,
    settings: SettingsFlags,
    title: Annotated[str | None, typer.Option(metavar="TEXT", help="What lists show.")] = None,
    categories: Annotated[
        list[str] | None,
        typer.Option("--categories", "--category", metavar="NAME", help="As in 'A > B'; repeats."),
    ] = None,
    text: Annotated[
        str | None, typer.Option("--text", metavar="TEXT", help="A description.")
    ] = None,
    attribute: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Such as price=9.5; repeats.")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Drop the fields that are not given.")
    ] = False,
    of: Of = "item",
    as_json: Json = False,
) -> None:
    """Set fields of one record, and keep the others. An empty value removes its field."""
    from streamrec.catalog import CatalogEvent, Record

    attributes = dict(map(parse_attribute, attribute or []))
    given = {"title": title, "categories": categories, "text": text}
    with settings.client() as client:
        old = None
        with suppress(NoDataError):
            old = None if replace else client.record(id, of)
        kept = asdict(old or Record())
        changes = {name: value for name, value in given.items() if value is not None}
        merged = kept | changes
        merged["attributes"] = kept["attributes"] | attributes
        event = CatalogEvent.parse({"type": of, of: id} | merged)
        if old and of == "item":  # only the changes, so that another writer's are not undone
            client.update_item(id, attributes=attributes, **changes)
        else:
            client.apply_catalog([event])
    confirm(f"Recorded {of} {show_id(id)}", client.store, as_json, **event.fields())


def parse_attribute(pair: str) -> tuple[str, object]:
    """A value is a number or a truth value if JSON would read it so, and otherwise text."""
    name, equals, text = pair.partition("=")
    if not name or not equals:
        raise EventError(f"give an attribute as a name and a value, as in price=9.5, not {pair!r}")
    with suppress(ValueError, RecursionError, OverflowError):
        value = json.loads(text)
        if isinstance(value, str) or (isinstance(value, int | float) and math.isfinite(value)):
            return name, value
    return name, text


def show(id: Id, settings: SettingsFlags, of: Of = "item", as_json: Json = False) -> None:
    """Show one record."""
    with settings.queries() as client:
        record = client.record(id, of)
    if record is None:
        raise NoDataError(
            f"the catalog has no {of} {id!r}; add one with `streamrec catalog set` or `{of}s FILE`"
        )
    if as_json:
        output.print_json({of: id} | asdict(record))
    else:
        _print_record(of, id, record)


def _print_record(subject: str, id: str, record: "Record | None") -> None:
    rows = [(subject, id)]
    if record:
        rows += [("title", record.title), ("categories", " | ".join(record.categories))]
        rows += [("text", record.text), *((k, str(v)) for k, v in record.attributes.items())]
    output.print_table(None, [(name, output.one_line(value)) for name, value in rows if value])


def delete(ids: Ids, settings: SettingsFlags, of: Of = "item", as_json: Json = False) -> None:
    """Remove records. The ratings stay; see `hide` and `streamrec forget`."""
    _change("delete", of, ids, "Deleted the record of", settings, as_json)


def hide(ids: Ids, settings: SettingsFlags, as_json: Json = False) -> None:
    """Keep items out of every list. Their ratings still inform the others."""
    _change("hide", "item", ids, "Hid", settings, as_json)


def unhide(ids: Ids, settings: SettingsFlags, as_json: Json = False) -> None:
    """Let hidden items be listed again."""
    _change("unhide", "item", ids, "Stopped hiding", settings, as_json)


def _change(
    action: str, of: "Subject", ids: list[str], did: str, settings: SettingsFlags, as_json: bool
) -> None:
    from streamrec.fields import parse_id

    names = [parse_id(name, of) for name in ids]
    with settings.client() as client:
        delete = client.delete_item if of == "item" else client.delete_user
        change = {"delete": delete, "hide": client.hide, "unhide": client.unhide}[action]
        for name in names:
            change(name)
    whom = f"{of} {show_id(ids[0])}" if len(ids) == 1 else count(len(ids), of)
    confirm(f"{did} {whom}", client.store, as_json, action=action, of=of, ids=ids)


def hidden(settings: SettingsFlags, as_json: Json = False) -> None:
    """List the hidden items."""
    with settings.client() as client:
        events = [event for event in client.dump_catalog() if event.subject == "item"]
    titles = {event.id: event.record.title for event in events if event.record}
    names = sorted(event.id for event in events if event.action == "hide")
    if as_json:
        output.print_json({"hidden": [{"item": n, "title": titles.get(n) or None} for n in names]})
    elif names:
        output.print_table(*output.titled(["item"], [[n] for n in names], map(titles.get, names)))
    else:
        output.note("No item is hidden.")


def categories(settings: SettingsFlags, as_json: Json = False) -> None:
    """List the items' categories, and how many items each holds."""
    with settings.queries() as client:
        sizes = client.categories()
    if as_json:
        output.print_json({"categories": sizes})
    elif sizes:
        output.print_table(["category", "items"], sizes.items())
    else:
        output.note("No item has a category; load some with `streamrec catalog items FILE`.")


COMMANDS: list[Callable[..., None]] = [
    items,
    users,
    set_,
    show,
    delete,
    hide,
    unhide,
    hidden,
    categories,
]
