"""The Typer app, and how a run ends."""

import atexit
import gc
import logging
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from io import TextIOWrapper
from typing import Annotated, NoReturn

import typer

from streamrec.cli import output
from streamrec.cli.flags import SettingsFlags, expand_flags
from streamrec.cli.parsing import Command, Group, Root, UsageError
from streamrec.errors import StreamrecError

# Each command and its module, in the order that `--help` lists them.
COMMANDS = {
    "demo": "demo",
    "ingest": "transfer",
    **dict.fromkeys(("rate", "track", "unrate", "forget", "merge", "update-item"), "writes"),
    **dict.fromkeys(("recommend", "predict", "similar", "trending", "search"), "queries"),
    **dict.fromkeys(("audience", "history", "interactions", "describe"), "queries"),
    **{name: name for name in ("report", "evaluate", "tune", "learn", "worker", "bridge")},
    "status": "worker",
    "configure": "writes",
    "export": "transfer",
    **dict.fromkeys(("rejected", "compact", "repair", "repartition"), "maintenance"),
}


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        output.say(f"streamrec {version('streamrec')}")
        raise typer.Exit


def _root(
    context: typer.Context,
    settings: SettingsFlags,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Exact, live recommendations from a stream of ratings.

    New here? Run `streamrec demo`. Settings may stand before or after the command.
    """
    if context.invoked_subcommand is None:
        typer.echo(context.get_help())


def _group(bare: Callable[..., None], cls: type[Group]) -> typer.Typer:
    return typer.Typer(
        cls=cls,
        callback=expand_flags(bare),
        invoke_without_command=True,
        add_completion=False,
        # Rich's help pages would double the start-up time.
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )


def build_app(words: Sequence[str] | None = None) -> typer.Typer:
    """The app. Given the typed `words`, it skips building the flags of commands not among them.

    If they begin with a command, no other is even imported.
    """

    def register(group: typer.Typer, command: Callable[..., None]) -> None:
        name = command.__name__.rstrip("_").replace("_", "-")
        add = group.command(name, cls=Command, help=command.__doc__)
        add(expand_flags(command) if words is None or name in words else lambda: None)

    app, only = _group(_root, Root), [word for word in (words or ())[:1] if word in COMMANDS]
    for name in only or COMMANDS:
        module = import_module(f"streamrec.cli.{COMMANDS[name]}")
        register(app, getattr(module, name.replace("-", "_")))
    if not only:
        from streamrec.cli import catalog, plugins, scaffold

        app.add_typer(catalog_app := _group(catalog.catalog, Root), name="catalog")
        for command in catalog.COMMANDS:
            register(catalog_app, command)
        app.add_typer(plugins_app := _group(plugins.plugins, Group), name="plugins")
        register(plugins_app, scaffold.new)
    return app


class _Warnings(logging.Handler):
    """Prints what the library logs, where no command has set up a log of its own."""

    def emit(self, record: logging.LogRecord) -> None:
        output.warn(record.getMessage())


def _start_quickly() -> None:
    """Settings for a process that is ours alone."""
    # Most objects come from imports and stay, so searching them for cycles only costs time.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    # pydantic would read every installed package's metadata, in search of plugins of its own.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")


def main(args: Sequence[str] | None = None) -> NoReturn:
    """Run one command. Typer itself ends quietly on Ctrl-C (130) and on a broken pipe (1)."""
    if args is None:
        _start_quickly()
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.lastResort = _Warnings(logging.WARNING)
    try:
        words = sys.argv[1:] if args is None else args
        status = build_app(words)(args, prog_name="streamrec", standalone_mode=False)
    except UsageError as misuse:
        context = getattr(misuse, "ctx", None)
        command = context.command_path if context else "streamrec"
        output.error(f"{misuse.format_message().rstrip('.')} (see `{command} --help`)")
        status = misuse.exit_code
    except (StreamrecError, OSError) as failure:
        if isinstance(failure, OSError) and failure.filename:
            output.error(f"{failure.filename}: {failure.strerror}")
        else:
            output.error(str(failure))
        status = 1
    sys.exit(status or 0)
