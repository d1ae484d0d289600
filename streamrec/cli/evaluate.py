"""The `evaluate` command, and what `tune` shares with it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from streamrec.cli import output
from streamrec.cli.entries import EntryFlags
from streamrec.cli.flags import Json, SettingsFlags
from streamrec.cli.progress import Report, progress_bar
from streamrec.cli.reading import ReadFlags
from streamrec.errors import FileError, SettingsError

if TYPE_CHECKING:
    from streamrec.catalog import CatalogEvent, Subject
    from streamrec.evaluation import Dataset, Estimate, Evaluation, Protocol
    from streamrec.evaluation.jobs import Map
    from streamrec.settings import Settings

File = Annotated[
    str | None,
    typer.Argument(metavar="FILE", help="Events as `ingest` reads them; else those in the log."),
]
Length = Annotated[int, typer.Option("-n", "--n", metavar="COUNT", help="The length of a list.")]
Target = Annotated[
    list[str] | None,
    typer.Option(metavar="TYPE", help="Only such events are right answers, such as purchase."),
]
Cluster = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Spread the work over this Dask scheduler's workers."),
]
ReportFile = Annotated[
    Path | None,
    typer.Option("--report", metavar="FILE.html", help="Also write a page with plots."),
]


def _protocol(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Protocol")


@dataclass
class CatalogFiles:
    """The catalog to evaluate with, where it is not the log's or an export's own."""

    items: Annotated[
        str | None, typer.Option(metavar="FILE", help="Items as `catalog items` reads them.")
    ] = None
    users: Annotated[str | None, typer.Option(metavar="FILE", help="Likewise, users.")] = None

    def over(self, catalog: "list[CatalogEvent]") -> "list[CatalogEvent]":
        """`catalog`, with each side for which there is a file replaced."""
        from streamrec.files import read_catalog

        sides: dict[Subject, str | None] = {"item": self.items, "user": self.users}
        for subject, path in sides.items():
            if path is not None:
                file = read_catalog(path, subject)
                file.refuse_bad_rows(f"catalog {subject}s")
                catalog = [event for event in catalog if event.subject != subject] + file.events
        return catalog


@dataclass
class ProtocolFlags:
    """A `Protocol` and its options, as typed."""

    protocol: Annotated[
        Literal["replay", "holdout", "k-fold", "time", "given-n"] | None,
        _protocol("NAME", "replay, holdout, k-fold, time or given-n."),
    ] = None
    test_share: Annotated[float | None, _protocol("SHARE", "What to hold out (0.2).")] = None
    folds: Annotated[int | None, _protocol("COUNT", "For k-fold (5).")] = None
    given: Annotated[int | None, _protocol("COUNT", "For given-n: ratings to reveal (10).")] = None
    train_users: Annotated[int | None, _protocol("COUNT", "For given-n (200).")] = None
    queries: Annotated[int | None, _protocol("COUNT", "The most lists to ask for (20,000).")] = None
    seed: Annotated[int | None, _protocol("NUMBER", "Decides all that is random (0).")] = None

    def build(self, usual: "type[Protocol]") -> "Protocol":
        """The named protocol, or else `usual` or the one that the options belong to."""
        from streamrec.evaluation.protocols import PROTOCOLS

        options = {key: value for key, value in vars(self).items() if value is not None}
        name = options.pop("protocol", None)
        candidates = [PROTOCOLS[name]] if name else [usual, *PROTOCOLS.values()]
        for protocol in candidates:
            if options.keys() <= protocol.model_fields.keys():
                return protocol(**options)
        shared = candidates[0].model_fields if name else ("queries", "seed")
        flags = " and ".join(f"--{key.replace('_', '-')}" for key in options if key not in shared)
        whose = f"--protocol {name} does not take" if name else "no one protocol takes"
        raise SettingsError(f"{whose} {flags}; see --help")


def evaluate(
    protocol: ProtocolFlags,
    entries: EntryFlags,
    reading: ReadFlags,
    catalog: CatalogFiles,
    settings: SettingsFlags,
    file: File = None,
    metrics: Annotated[
        Literal["all", "ranking", "rating"],
        typer.Option(metavar="all|ranking|rating", help="Which metrics to measure."),
    ] = "all",
    metric: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SPEC",
            help="A metric of lists; repeats. Else novelty and intra-list-diversity.",
        ),
    ] = None,
    target: Target = None,
    n: Length = 10,
    report: ReportFile = None,
    processes: Annotated[
        int | None,
        typer.Option(metavar="COUNT", help="How many share a long replay."),
    ] = None,
    cluster: Cluster = None,
    as_json: Json = False,
) -> None:
    """Measure pipelines on ratings that they have not seen.

    Without flags, it replays the ratings (or holds some out, if they have no timestamps) through
    the default and all configured pipelines. The popular, trending and baseline models always
    stand beside them, and on behaviour best sellers and the user's own most bought.
    Nothing is stored.
    """
    from streamrec import evaluation
    from streamrec.evaluation.list_metrics import DEFAULT_METRICS
    from streamrec.evaluation.protocols import usual_protocol

    loaded, rows = settings.load(), entries
    check_report(report)
    with output.stdout_diverted(), spreading(cluster) as (spread, _), progress_bar() as progress:
        data, source = load(file, reading, catalog, settings, progress)
        result = evaluation.evaluate(
            data,
            rows,
            protocol=protocol.build(usual_protocol(data)),
            metrics=metrics,
            n=n,
            target=target,
            list_metrics=metric or DEFAULT_METRICS,
            progress=progress,
            map=spread,
            processes=_usual_processes(len(data)) if processes is None else processes,
            **engine_settings(loaded),
        )
    if as_json:
        output.print_json(result)
    else:
        print_evaluation(result)
    save_report(result, report, source)


def _usual_processes(events: int) -> int:
    """Each holds all the events and may use the whole memory budget, so they are few."""
    from streamrec.threads import CORES

    return min(CORES, 4) if events <= 2_000_000 else 1


@contextmanager
def spreading(cluster: str | None) -> "Iterator[tuple[Map | None, int]]":
    """What runs the jobs, unless this process does, and how many it runs at once."""
    if cluster is None:
        yield None, 1
        return

    from streamrec.cluster.jobs import Jobs

    with closing(Jobs(cluster)) as jobs:
        yield jobs.map, jobs.slots


def load(
    file: str | None,
    reading: ReadFlags,
    catalog: CatalogFiles,
    settings: SettingsFlags,
    progress: Report,
) -> "tuple[Dataset, str]":
    """The ratings and the catalog of a file or else of the log, and what to call them."""
    from streamrec.evaluation import Dataset

    progress(f"Reading {file or 'the log'}", 0, None)
    if file is None:
        from streamrec.client.client import Client

        if reading != ReadFlags():
            raise FileError("the flags for reading need a FILE; name one, or leave them out")
        with Client(progress=progress, **vars(settings)) as client:
            records = client.dump_catalog()
            data = Dataset.of(client.dump(), client.scale()).with_catalog(records)
    else:
        loaded = settings.load()
        data = Dataset.read(
            file, scale=loaded.scale, event_types=loaded.event_types, **vars(reading)
        )
    source = {None: "the log", "-": "standard input"}.get(file) or Path(str(file)).name
    return data.with_catalog(catalog.over(list(data.catalog))), source


def engine_settings(settings: "Settings") -> dict[str, Any]:
    """The scale travels with the dataset."""
    from streamrec.settings import EngineSettings

    return {key: getattr(settings, key) for key in EngineSettings.model_fields if key != "scale"}


def check_report(path: Path | None) -> None:
    """Refuse, before the long work, a name that would fail after it or overwrite other data."""
    if path and path.suffix.lower() not in (".html", ".htm"):
        raise FileError(f"the report is a web page, so end its name in .html, unlike {path}")
    if path and not path.parent.is_dir():
        raise FileError(f"there is no folder {path.parent} for the report; create it first")


def save_report(result: "Evaluation", path: Path | None, source: str) -> None:
    from streamrec.evaluation import write_report

    if path:
        write_report(result, path, source)
        output.note(f"Wrote the report to {path}")


def print_evaluation(result: "Evaluation") -> None:
    from streamrec.evaluation.results import HEADLINE

    output.say(result.describe())
    for task in result.queries:
        output.say()
        output.say(result.heading(task))
        columns = result.columns(task)
        headline, *others = columns.values()
        table: list[list[output.Cell]] = []
        for row in result.doing(task):
            first, *rest = (row.metrics[m].value if m in row.metrics else "" for m in columns)
            span = interval(row.metrics[HEADLINE[task]])
            table.append([row.name, first, span, *rest, row.query_ms[task]])
        output.print_table(["pipeline", headline, "95% interval", *others, "ms/query"], table)
        if verdict := result.verdict(task):
            output.note(verdict)
    for row in result.rows:
        if row.note:
            output.note(f"note: {output.show_id(row.name)} has {row.note}")
    for note in result.notes:
        output.note(f"note: {note}")


def interval(estimate: "Estimate") -> str:
    return "none" if estimate.low is None else f"{estimate.low:.4f} to {estimate.high:.4f}"
