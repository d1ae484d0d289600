"""The command that follows a stream of another program: `bridge`."""

import logging
import signal
from contextlib import ExitStack, closing
from dataclasses import asdict
from typing import Annotated

import typer

from streamrec.cli import output
from streamrec.cli.flags import Json, SettingsFlags
from streamrec.errors import SettingsError


def bridge(
    key: Annotated[str, typer.Argument(metavar="KEY", help="The Redis key of your stream.")],
    settings: SettingsFlags,
    fields: Annotated[
        list[str] | None,
        typer.Option("--field", metavar="THEIRS=OURS", help="Such as customer=user; repeats."),
    ] = None,
    types: Annotated[
        list[str] | None,
        typer.Option("--type", metavar="THEIRS=OURS", help="Such as order=purchase; repeats."),
    ] = None,
    skip: Annotated[
        list[str] | None, typer.Option(metavar="TYPE", help="Leave out this type; repeats.")
    ] = None,
    default_type: Annotated[
        str, typer.Option(metavar="TYPE", help="For entries that name no type.")
    ] = "rate",
    source: Annotated[
        str | None,
        typer.Option(
            metavar="URL", envvar="BRIDGE_SOURCE", help="The stream's Redis, if not the log's."
        ),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="Keep the position under this, not KEY."),
    ] = None,
    from_start: Annotated[
        bool, typer.Option("--from-start", help="Read the stream from its first entry again.")
    ] = False,
    once: Annotated[bool, typer.Option("--once", help="Stop at the stream's end.")] = False,
    as_json: Json = False,
) -> None:
    """Follow a Redis stream that you already have, and append its events to the log.

    It only reads that stream, and may be stopped or killed at any moment. With --once, the exit
    status is 1 if any entry was set aside, or was gone before it could be read.
    """
    from streamrec.log import partitions
    from streamrec.log.bridge import Bridge, Translation

    loaded = settings.load()
    skipped = {part.strip() for each in skip or () for part in each.split(",")}
    translation = Translation(
        _pairs("--field", fields), _pairs("--type", types), skipped, default_type
    )
    logging.basicConfig(format="%(asctime)s %(levelname)-7s %(message)s")
    logging.getLogger("streamrec").setLevel(logging.INFO)
    with ExitStack() as stack:
        logs = stack.enter_context(partitions.opened(loaded, partitions.count(loaded)))
        running = stack.enter_context(closing(Bridge(logs, loaded, key, translation, source, name)))
        for number in signal.SIGTERM, signal.SIGINT:
            stack.callback(signal.signal, number, signal.signal(number, lambda *_: running.stop()))
        running.start(from_start)
        (running.catch_up if once else running.follow)()
    done, store = running.counts, partitions.name_of(logs)
    if as_json:
        output.print_json(asdict(done) | {"store": store})
    else:
        output.say(
            f"Appended {output.count(done.appended, 'event')} to {store}; skipped "
            f"{done.skipped:,}, set aside {done.set_aside:,}, missed {done.missed:,}"
        )
    if once and (done.set_aside or done.missed):
        raise typer.Exit(1)


def _pairs(flag: str, given: list[str] | None) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for part in (part for each in given or () for part in each.split(",")):
        theirs, _, ours = (word.strip() for word in part.rpartition("="))
        if not theirs or not ours:
            raise SettingsError(
                f"give {flag} the stream's name and ours as THEIRS=OURS, not {part!r}"
            )
        if pairs.setdefault(theirs, ours) != ours:
            raise SettingsError(f"{flag} maps {theirs!r} twice; keep one")
    return pairs
