"""The flags that enter pipelines into an evaluation, a row each."""

import itertools
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streamrec.cli.flags import PipelineFlags, expand_flags
from streamrec.errors import QueryError

if TYPE_CHECKING:
    from streamrec.settings import Choices

Many = list[str] | None


def _entry(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Pipelines to compare")


@dataclass
class EntryFlags:
    """A query's flags, of which most repeat here to make a row for each combination."""

    pipeline: Annotated[Many, _entry("NAME", "A configured pipeline, or default; repeats.")] = None
    similarity: Annotated[Many, _entry("SPEC", "Such as pearson:shrink=25; repeats.")] = None
    combiner: Annotated[Many, _entry("SPEC", "Such as mean-centered; repeats.")] = None
    by: Annotated[Many, _entry("item|user", "What to compare; repeats.")] = None
    history: Annotated[list[int] | None, _entry("COUNT", "Ratings to go by; repeats.")] = None
    model: Annotated[Many, _entry("SPEC", "A model, in a row of its own; repeats.")] = None
    fallback: Annotated[Many, _entry("SPEC", "What answers without evidence; repeats.")] = None
    selector: Annotated[Many, _entry("SPEC", "As in a query: repeats form a chain.")] = None
    reranker: Annotated[Many, _entry("SPEC", "As in a query: repeats form a chain.")] = None
    blend: Annotated[Many, _entry("SPEC=WEIGHT", "As in a query: repeats add up.")] = None
    compare: Annotated[
        Many, _entry("FLAGS", "One more row, such as '--selector all --by user'; repeats.")
    ] = None

    def entries(self) -> "dict[str, Choices]":
        rows = [*self._combinations(), *map(_parse_flags, self.compare or [])]
        return {_row_name(row): row.choices() for row in rows if row.choices()}

    def _combinations(self) -> Iterator[PipelineFlags]:
        def crossed(*keys: str) -> Iterator[dict[str, Any]]:
            offers = [getattr(self, key) or [None] for key in keys]
            return (dict(zip(keys, each, strict=True)) for each in itertools.product(*offers))

        stages = self.similarity or self.combiner or self.by or self.history or self.selector
        for shared in crossed("pipeline", "fallback"):
            shared["reranker"] = self.reranker
            if stages or not self.model:
                for parts in crossed("similarity", "combiner", "by", "history"):
                    yield PipelineFlags(selector=self.selector, blend=self.blend, **shared, **parts)
            for model in self.model or []:
                yield PipelineFlags(model=model, blend=self.blend, **shared)


def _parse_flags(text: str) -> PipelineFlags:
    parsed, parser = [], typer.Typer(add_completion=False)

    def read(flags: PipelineFlags) -> None:
        parsed.append(flags)

    parser.command(add_help_option=False)(expand_flags(read))
    try:
        parser(shlex.split(text), standalone_mode=False)
    except (typer.TyperException, ValueError) as misuse:
        reason = misuse.format_message() if isinstance(misuse, typer.TyperException) else misuse
        raise QueryError(
            f"--compare takes a query's flags in quotes, but in {text!r}: {reason}"
        ) from None
    return parsed[0]


def _row_name(flags: PipelineFlags) -> str:
    """Components go by their own names; other choices also need their flag's."""
    words = []
    for key, given in vars(flags).items():
        if given is not None:
            value = "+".join(given) if isinstance(given, list) else str(given)
            bare = key in ("pipeline", "similarity", "selector", "model")
            words.append(value if bare else f"{key}={value}")
    return " ".join(words)
