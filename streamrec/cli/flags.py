"""The arguments and flags that several commands share, each declared once."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from streamrec.cli.output import stdout_diverted
from streamrec.cli.progress import progress_bar
from streamrec.cli.query_flags import QueryFlags

if TYPE_CHECKING:
    from streamrec.client.client import Client
    from streamrec.client.queries import ClientQueries
    from streamrec.settings import Settings

C = TypeVar("C", bound="ClientQueries")

User = Annotated[str, typer.Argument(metavar="USER", help="The user's id.")]
Item = Annotated[str, typer.Argument(metavar="ITEM", help="The item's id.")]
Json = Annotated[bool, typer.Option("--json", help="Print one line of JSON.")]


def _setting(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Settings")


Scale = Annotated[str | None, _setting("LOW,HIGH", "The rating scale, such as 1,5.")]
Memory = Annotated[str | None, _setting("SIZE", "Budget for statistics and lists, such as 2GB.")]


@dataclass
class SettingsFlags:
    """The settings, as typed. `load_settings` checks them and fills in the rest."""

    config: Annotated[Path | None, _setting("FILE", "Read this instead of streamrec.toml.")] = None
    url: Annotated[str | None, _setting("URL", "Use this worker, and no store.")] = None
    redis_url: Annotated[str | None, _setting("URL", "Keep the log in this Redis.")] = None
    data_dir: Annotated[Path | None, _setting("DIR", "Where the log is without Redis.")] = None
    namespace: Annotated[str | None, _setting("NAME", "Which log of the store to use.")] = None
    partitions: Annotated[int | None, _setting("COUNT", "How many streams a new log has.")] = None
    scale: Scale = None
    event_types: Annotated[
        str | None, _setting("TYPE=STRENGTH,...", "Kinds of behaviour, such as share=0.8.")
    ] = None
    expire_after: Annotated[
        str | None, _setting("TIME", "Drop ratings and behaviour older than this, as in 90d.")
    ] = None
    catalog_only: Annotated[
        bool | None,
        typer.Option(help="List only items that have a record.", rich_help_panel="Settings"),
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
    query_timeout: Annotated[str | None, _setting("TIME", "When a worker ends a query.")] = None
    fit_timeout: Annotated[str | None, _setting("TIME", "When a model's fit is ended.")] = None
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


def expand_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer each group of flags as its members, and rebuild the group for the call.

    A group is a parameter whose type is a dataclass, or is annotated with `QueryFlags`.
    """
    groups: dict[str, tuple[list[inspect.Parameter], Callable[[dict[str, Any]], Any]]] = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command, eval_str=True).parameters.items():
        kind = parameter.annotation
        if isinstance(flags := getattr(kind, "__metadata__", [None])[0], QueryFlags):
            groups[name] = list(flags.parameters()), flags.read
        elif is_dataclass(kind) and isinstance(kind, type):
            members = inspect.signature(kind, eval_str=True).parameters.values()
            groups[name] = list(members), functools.partial(_construct, kind)
        parameters += groups[name][0] if name in groups else [parameter]

    @functools.wraps(command)
    def expanded(**given: Any) -> None:
        built = {
            name: build({member.name: given.pop(member.name) for member in members})
            for name, (members, build) in groups.items()
        }
        command(**given, **built)

    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    vars(expanded)["__signature__"] = inspect.Signature(parameters)
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return expanded


def _construct(kind: type, typed: dict[str, Any]) -> Any:
    return kind(**typed)
