"""The flags that enter pipelines into an evaluation, a row each."""

import itertools
import shlex
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import typer

from streamrec import query
from streamrec.cli.flags import expand_flags
from streamrec.cli.parsing import UsageError
from streamrec.cli.query_flags import QueryFlags, takes_several, value_type
from streamrec.errors import QueryError
from streamrec.query.options import CHOICES, RERANKER, Option
from streamrec.query.values import TEXT

Typed = dict[str, Any]
"""One row's flags, as they were typed."""

_COMPARE = Option("compare", TEXT, "One more row, such as '--selector all --by user'.", "FLAGS")
_ROW = QueryFlags.of(query.EVALUATE)
_STAGES = ("similarity", "selector", "combiner", "by", "history")


class _RowFlags(QueryFlags):
    """Leaves the flags as they were typed, since a row is named after them."""

    def read(self, typed: Mapping[str, Any]) -> Typed:
        return dict(typed)


class _EntryFlags(QueryFlags):
    """A query's flags, of which most repeat here to make a row for each combination."""

    def flag(self, option: Option) -> Any:
        several = takes_several(option)
        text = f"{option.help.removesuffix('.')}; repeats {'in one row' if several else 'as rows'}."
        kind = list[int] if value_type(option) is int else list[str]
        flag = typer.Option(
            metavar=option.metavar, help=text, rich_help_panel="Pipelines to compare"
        )
        return Annotated[kind | None, flag]

    def read(self, typed: Mapping[str, Any]) -> dict[str, Any]:
        """Each row's name and options."""
        rows = [*self._combinations(typed), *map(_parse_flags, typed["compare"] or [])]
        return {_row_name(row): options for row in rows if (options := _ROW.read(row))}

    def _combinations(self, typed: Mapping[str, Any]) -> Iterator[Typed]:
        def crossed(*keys: str) -> Iterator[Typed]:
            offers = [
                [typed[key]] if takes_several(self.options[key]) else typed[key] or [None]
                for key in keys
            ]
            return (dict(zip(keys, each, strict=True)) for each in itertools.product(*offers))

        for shared in crossed(
            *(k for k in self.options if k not in (*_STAGES, "model", "compare"))
        ):
            if any(typed[key] for key in _STAGES) or not typed["model"]:
                yield from (shared | parts for parts in crossed(*_STAGES))
            yield from (shared | {"model": model} for model in typed["model"] or [])


EntryFlags = Annotated[dict[str, Any], _EntryFlags([*CHOICES, RERANKER, _COMPARE])]


def _parse_flags(text: str) -> Typed:
    parsed, parser = [], typer.Typer(add_completion=False)

    def read(flags: Annotated[Typed, _RowFlags(_ROW.options.values())]) -> None:
        parsed.append(flags)

    parser.command(add_help_option=False)(expand_flags(read))
    try:
        parser(shlex.split(text), standalone_mode=False)
    except (UsageError, ValueError) as misuse:
        reason = misuse.format_message() if isinstance(misuse, UsageError) else misuse
        raise QueryError(
            f"--compare takes a query's flags in quotes, but in {text!r}: {reason}"
        ) from None
    return parsed[0]


def _row_name(flags: Typed) -> str:
    """Components go by their own names; other options also need their flag's."""
    words = []
    for key in (parameter.name for parameter in _ROW.parameters()):
        if (given := flags.get(key)) is not None:
            value = "+".join(given) if isinstance(given, list) else str(given)
            bare = key in ("pipeline", "similarity", "selector", "model")
            words.append(value if bare else f"{key}={value}")
    return " ".join(words)
