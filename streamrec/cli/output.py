"""Printing. Results go to stdout, the rest to stderr, and users' text never drives the terminal."""

import json
import os
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

import typer

Cell = str | int | float

DECIMALS = 4
_TITLE_WIDTH = 70


def printable(text: str) -> str:
    """`text` on one line, with control characters spelt out as in Python."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def one_line(text: str, width: int | None = None) -> str:
    """Prose, such as a title, with single spaces and cut to `width` characters."""
    line = " ".join(text.split())
    return printable(line if width is None or len(line) <= width else f"{line[: width - 3]}...")


def show_title(title: str | None) -> str:
    return one_line(title or "", _TITLE_WIDTH)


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


def show_setting(name: str, value: Any) -> str:
    """A recorded setting in words, such as `the scale 1 to 5`."""
    if name == "scale":
        return f"the scale {show_scale(value)}" if value else "an inferred scale"
    if name == "weights":
        return f"learned weights for {', '.join(value)}"
    if name == "expire_after":
        from streamrec.log.settings import period

        return f"expiry after {period(value)}"
    return "the event types " + ",".join(f"{kind}={weight:g}" for kind, weight in value.items())


def show_strength(strength: float) -> str:
    return f"strength {strength:.3g}"


def show_time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC" if seconds else "none"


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


@contextmanager
def stdout_diverted() -> Iterator[None]:
    """Send to stderr what components print meanwhile, even from C or from a subprocess."""
    with ExitStack() as undo:
        # Where stdout is no file, only Python can write to it.
        with suppress(OSError):
            stdout, stderr = sys.stdout.fileno(), sys.stderr.fileno()
            sys.stdout.flush()
            undo.callback(os.close, saved := os.dup(stdout))
            undo.callback(os.dup2, saved, stdout)
            undo.callback(sys.stdout.flush)
            os.dup2(stderr, stdout)
        undo.enter_context(redirect_stdout(sys.stderr))
        yield


def confirm(said: str, store: str, as_json: bool, /, **facts: object) -> None:
    """The result of a write, which names its store."""
    if as_json:
        print_json(facts | {"store": store})
    else:
        say(f"{said} in {store}")


def print_json(result: Any) -> None:
    """A dataclass, or plain data that may hold some, as one line of ASCII."""
    typer.echo(json.dumps(result, default=asdict))


def titled(
    header: Sequence[str], rows: Sequence[Sequence[Cell]], titles: Iterable[str | None], at: int = 1
) -> tuple[Sequence[str], Sequence[Sequence[Cell]]]:
    """The table with a column of titles at `at`, if there are any."""
    shown = list(map(show_title, titles))
    if not any(shown):
        return header, rows
    rows = [[*row[:at], title, *row[at:]] for row, title in zip(rows, shown, strict=True)]
    return [*header[:at], "title", *header[at:]], rows


def print_table(
    header: Sequence[str] | None,
    rows: Iterable[Sequence[Cell]],
    below: Sequence[Sequence[str]] = (),
) -> None:
    """Aligned columns, numbers to the right and no cell cut. `below` has lines for each row."""
    lines = table_lines(header, rows)
    if header:
        say(lines.pop(0), bold=True)
    for at, details in enumerate(below):
        lines[at] += "".join(f"\n     {printable(line)}" for line in details)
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
    return f"{cell:.1e}" if 0 < abs(cell) < 0.00005 else f"{cell:.{DECIMALS}f}"


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
