"""Where our command line reads differently from Typer's: dashes in ids, and early flags."""

import re
from typing import Any, cast

from typer import BadParameter
from typer.core import TyperCommand, TyperGroup, TyperOption

UsageError = cast(type[BadParameter], BadParameter.__base__)
"""What every mistyped command raises. It is Click's class or, in later Typers, a private copy."""
_SHORT_WITH_NUMBER = re.compile(r"(-[a-z])\d+")


def _values_taken(command: TyperCommand | TyperGroup, context: Any) -> dict[str, int]:
    """How many words follow each of a command's flags."""
    return {
        name: 0 if option.is_flag else option.nargs
        for option in command.get_params(context)
        if isinstance(option, TyperOption)
        for name in (*option.opts, *option.secondary_opts)
    }


def _format_options(command: TyperCommand | TyperGroup, context: Any, formatter: Any) -> None:
    """List parameters under their `rich_help_panel`, which Typer's plain help ignores."""
    sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
    for parameter in command.get_params(context):
        usual = "Options" if isinstance(parameter, TyperOption) else "Arguments"
        if record := parameter.get_help_record(context):
            title = getattr(parameter, "rich_help_panel", None) or usual
            name = record[0].partition(" <")[0]  # an argument's Python type tells a user nothing
            sections.setdefault(title, []).append((name, record[1]))
    for title, records in sections.items():
        if records:
            with formatter.section(title):
                formatter.write_dl(records)


class Command(TyperCommand):
    """Reads `-1.5` or `-abc` as an argument, while a misspelt `--flag` stays an error."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        _format_options(self, ctx, formatter)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        known = _values_taken(self, ctx)
        flags: list[str] = []
        arguments: list[str] = []
        words = iter(args)
        for word in words:
            joined = _SHORT_WITH_NUMBER.fullmatch(word)
            if word == "--":
                arguments += words
            elif word in known:
                values = [value for _, value in zip(range(known[word]), words, strict=False)]
                if len(values) < known[word]:
                    ctx.fail(f"Option {word!r} needs a value.")
                flags += [word, *values]
            elif word.startswith("--") or (joined and joined[1] in known):
                flags.append(word)
            else:
                arguments.append(word)
        return super().parse_args(ctx, [*flags, "--", *arguments])


class Group(TyperGroup):
    """A command that has commands of its own."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        self.format_commands(ctx, formatter)
        _format_options(self, ctx, formatter)


class Root(Group):
    """Hands the flags typed before a command to that command."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        known = _values_taken(self, ctx)
        at = 0
        while at < len(args) and args[at].startswith("-"):
            at += 1 + known.get(args[at], 0)
        if at < len(args) and args[at] in self.commands and "--version" not in args[:at]:
            args = [args[at], *args[:at], *args[at + 1 :]]
            # None is left to read here, and Typer imports pydantic even to read an absent one.
            self.params, self.add_help_option = [], False
        return super().parse_args(ctx, args)
