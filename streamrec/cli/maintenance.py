"""The commands that look after the log: `rejected`, `compact`, `repair`, `repartition`."""

from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from streamrec.cli import output
from streamrec.cli.flags import Json, SettingsFlags
from streamrec.cli.output import count

if TYPE_CHECKING:
    from streamrec.log.rejected import Rejection

_SHOWN_CHARACTERS = 60
_EPOCH = datetime.fromtimestamp(0, UTC)
_LAST_SECOND = (datetime(9999, 12, 31, tzinfo=UTC) - _EPOCH).total_seconds()


def rejected(
    settings: SettingsFlags,
    n: Annotated[
        int | None,
        typer.Option(
            "-n", "--n", min=1, metavar="COUNT", help="List the latest so many; 20, or all in JSON."
        ),
    ] = None,
    resend: Annotated[
        bool, typer.Option("--resend", help="First send again those that would pass now.")
    ] = False,
    clear: Annotated[bool, typer.Option("--clear", help="Discard them after listing.")] = False,
    as_json: Json = False,
) -> None:
    """List the events that were set aside, and why.

    After a setting such as the scale or a type of behaviour is fixed, --resend appends them
    again with their first times.
    """
    with settings.client() as client:
        resent = client.resend_rejected() if resend else 0
        found = client.rejected()
        if clear:
            client.clear_rejected()
    shown = found[-(n or (0 if as_json else 20)) :]
    if as_json:
        facts = {"rejected": shown, "kept": len(found), "resent": resent, "cleared": clear}
        output.print_json(facts | {"store": client.store})
        return
    if resend:
        output.say(f"Sent {count(resent, 'event')} again to {client.store}")
    if shown:
        output.print_table(["arrived (UTC)", "reason", "fields"], map(_row, shown))
    else:
        output.note("No event is set aside.")
    if len(shown) < len(found):
        output.note(f"These are the latest of {len(found):,}; see more with -n.")
    if clear and found:
        output.say(f"Discarded {count(len(found), 'rejected event')} from {client.store}")


def _row(rejection: "Rejection") -> tuple[str, str, str]:
    # A producer may choose its entry's id, and so any time at all.
    arrived = _EPOCH + timedelta(seconds=min(rejection.time, _LAST_SECOND))
    fields = " ".join(f"{_brief(name)}={_brief(text)}" for name, text in rejection.fields.items())
    return f"{arrived:%Y-%m-%d %H:%M:%S}", output.printable(rejection.reason), fields


def _brief(text: str) -> str:
    cut = text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}..."
    return output.show_id(cut)


def compact(settings: SettingsFlags, as_json: Json = False) -> None:
    """Keep only the current ratings, behaviour and catalog, and drop the log's history.

    It replaces every snapshot and trims the whole log, whatever the retention. After `forget`,
    this is what removes the user's id from the store.
    """
    with settings.client() as client:
        done = client.compact()
    if as_json:
        output.print_json(asdict(done) | {"store": client.store})
    else:
        held = count(done.ratings, "rating")
        output.say(f"Compacted {client.store} to {held}; log entries trimmed: {done.trimmed:,}")
    for warning in done.warnings:
        output.warn(warning)


def repair(settings: SettingsFlags, as_json: Json = False) -> None:
    """Mend a log that workers cannot mend by themselves.

    Run it when `status` says so. What a worker or a snapshot still holds is appended with its own
    times, and snapshots resume. Entries that no one holds any more are given up for good.
    """
    with settings.client() as client:
        done = client.repair()
    if as_json:
        output.print_json(asdict(done) | {"store": client.store})
    elif done.problems or done.restored:
        output.say(f"Repaired {client.store}, appending {count(done.restored, 'event')} again")
    else:
        output.say(f"There is nothing to repair in {client.store}")
    if done.missing:
        output.warn(f"log entries that no snapshot covers are given up: {done.missing:,}")


def repartition(
    number: Annotated[int, typer.Argument(metavar="COUNT", help="How many partitions to have.")],
    settings: SettingsFlags,
    as_json: Json = False,
) -> None:
    """Move the log to another number of partitions.

    Stop the workers first. If it is interrupted, run it again. With the present number, it brings
    over what producers have sent to former streams, and workers may go on running.
    """
    with settings.client() as client:
        done = client.repartition(number)
        store = client.store
    if as_json:
        output.print_json(asdict(done) | {"store": store})
        return
    now = count(done.partitions, "partition")
    if done.before == done.partitions:
        output.say(f"The log has {now} already, in {store}")
    else:
        output.say(f"Moved {count(done.ratings, 'rating')} from {done.before} to {now}, in {store}")
    if done.late:
        output.say(f"Brought over {count(done.late, 'event')} from streams that are out of use")
