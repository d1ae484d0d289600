"""Plots as inline SVG. Pages are built as trees, so text can never turn into markup."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element

from streamrec.evaluation.metrics import Estimate
from streamrec.evaluation.results import Point

WIDTH, HEIGHT = 520, 280
LEFT, RIGHT, TOP, BOTTOM = 48, 30, 12, 44
TICKS = 5
FEW_QUERIES = 30


class Series(NamedTuple):
    name: str
    style: str
    """The CSS classes that give it its colour and dashes."""
    points: list[Point]


def tag(name: str, *children: Element | str, **attributes: object) -> Element:
    """An element. In an attribute's name, `_` stands for `-`, and is dropped at the end."""
    element = Element(
        name,
        {
            key.rstrip("_").replace("_", "-"): f"{value:.1f}"
            if type(value) is float
            else str(value)
            for key, value in attributes.items()
        },
    )
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + child
        else:
            element.text = (element.text or "") + child
    return element


class Axis:
    """A range that holds all `values`, and begins and ends on a round tick."""

    def __init__(self, values: Iterable[float]) -> None:
        values = list(values)
        low, high = min(values), max(values)
        rough = (high - low or abs(high) or 1.0) / TICKS
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * size for size in (1, 2, 5, 10, 20) if power * size >= rough)
        first = math.floor(low / step)
        self.ticks = [step * at for at in range(first, max(math.ceil(high / step), first + 1) + 1)]
        self._decimals = max(0, -math.floor(math.log10(step)))

    def share(self, value: float) -> float:
        return (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])

    def label(self, tick: float) -> str:
        return f"{tick:,.{self._decimals}f}"


def interval(estimate: Estimate, axis: Axis, style: str) -> Element:
    """One row of a dot plot: the value, on a bar that spans its confidence interval."""
    grid = [
        tag("line", x1=_across(axis, tick), x2=_across(axis, tick), y1=0, y2="100%", class_="grid")
        for tick in axis.ticks
    ]
    marks = [tag("circle", cx=_across(axis, estimate.value), cy="50%", r=4.5)]
    if estimate.low is not None and estimate.high is not None:
        ends = {"x1": _across(axis, estimate.low), "x2": _across(axis, estimate.high)}
        marks.insert(0, tag("line", y1="50%", y2="50%", class_="interval", **ends))
    return tag("svg", *grid, tag("g", *marks, class_=style), aria_hidden="true")


def ruler(axis: Axis) -> Element:
    """The tick labels above a dot plot."""
    labels = (tag("text", axis.label(tick), x=_across(axis, tick), y="70%") for tick in axis.ticks)
    return tag("svg", *labels, aria_hidden="true")


def lines(series: Sequence[Series], title: str, x_title: str, from_zero: bool) -> Element:
    """Series that share their points' labels, one line each."""
    labels = [point.label for point in series[0].points]
    values = [point.value for each in series for point in each.points]
    axis = Axis([*values, 0.0] if from_zero else values)
    gap = (WIDTH - LEFT - RIGHT) / len(labels)
    xs = [LEFT + gap * (at + 0.5) for at in range(len(labels))]

    def y(value: float) -> float:
        return HEIGHT - BOTTOM - axis.share(value) * (HEIGHT - TOP - BOTTOM)

    plot = tag("svg", viewBox=f"0 0 {WIDTH} {HEIGHT}", role="img", aria_label=title)
    for tick in axis.ticks:
        plot.append(tag("line", x1=LEFT, x2=WIDTH - RIGHT, y1=y(tick), y2=y(tick), class_="grid"))
        plot.append(tag("text", axis.label(tick), x=LEFT - 8, y=y(tick) + 4, class_="end"))
    stride = math.ceil(6.5 * max(map(len, labels)) / gap)
    for x, label in list(zip(xs, labels, strict=True))[::stride]:
        plot.append(tag("text", label, x=x, y=HEIGHT - BOTTOM + 18))
    plot.append(tag("text", x_title, x=(WIDTH + LEFT - RIGHT) / 2, y=HEIGHT - 5))
    # The first series is drawn last, and so lies on top.
    for name, style, points in reversed(series):
        placed = [(x, y(point.value), point) for x, point in zip(xs, points, strict=True)]
        line = tag("polyline", points=" ".join(f"{x:.1f},{up:.1f}" for x, up, _ in placed))
        dots = (_dot(name, point, x, up) for x, up, point in placed)
        plot.append(tag("g", line, *dots, class_=style))
    return plot


def swatch(style: str) -> Element:
    line = tag("polyline", points="0,6 22,6")
    return tag("svg", tag("g", line, class_=style), class_="swatch", aria_hidden="true")


def _dot(name: str, point: Point, x: float, y: float) -> Element:
    hint = tag("title", f"{name}, {point.label}: {point.value:.4f} over {point.queries:,} queries")
    return tag("circle", hint, cx=x, cy=y, r=3, class_="few" if point.queries < FEW_QUERIES else "")


def _across(axis: Axis, value: float) -> str:
    return f"{100 * axis.share(value):.2f}%"
