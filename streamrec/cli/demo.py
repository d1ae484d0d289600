"""`streamrec demo`: the real log and worker, in a temporary folder, with a commentary."""

import os
import signal
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streamrec.cli import output
from streamrec.cli.flags import Memory, Scale
from streamrec.cli.output import command_line, count, say
from streamrec.cli.progress import progress_bar
from streamrec.errors import NoDataError, StreamrecError

if TYPE_CHECKING:
    from streamrec.client.client import Client
    from streamrec.events import Batch

_PAUSE_SECONDS = 1.5


def demo(
    file: Annotated[
        Path | None,
        typer.Argument(metavar="FILE", help="Ratings to stream instead of synthetic ones."),
    ] = None,
    pause: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS", min=0, max=60, help="Time between steps; 1.5 on a terminal, else 0."
        ),
    ] = None,
    scale: Scale = None,
    memory: Memory = None,
) -> None:
    """Watch a user's recommendations change as they rate.

    The ratings go through a real log and worker, in a temporary folder and on a free port. Your
    own settings and data play no part, and nothing is left behind.
    """
    from streamrec.cli.tour import Tour
    from streamrec.client.client import Client
    from streamrec.settings import load_settings

    if pause is None:
        pause = _PAUSE_SECONDS if sys.stdout.isatty() else 0
    with _sandbox() as private, ExitStack() as running:
        given: dict[str, Any] = private | {"scale": scale, "memory": memory}
        settings = load_settings(**given)
        ratings = running.enter_context(_ratings(file, settings.scale))
        say("Starting a worker on a temporary log. The first run also compiles its kernels.")
        with progress_bar() as progress:
            progress("Loading kernels", 0, None)
            from streamrec.engine import compile_kernels
            from streamrec.server.run import BackgroundWorker

            compile_kernels()
            running.enter_context(BackgroundWorker(settings))
        client = running.enter_context(Client(**given))
        tour = Tour(client, _stream(client, *ratings), pause)
        example = tour.run()
        running.close()
        with progress_bar() as progress, Client(progress=progress, **given) as fresh:
            if not tour.agrees_with(fresh):
                raise StreamrecError("a fresh build gave another list; please report this fault")
    say()
    say("With the worker stopped, a fresh build from the log gave the same list, score for score.")
    _suggest(file, example, ["--scale", scale] if scale else [])


@contextmanager
def _sandbox() -> Iterator[dict[str, Any]]:
    """Settings that owe nothing to the user's, in a folder that even SIGTERM removes."""
    from tempfile import TemporaryDirectory

    from streamrec.settings import ENV_PREFIX

    with ExitStack() as undo:
        previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
        undo.callback(signal.signal, signal.SIGTERM, previous)
        names = [name for name in os.environ if name.upper().startswith(ENV_PREFIX)]
        undo.callback(os.environ.update, {name: os.environ.pop(name) for name in names})
        folder = Path(undo.enter_context(TemporaryDirectory(prefix="streamrec-demo-")))
        (folder / "empty.toml").touch()
        yield {"config": folder / "empty.toml", "data_dir": folder, "port": 0, "wait": 3600}


@contextmanager
def _ratings(
    file: Path | None, scale: tuple[float, float] | None
) -> Iterator[tuple[Iterable["Batch"], int | None]]:
    """The batches to stream, and their number of rows if it is known."""
    if file is None:
        from streamrec.synthetic import generate

        say("streamrec demo, on synthetic ratings: made-up users with planted tastes", bold=True)
        batch = generate()
        yield [batch], len(batch)
        return

    from streamrec.files import ReadOptions, read_ratings

    with read_ratings(file, ReadOptions(), scale=scale) as source:
        say(f"streamrec demo, on the ratings in {file}", bold=True)
        yield source.batches(), source.rows
        if source.bad:
            first = source.bad[0]
            skipped = count(source.bad_count, "bad row")
            where = f"{source.unit} {first.line}"
            output.warn(f"skipped {skipped}; the first, on {where}: {first.reason}")


def _stream(client: "Client", batches: Iterable["Batch"], rows: int | None) -> float:
    """Append the ratings, wait until the worker has them all, and return the newest one's time."""
    began, done, newest = time.perf_counter(), 0, 0.0
    with progress_bar() as progress:
        for batch in batches:
            client.append(batch)
            done, newest = done + len(batch), float(batch.times.max(initial=newest))
            progress("Streaming ratings", done, rows)
        if not done:
            raise NoDataError("there are no ratings to stream; give a file that has some, or none")
        client.recommend("anyone", 1)
    seconds, held = time.perf_counter() - began, client.status()
    say(
        f"Streamed {count(held.ratings, 'rating')} by {count(held.users, 'user')} "
        f"of {count(held.items, 'item')} through it in {seconds:.1f} s."
    )
    return newest


def _suggest(file: Path | None, example: tuple[str, str], flags: list[str]) -> None:
    item, rating = example
    if file is None:
        commands = [
            ("streamrec rate ann Alien 5", "record ratings in ./.streamrec"),
            ("streamrec rate bob Alien 5", ""),
            ("streamrec rate bob Solaris 5", ""),
            ("streamrec recommend ann", "ask, with or without a worker"),
            ("streamrec demo ratings.csv", "this tour, on a file of yours"),
            ("streamrec ingest ratings.csv", "load that file for good"),
        ]
    else:
        commands = [
            (command_line("ingest", str(file), flags=flags), "load the file for good"),
            (command_line("similar", item), "an item's nearest neighbours"),
            (command_line("rate", "me", item, rating), "record a rating"),
            ("streamrec recommend me", "ask, with or without a worker"),
        ]
    commands.append(("streamrec worker", "follow the log and serve HTTP"))
    say()
    say("The temporary log is gone. Try next:", bold=True)
    for line in output.table_lines(None, [(line, why and f"# {why}") for line, why in commands]):
        say(f"  {line}")
