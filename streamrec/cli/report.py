"""The command `report`."""

from typing import TYPE_CHECKING, Annotated

import typer

from streamrec.cli import output
from streamrec.cli.flags import Json, SettingsFlags
from streamrec.cli.output import Cell, show_id

if TYPE_CHECKING:
    from streamrec.reports import Difference, Figures, Report

_FIGURES = ["users", "impressions", "clicks", "click-through", "purchases", "revenue", "per user"]


def report(
    settings: SettingsFlags,
    experiment: Annotated[
        str | None, typer.Argument(metavar="EXPERIMENT", help="Its name; none for all pipelines.")
    ] = None,
    by_day: Annotated[bool, typer.Option("--by-day", help="Also give each day's figures.")] = False,
    as_json: Json = False,
) -> None:
    """Show the clicks, purchases and revenue that each pipeline has led to."""
    with settings.queries() as client:
        found = client.report(experiment)
    if as_json:
        output.print_json(found)
        return
    if found.variants:
        _print(found, by_day)
    else:
        output.note("No event names a list yet. Send a list's `id` as an event's `recommendation`.")
    if found.experiments and not experiment:
        output.note(f"Experiments: {', '.join(map(show_id, found.experiments))}")
    for warning in found.warnings:
        output.warn(warning)


def _print(found: "Report", by_day: bool) -> None:
    if found.verdict:
        output.say(found.verdict, bold=True)
    if found.first_day:
        output.say(f"From {found.first_day} to {found.last_day}, UTC:")
    output.print_table(["pipeline", *_FIGURES], [[v.pipeline, *_cells(v)] for v in found.variants])
    if found.differences:
        output.say()
        header = ["pipeline", "against", "metric", "difference", "low", "high", "lift"]
        output.print_table(header, list(map(_difference, found.differences)))
    if by_day:
        output.say()
        days = [[day.date, v.pipeline, *_cells(day)] for v in found.variants for day in v.days]
        output.print_table(
            ["day", "pipeline", *_FIGURES], sorted(days, key=lambda row: str(row[0]))
        )


def _cells(of: "Figures") -> list[Cell]:
    rate = "-" if of.click_through is None else f"{of.click_through:.2%}"
    money = (f"{amount or 0:,.2f}" for amount in (of.revenue, of.revenue_per_user))
    return [of.users, of.impressions, of.clicks, rate, of.purchases, *money]


def _difference(each: "Difference") -> list[Cell]:
    lift = "-" if each.lift is None else f"{each.lift:+.1%}"
    metric = each.metric.replace("_", " ")
    return [each.pipeline, each.against, metric, each.difference, each.low, each.high, lift]
