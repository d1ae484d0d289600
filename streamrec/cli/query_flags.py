"""Makes the options that `streamrec.query` declares into flags, and reads them back."""

import json
import shlex
from collections.abc import Iterable, Iterator, Mapping
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from streamrec.cli import output
from streamrec.errors import FileError, QueryError
from streamrec.query.options import CHOICES, FILTERS, MAX_STALENESS, OFFSET, RERANKER, Option
from streamrec.query.request import Query
from streamrec.query.values import ITEM_IDS, VARIABLES

_SCALARS = {"integer": int, "number": float, "boolean": bool}
_PANELS = dict.fromkeys((o.name for o in (*CHOICES, RERANKER)), "Pipeline")
_PANELS |= dict.fromkeys((o.name for o in (OFFSET, *FILTERS)), "List")
_CANDIDATES_FILE = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Likewise, with an id a line.", rich_help_panel="List"),
]


class QueryFlags:
    """A command's parameter `Annotated[dict, QueryFlags(...)]` gets the options that were typed."""

    def __init__(self, options: Iterable[Option]) -> None:
        self.options = {option.name: option for option in options}

    @classmethod
    def of(cls, kind: Query, *but: str) -> "QueryFlags":
        """The required options are the command's arguments. Commands always get fresh answers."""
        skipped = {*kind.required, *but, MAX_STALENESS.name}
        return cls(option for name, option in kind.options.items() if name not in skipped)

    def parameters(self) -> Iterator[Parameter]:
        for name, option in self.options.items():
            yield Parameter(
                name, Parameter.KEYWORD_ONLY, default=None, annotation=self.flag(option)
            )
            if name == "candidates":
                yield Parameter(
                    "candidates_file",
                    Parameter.KEYWORD_ONLY,
                    default=None,
                    annotation=_CANDIDATES_FILE,
                )

    def flag(self, option: Option) -> Any:
        """The annotation from which Typer makes the option's flag."""
        names, text = [_dashed(name) for name in (option.name, option.alias) if name], option.help
        kind = value_type(option)
        if kind is bool:  # the negative overrides a pipeline's default
            names = [f"{names[0]}/--no-{names[0][2:]}"]
        elif takes_several(option):
            kind, text = list[str], f"{text.removesuffix('.')}; repeats."
        elif option.name == "n":
            names, text = ["-n", *names], f"{text.removesuffix('.')}; by default {option.default}."
        panel = _PANELS.get(option.name)
        flag = typer.Option(*names, metavar=option.metavar, help=text, rich_help_panel=panel)
        return Annotated[kind | None, flag]

    def read(self, typed: Mapping[str, Any]) -> dict[str, Any]:
        """From what was typed to a query method's keywords."""
        given = {name: value for name, value in typed.items() if value is not None}
        for name in given.keys() & self.options.keys():
            option = self.options[name]
            if option.type.schema["type"] == "object":
                given[name] = _pairs(option, given[name])
            elif option.type is ITEM_IDS:
                _point_out_commas(_dashed(option.alias or name), given[name])
        if path := given.pop("candidates_file", None):
            given["candidates"] = [*given.get("candidates", []), *_read_ids(path)]
        return given


def takes_several(option: Option) -> bool:
    return option.type.schema["type"] in ("array", "object")


def value_type(option: Option) -> Any:
    schema = option.type.schema
    if "enum" in schema:
        return Literal[tuple(schema["enum"])]
    return _SCALARS.get(str(schema["type"]), str)


def _dashed(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _pairs(option: Option, typed: list[str]) -> Any:
    """A mapping, from a flag that is repeated with NAME=VALUE, or holds a JSON object.

    The word `none` adds nothing.
    """
    is_variable, found = option.type is VARIABLES, dict[str, Any]()
    for pair in typed:
        if pair.lstrip().startswith("{"):
            found |= option.parse(pair)
        elif pair != "none":
            # An expression may hold an equals sign, and so may a variable's value.
            name, equals, value = pair.partition("=") if is_variable else pair.rpartition("=")
            if not name or not equals or name.endswith(("=", "<", ">", "!")):
                examples = option.type.schema["examples"][0].items()
                example = shlex.join(f"{name}={value}" for name, value in examples)
                raise QueryError(f"give {_dashed(option.name)} {option.metavar}, as in {example}")
            found[name] = _variable(value) if is_variable else value
    return option.parse(found)


def _variable(text: str) -> Any:
    """A list is typed as JSON. All else stays text, which compares as a number if it is one."""
    try:
        return json.loads(text) if text.startswith("[") else text
    except (ValueError, RecursionError):
        return text


def _point_out_commas(flag: str, ids: list[str]) -> None:
    """An id may hold a comma, so `A,B` cannot be split, though it is more often meant as two."""
    if name := next((name for name in ids if "," in name), None):
        output.note(f"note: {name!r} is read as one id; repeat {flag} to give several")


def _read_ids(path: Path) -> list[str]:
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeError:
        raise FileError(f"{path} is not text in UTF-8; save it as that") from None
    return [line.strip() for line in lines if line.strip()]
