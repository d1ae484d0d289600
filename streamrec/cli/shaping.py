"""The flags that say what a list may hold, as docs/reference/queries.md names them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from streamrec.cli import output
from streamrec.errors import FileError


def _list(metavar: str | None, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel="List")


Explain = Annotated[bool, typer.Option("--explain", help="Show what each result is made of.")]
KeepSeen = Annotated[
    bool, typer.Option("--keep-seen", help="Also list what has been rated or acted on.")
]
Diversity = Annotated[
    float | None,
    typer.Option(metavar="SHARE", help="From 0 to 1: how much to lower items like those above."),
]


@dataclass
class NarrowingFlags:
    """What `Narrowing` adds to `Choices`, as typed."""

    offset: Annotated[int | None, _list("COUNT", "Skip so many of the best.")] = None
    categories: Annotated[
        list[str] | None,
        _list("NAME", "Only from this category; repeats.", "--categories", "--category"),
    ] = None
    exclude_categories: Annotated[
        list[str] | None, _list("NAME", "None from this category; repeats.")
    ] = None
    candidates: Annotated[list[str] | None, _list("ID", "Rank only these; repeats.")] = None
    candidates_file: Annotated[Path | None, _list("FILE", "Likewise, with an id a line.")] = None
    exclude: Annotated[list[str] | None, _list("ID", "Never list this; repeats.")] = None

    def options(self, **more: object) -> dict[str, Any]:
        """The options that were given, of these and of `more`."""
        point_out_commas("--candidates", self.candidates)
        point_out_commas("--exclude", self.exclude)
        given: dict[str, Any] = {
            name: value for name, value in (vars(self) | more).items() if value
        }
        if path := given.pop("candidates_file", None):
            given["candidates"] = [*(self.candidates or []), *_read_ids(path)]
        return given


def point_out_commas(flag: str, ids: list[str] | None) -> None:
    """An id may hold a comma, so `A,B` cannot be split, though it is more often meant as two."""
    if name := next((name for name in ids or [] if "," in name), None):
        output.note(f"note: {name!r} is read as one id; repeat {flag} to give several")


def _read_ids(path: Path) -> list[str]:
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeError:
        raise FileError(f"{path} is not text in UTF-8; save it as that") from None
    return [line.strip() for line in lines if line.strip()]
