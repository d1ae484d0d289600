"""The `tune` command."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from streamrec.cli import evaluate, output
from streamrec.cli.evaluate import (
    CatalogFiles,
    Cluster,
    File,
    Length,
    ProtocolFlags,
    ReportFile,
    Target,
)
from streamrec.cli.flags import Json, SettingsFlags
from streamrec.cli.output import count
from streamrec.cli.progress import progress_bar
from streamrec.cli.reading import ReadFlags

if TYPE_CHECKING:
    from streamrec.evaluation import Tuning

Many = list[str] | None


def _only(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="What to search")


@dataclass
class SearchFlags:
    """A `Search`, as typed."""

    similarity: Annotated[
        Many, _only("SPEC", "Try only these; repeats. Options that it names stay fixed.")
    ] = None
    selector: Annotated[Many, _only("SPEC", "Likewise.")] = None
    combiner: Annotated[Many, _only("SPEC", "Likewise.")] = None
    model: Annotated[Many, _only("SPEC", "Likewise.")] = None
    by: Annotated[Many, _only("item|user", "Likewise; else as the current pipeline.")] = None


def tune(
    search: SearchFlags,
    protocol: ProtocolFlags,
    reading: ReadFlags,
    catalog: CatalogFiles,
    settings: SettingsFlags,
    file: File = None,
    pipeline: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The pipeline to tune, such as for-you; else recommend or predict, by the metric.",
        ),
    ] = None,
    metric: Annotated[
        Literal[
            "ndcg",
            "ndcg_new",
            "ndcg_repeats",
            "recall",
            "precision",
            "hit_rate",
            "mrr",
            "rmse",
            "mae",
        ],
        typer.Option(
            metavar="NAME",
            help="For lists: ndcg, ndcg_new, ndcg_repeats, recall, precision, hit_rate or mrr. "
            "For ratings: rmse or mae.",
        ),
    ] = "ndcg",
    trials: Annotated[
        int | None,
        typer.Option(
            metavar="COUNT", help="How many pipelines to try; else one for each component, and 40."
        ),
    ] = None,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Start no trial after this long.")
    ] = None,
    trial_queries: Annotated[
        int, typer.Option(metavar="COUNT", help="The most lists to ask for in a trial.")
    ] = 2000,
    target: Target = None,
    n: Length = 10,
    report: ReportFile = None,
    cluster: Cluster = None,
    as_json: Json = False,
) -> None:
    """Search the installed components and their options for the best pipeline.

    Trials run on a validation split. The winner is then measured on test data that no trial saw,
    and printed as a block for streamrec.toml. This needs the extra `tune`.
    """
    import streamrec.evaluation.search  # noqa: F401  (without Optuna, fail before reading)
    from streamrec.evaluation import tuning

    loaded = settings.load()
    evaluate.check_report(report)
    with (
        output.stdout_diverted(),
        evaluate.spreading(cluster) as (spread, slots),
        progress_bar() as progress,
    ):
        data, source = evaluate.load(file, reading, catalog, settings, progress)
        result = tuning.tune(
            data,
            metric,
            pipeline=pipeline,
            search=vars(search),
            trials=trials,
            timeout=timeout,
            trial_queries=trial_queries,
            protocol=protocol.build(tuning.usual_tuning_protocol(data, metric)),
            n=n,
            target=target,
            progress=progress,
            map=spread,
            at_once=slots,
            **evaluate.engine_settings(loaded),
        )
    if as_json:
        output.print_json(result)
    else:
        _print_tuning(result)
    evaluate.save_report(result.test, report, source)


def _print_tuning(result: "Tuning") -> None:
    from streamrec.evaluation.results import ERRORS, METRICS
    from streamrec.evaluation.tuning import GOALS

    task, tried = GOALS[result.metric], count(len(result.trials), "trial")
    title, gap = METRICS[task][result.metric], result.gain
    output.say(f"The best of {tried} has {result.best.value:.4f} ({title}) on the validation data.")
    output.say("On test data that no trial saw:")
    output.say()
    evaluate.print_evaluation(result.test)
    if errors := [trial.error for trial in result.trials if trial.error]:
        output.note(f"note: {count(len(errors), 'trial')} failed; the first said: {errors[0]}")
    verdict = "better" if (gap.value < 0) == (result.metric in ERRORS) else "worse"
    output.say()
    output.say(
        f"Tuned less current ({title}): {gap.value:+.4f} "
        f"(95% interval {evaluate.interval(gap)}), "
        f"{f'which is {verdict}' if gap.excludes_zero else 'which is no clear difference'}."
    )
    output.say("To use the tuned pipeline, put this in streamrec.toml:")
    output.say()
    for line in result.toml.splitlines():
        output.say(line)
