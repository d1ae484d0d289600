"""The commands that run the worker and look at it: `worker` and `status`."""

import logging

import typer

from streamrec.cli import output
from streamrec.cli.flags import Json, SettingsFlags


class _LineFormatter(logging.Formatter):
    """Keeps a message on its line, though it may quote a producer's text."""

    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        return output.printable(super().formatMessage(record))


def worker(settings: SettingsFlags) -> None:
    """Follow the log and answer queries until stopped.

    SIGTERM and Ctrl-C stop it cleanly. SIGHUP reloads the pipelines of the settings file.
    """
    loaded = settings.load()
    handler = logging.StreamHandler()
    handler.setFormatter(_LineFormatter("%(asctime)s %(levelname)-7s %(message)s"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("streamrec").setLevel(logging.INFO)

    from streamrec.service.server import serve

    serve(loaded, reload=settings.load)


def status(settings: SettingsFlags, as_json: Json = False) -> None:
    """Show what is stored, and whether the worker keeps up.

    The exit status is 1 if there is a problem.
    """
    with settings.client() as client:
        state = client.status()
    output.print_json(state)
    if state.problems:
        raise typer.Exit(1)
