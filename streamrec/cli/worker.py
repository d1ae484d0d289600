"""The commands that run the worker and look at it: `worker` and `status`."""

import logging
from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Annotated

import typer

from streamrec.cli import output
from streamrec.cli.flags import Json, SettingsFlags

if TYPE_CHECKING:
    from streamrec.api.status import Status


class _LineFormatter(logging.Formatter):
    """Keeps a message on its line, though it may quote a producer's text."""

    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        return output.printable(super().formatMessage(record))


def worker(
    settings: SettingsFlags,
    cluster: Annotated[
        str | None,
        typer.Option(
            metavar="ADDRESS", help="Hold the partitions on this Dask scheduler's workers."
        ),
    ] = None,
) -> None:
    """Follow the log and answer queries until stopped.

    SIGTERM and Ctrl-C stop it cleanly. SIGHUP reloads the pipelines of the settings file.
    """
    if settings.url:
        raise typer.BadParameter("a worker listens at --host and --port", param_hint="--url")
    loaded = settings.load().model_copy(update={"url": None})
    handler = logging.StreamHandler()
    handler.setFormatter(_LineFormatter("%(asctime)s %(levelname)-7s %(message)s"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("streamrec").setLevel(logging.INFO)

    from streamrec.server.run import serve

    if cluster is None:
        serve(loaded, settings.load)
        return

    from streamrec.cluster.actors import Actors

    with closing(Actors(cluster, loaded)) as actors:
        serve(loaded, settings.load, actors.place)


def status(settings: SettingsFlags, as_json: Json = False) -> None:
    """Show what is stored, and whether the worker keeps up.

    The exit status is 1 if there is a problem.
    """
    with settings.queries() as client:
        state = client.status()
    if as_json:
        output.print_json(state)
    else:
        for line in output.table_lines(None, _facts(state)):
            output.say(line)
    if state.problems:
        raise typer.Exit(1)


def _outliers(state: "Status") -> str:
    named = [
        f"{rating:.15g} by user {output.show_id(user)} of item {output.show_id(item)}"
        for user, item, rating in state.farthest_outliers
    ]
    named += ["..."] if state.outliers > len(named) else []
    return (
        f"{state.outliers:,} outside the scale, counted as its nearer end: {', '.join(named)}; "
        "correct them, or declare the scale with `streamrec configure --scale`"
    )


def _facts(state: "Status") -> Iterator[tuple[str, str]]:
    yield "store", state.store
    yield "worker", state.worker or "none running"
    for name in "ratings", "users", "items", "lag", "rejected":
        yield name, f"{getattr(state, name):,}"
    if state.entries is not None:
        yield "log entries", f"{state.entries:,}"
    yield "scale", output.show_scale(state.scale) if state.scale else "none yet"
    if state.outliers:
        yield "outliers", _outliers(state)
    if state.worker:
        yield "memory", f"{state.memory_used / 1e6:,.1f} MB of {state.memory / 1e6:,.1f} MB"
    age = state.snapshot_age
    yield "snapshot", "none yet" if age is None else f"taken {output.ago(age)}"
    for fit in state.models:
        said = ["not fitted yet" if fit.age is None else f"fitted {output.ago(fit.age)}"]
        said += ["fitting now"] if fit.fitting else []
        said += [f"the last fit failed: {fit.error}"] if fit.error else []
        yield f"model {fit.model}", "; ".join(said)
    yield from (("warning", warning) for warning in state.warnings)
    yield from (("problem", problem) for problem in state.problems)
