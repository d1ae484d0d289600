"""An evaluation as one HTML page that loads nothing and runs no script."""

import os
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

from streamrec.builtin.pipelines import Task
from streamrec.evaluation import plots
from streamrec.evaluation.metrics import Estimate
from streamrec.evaluation.plots import Axis, Series, tag
from streamrec.evaluation.results import ERRORS, HEADLINE, METRICS, Evaluation, Row

COLORS = 8
POLICY = "default-src 'none'; style-src 'unsafe-inline'"
INTRODUCTIONS: dict[Task, str] = {
    "recommend": "How near the top of a list the user's held-out likes or actions come, among all "
    "items. Higher is better.",
    "predict": "How far predictions lie from the held-out ratings. Lower is better.",
}
FOOTNOTE = (
    "Bars and ranges are 95% confidence intervals, from a bootstrap over users. The difference "
    "from the first row is taken user by user, so it can be clear where two bars overlap; it is "
    "grey where it may be chance. Bold marks a best value that is ahead of the second best beyond "
    f"chance. A hollow point rests on under {plots.FEW_QUERIES} queries."
)


def write_report(evaluation: Evaluation, path: str | os.PathLike[str], source: str = "") -> None:
    """Write the page. `source` names the data in its title."""
    title = f"Evaluation of {source}" if source else "Evaluation"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=POLICY),
        Element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("style", files(__package__).joinpath("report.css").read_text(encoding="utf-8")),
    )
    body = tag("body", tag("h1", title), *_Page(evaluation).sections())
    page = tostring(tag("html", head, body, lang="en"), encoding="unicode", method="html")
    Path(path).write_text(f"<!doctype html>\n{page}\n", "utf-8", "backslashreplace")


class _Page:
    def __init__(self, evaluation: Evaluation) -> None:
        self._evaluation = evaluation
        entered = [row.name for row in evaluation.rows if not row.reference]
        references = [row.name for row in evaluation.rows if row.reference]
        self._styles = {
            name: f"series color-{at % COLORS} round-{at // COLORS % 3}"
            for at, name in enumerate(entered)
        } | {name: f"series reference-{at}" for at, name in enumerate(references)}

    def sections(self) -> Iterator[Element]:
        evaluation = self._evaluation
        for verdict in filter(None, map(evaluation.verdict, evaluation.queries)):
            yield tag("p", verdict, class_="verdict")
        yield tag("p", evaluation.describe(), class_="lead")
        for task in evaluation.queries:
            rows = evaluation.doing(task)
            yield tag("h2", evaluation.heading(task))
            yield tag("p", INTRODUCTIONS[task])
            yield self._side_by_side(task, rows)
            yield tag("div", *self._curves(task, rows), class_="plots")
            yield tag("p", *(tag("span", *self._named(row)) for row in rows), class_="legend")
        yield tag("h2", "Pipelines")
        yield self._pipelines()
        for note in [*evaluation.notes, FOOTNOTE]:
            yield tag("p", note)

    def _named(self, row: Row) -> list[Element]:
        return [plots.swatch(self._styles[row.name]), tag("bdi", row.name)]

    def _side_by_side(self, task: Task, rows: list[Row]) -> Element:
        columns = self._evaluation.columns(task)
        headline, (title, *others) = HEADLINE[task], columns.values()
        estimates = [row.metrics[headline] for row in rows]
        ends = [end for e in estimates for end in (e.value, e.low, e.high) if end is not None]
        axis = Axis(ends if headline in ERRORS else [0.0, *ends])
        titles = [title, "difference", *others, "ms a query"]
        head = [tag("th", "pipeline"), tag("th", plots.ruler(axis), class_="dots")]
        body = []
        for row in rows:
            dots = plots.interval(row.metrics[headline], axis, self._styles[row.name])
            first, *rest = (_measured(metric, row, self._evaluation) for metric in columns)
            cells = [tag("td", dots, class_="dots"), first, _gap(headline, row), *rest]
            speed = tag("td", f"{row.query_ms[task]:,.3f}")
            body.append([tag("th", *self._named(row), scope="row"), *cells, speed])
        return _table([*head, *(tag("th", each) for each in titles)], body, "figures")

    def _curves(self, task: Task, rows: list[Row]) -> Iterator[Element]:
        metric = HEADLINE[task]
        for what, x_title, curves in [
            ("along the replay", "first day of the stretch", [row.along_replay for row in rows]),
            ("by history length", "ratings that the user had", [row.by_history for row in rows]),
        ]:
            if metric in curves[0]:
                title = f"{METRICS[task][metric]} {what}"
                series = [
                    Series(row.name, self._styles[row.name], curve[metric])
                    for row, curve in zip(rows, curves, strict=True)
                ]
                plot = plots.lines(series, title, x_title, from_zero=metric not in ERRORS)
                yield tag("figure", tag("figcaption", title), plot)

    def _pipelines(self) -> Element:
        body = []
        for row in self._evaluation.rows:
            said = [
                tag("div", tag("b", task), *(tag("code", flag) for flag in row.flags(task)))
                for task in row.parts
            ]
            note = [tag("div", row.note, class_="unsure")] if row.note else []
            body.append(
                [
                    tag("th", *self._named(row), scope="row"),
                    tag("td", *said, *note, class_="text"),
                    tag("td", f"{row.fit_seconds:,.1f}"),
                    tag("td", f"{row.memory_used / 1e6:,.0f}"),
                ]
            )
        head = [tag("th", "pipeline"), tag("th", "components", class_="text")]
        return _table([*head, tag("th", "fitting, s"), tag("th", "statistics, MB")], body, "parts")


def _table(head: list[Element], body: list[list[Element]], style: str) -> Element:
    rows = tag("tbody", *(tag("tr", *cells) for cells in body))
    table = tag("table", tag("thead", tag("tr", *head)), rows, class_=style)
    return tag("div", table, class_="scroll")


def _measured(metric: str, row: Row, evaluation: Evaluation) -> Element:
    """A cell that is bold where its row leads all others beyond chance."""
    if not (estimate := row.metrics.get(metric)):
        return tag("td", "–", class_="unsure")
    lead = evaluation.leads.get(metric)
    leads = lead and lead.best == row.name and lead.gap.excludes_zero
    return tag("td", tag("b" if leads else "span", f"{estimate.value:.4f}"), _range(estimate))


def _gap(metric: str, row: Row) -> Element:
    if not (gap := row.against_first.get(metric)):
        return tag("td", "–", class_="unsure")
    style = "better" if (gap.value < 0) == (metric in ERRORS) else "worse"
    cell = tag("span", f"{gap.value:+.4f}", class_=style if gap.excludes_zero else "unsure")
    return tag("td", cell, _range(gap))


def _range(estimate: Estimate) -> Element:
    known = estimate.low is not None
    return tag("small", f"{estimate.low:.3f} to {estimate.high:.3f}" if known else "\u00a0")
