"""Printing. Results go to stdout, the rest to stderr, and users' text never drives the terminal."""

import json
import os
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

import typer

Cell = str | int | float


def printable(text: str) -> str:
    """`text` on one line, with control characters spelt out as in Python."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def show_id(name: str) -> str:
    """An id as it is, or in quotes where a reader could not otherwise tell what it is."""
    return name if name.isprintable() and name == name.strip() else repr(name)


def command_line(command: str, *arguments: str, flags: Sequence[str] = ()) -> str:
    """A `streamrec` command that can be pasted into a shell, whatever the arguments hold."""
    separator = ["--"] if any(argument.startswith("-") for argument in arguments) else []
    words = [*flags, *separator, *arguments] if separator else [*arguments, *flags]
    return " ".join(["streamrec", command, *map(_shell_word, words)])


def _shell_word(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"


def count(number: int, noun: str) -> str:
    """Such as `1 rating` or `1,200 ratings`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def show_scale(scale: tuple[float, float]) -> str:
    return f"{scale[0]:.15g} to {scale[1]:.15g}"


def ago(seconds: float) -> str:
    """Such as `40 seconds ago` or `3 hours ago`."""
    for unit, length in ("day", 86_400), ("hour", 3600), ("minute", 60):
        if seconds >= 2 * length:
            return f"{count(int(seconds // length), unit)} ago"
    return f"{count(int(seconds), 'second')} ago"


def say(text: str = "", *, bold: bool = False) -> None:
    """One line of a result."""
    typer.echo(_styled(printable(text), bold=True) if bold else printable(text))


def note(text: str) -> None:
    """One line about a result, on stderr."""
    typer.echo(printable(text), err=True)


def warn(text: str) -> None:
    typer.echo(f"{_styled('warning:', fg='yellow')} {printable(text)}", err=True)


def error(text: str) -> None:
    typer.echo(f"{_styled('error:', fg='red')} {printable(text)}", err=True)


def _styled(text: str, **style: Any) -> str:
    # `echo` strips the style again unless it writes to a terminal.
    return text if os.environ.get("NO_COLOR") else typer.style(text, **style)


def print_json(result: Any) -> None:
    """A dataclass, or plain data that may hold some, as one line of ASCII."""
    typer.echo(json.dumps(result, default=asdict))


def print_table(header: Sequence[str] | None, rows: Iterable[Sequence[Cell]]) -> None:
    """Aligned columns, with numbers to the right. No cell is ever cut or wrapped."""
    lines = table_lines(header, rows)
    if header:
        say(lines.pop(0), bold=True)
    if lines:
        typer.echo("\n".join(lines))


def table_lines(header: Sequence[str] | None, rows: Iterable[Sequence[Cell]]) -> list[str]:
    table = [header, *rows] if header else list(rows)
    columns = [_aligned(column) for column in zip(*table, strict=True)]
    return ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]


def _aligned(column: Sequence[Cell]) -> list[str]:
    texts = [_cell_text(cell) for cell in column]
    widths = [_width(text) for text in texts]
    widest = max(widths)
    pads = [" " * (widest - width) for width in widths]
    numeric = len(column) > 1 and not any(isinstance(cell, str) for cell in column[1:])
    return [pad + text if numeric else text + pad for text, pad in zip(texts, pads, strict=True)]


def _cell_text(cell: Cell) -> str:
    if isinstance(cell, str):
        return show_id(cell)
    if isinstance(cell, int):
        return f"{cell:,}"
    return f"{cell:.1e}" if 0 < abs(cell) < 0.00005 else f"{cell:.4f}"


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
