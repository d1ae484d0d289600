"""The arguments and flags that several commands share, each declared once."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar, cast

import typer

from streamrec.cli.output import stdout_diverted
from streamrec.cli.progress import progress_bar
from streamrec.errors import QueryError

if TYPE_CHECKING:
    from streamrec.client.client import Client
    from streamrec.client.queries import ClientQueries
    from streamrec.settings import Choices, Settings

C = TypeVar("C", bound="ClientQueries")

User = Annotated[str, typer.Argument(metavar="USER", help="The user's id.")]
Item = Annotated[str, typer.Argument(metavar="ITEM", help="The item's id.")]
Json = Annotated[bool, typer.Option("--json", help="Print one line of JSON.")]


def _setting(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Settings")


def _choice(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Pipeline")


Scale = Annotated[str | None, _setting("LOW,HIGH", "The rating scale, such as 1,5.")]
Memory = Annotated[str | None, _setting("SIZE", "Budget for statistics and lists, such as 2GB.")]


@dataclass
class SettingsFlags:
    """The settings, as typed. `load_settings` checks them and fills in the rest."""

    config: Annotated[Path | None, _setting("FILE", "Read this instead of streamrec.toml.")] = None
    redis_url: Annotated[str | None, _setting("URL", "Keep the log in this Redis.")] = None
    data_dir: Annotated[Path | None, _setting("DIR", "Where the log is without Redis.")] = None
    namespace: Annotated[str | None, _setting("NAME", "Which log of the store to use.")] = None
    partitions: Annotated[int | None, _setting("COUNT", "How many streams a new log has.")] = None
    scale: Scale = None
    event_types: Annotated[
        str | None, _setting("TYPE=STRENGTH,...", "Kinds of behaviour, such as share=0.8.")
    ] = None
    memory: Memory = None
    host: Annotated[str | None, _setting("ADDRESS", "Where the worker listens.")] = None
    port: Annotated[int | None, _setting("NUMBER", "The worker's HTTP port.")] = None
    api_key: Annotated[str | None, _setting("KEY", "The key that the worker asks for.")] = None
    read_key: Annotated[str | None, _setting("KEY", "A second key, which can only read.")] = None
    wait: Annotated[float | None, _setting("SECONDS", "How long a query waits for the worker.")] = (
        None
    )
    max_staleness: Annotated[
        float | None, _setting("SECONDS", "How long HTTP may reuse a neighbour list.")
    ] = None
    fit_memory: Annotated[str | None, _setting("SIZE", "Budget for fitting one model.")] = None
    refit_share: Annotated[
        float | None, _setting("SHARE", "Refit once this share of the ratings has changed.")
    ] = None
    refit_interval: Annotated[str | None, _setting("TIME", "Or after this long, if any has.")] = (
        None
    )
    snapshot_interval: Annotated[str | None, _setting("TIME", "Between snapshots.")] = None
    retention: Annotated[str | None, _setting("TIME", "Keep entries this long, as in 7d.")] = None
    blocked_plugins: Annotated[str | None, _setting("A,B", "Plugins not to load.")] = None

    def load(self) -> "Settings":
        from streamrec.settings import load_settings

        return load_settings(**vars(self))

    def client(self) -> AbstractContextManager["Client"]:
        """A client that shows a progress bar on long work. Print results after it has closed."""
        from streamrec.client.client import Client

        return self._opened(Client)

    def queries(self) -> AbstractContextManager["ClientQueries"]:
        """The part of `client` that asks. With a running worker it starts without numpy."""
        from streamrec.client.queries import ClientQueries

        return self._opened(ClientQueries)

    @contextmanager
    def _opened(self, kind: type[C]) -> Iterator[C]:
        with (
            stdout_diverted(),
            progress_bar() as progress,
            kind(progress=progress, **vars(self)) as client,
        ):
            yield client


@dataclass
class PipelineFlags:
    """A query's `Choices`, as typed."""

    pipeline: Annotated[str | None, _choice("NAME", "Start from this configured pipeline.")] = None
    similarity: Annotated[str | None, _choice("SPEC", "Such as pearson:shrink=25.")] = None
    selector: Annotated[list[str] | None, _choice("SPEC", "Such as top-k:k=30; repeats.")] = None
    combiner: Annotated[str | None, _choice("SPEC", "Such as mean-centered.")] = None
    by: Annotated[Literal["item", "user"] | None, _choice("item|user", "What to compare.")] = None
    history: Annotated[int | None, _choice("COUNT", "How many latest ratings to go by.")] = None
    model: Annotated[str | None, _choice("SPEC", "Answer with a model, such as popular.")] = None
    blend: Annotated[
        list[str] | None, _choice("SPEC=WEIGHT", "Mix in a model; repeats. 'none' mixes in none.")
    ] = None
    fallback: Annotated[str | None, _choice("SPEC", "What answers without evidence.")] = None
    reranker: Annotated[list[str] | None, _choice("SPEC", "Reorders the list; repeats.")] = None

    def choices(self) -> "Choices":
        given = vars(self) | {"blend": _weights(self.blend) if self.blend else None}
        return cast("Choices", {name: value for name, value in given.items() if value is not None})


def _weights(blend: list[str]) -> dict[str, float]:
    parts = [part for part in blend if part != "none"]
    return named_numbers(parts, "--blend a model and its weight, as in trending=3")


def named_numbers(pairs: list[str], wanted: str) -> dict[str, float]:
    """Read the values of a flag that takes NAME=NUMBER."""
    parts = [pair.rpartition("=") for pair in pairs]
    with suppress(ValueError):
        if all(name for name, _, _ in parts):
            return {name: float(number) for name, _, number in parts}
    raise QueryError(f"give {wanted}")


def expand_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer each dataclass parameter as its fields, and rebuild it for the call."""
    groups: dict[str, Any] = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command, eval_str=True).parameters.items():
        if is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            parameters += inspect.signature(groups[name], eval_str=True).parameters.values()
        else:
            parameters.append(parameter)

    @functools.wraps(command)
    def expanded(**given: Any) -> None:
        built = {
            name: group(**{field.name: given.pop(field.name) for field in fields(group)})
            for name, group in groups.items()
        }
        command(**given, **built)

    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    vars(expanded)["__signature__"] = inspect.Signature(parameters)
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return expanded
