"""The rows of the benchmark, in the order in which they run."""

from collections.abc import Callable
from typing import NamedTuple

from benchmarks.suite import (
    first_use,
    growth,
    impressions,
    models,
    ranking,
    rating,
    service,
    wide,
    wide_shop,
)
from benchmarks.suite.case import Case
from benchmarks.suite.measuring import COMPARISON, Lines


class Row(NamedTuple):
    run: Callable[[Case], Lines]
    usual: str
    """The sets of a run that names none. A star means shuffled."""
    needs: str = ""
    """The peers, of which at least one must be chosen."""
    header: tuple[str, ...] = COMPARISON
    limit: int = 180


_BUILDERS = "implicit similaripy lenskit"
_SHOPS = "online-retail complete-journey"
_EACH_SET = f"ml-100k ml-1m ml-1m* {_SHOPS} 20m long-tail"
_WITH_LATE_EVENTS = f"{_EACH_SET} 20m* long-tail*"

ROWS = {
    "lists": Row(ranking.lists, _EACH_SET, _BUILDERS, limit=240),
    "top10": Row(ranking.top10, _EACH_SET, "implicit"),
    "live": Row(ranking.live, _WITH_LATE_EVENTS, _BUILDERS),
    "drain": Row(service.drain, _WITH_LATE_EVENTS),
    "ingest": Row(service.ingest, _EACH_SET, "implicit"),
    "predict": Row(rating.predict, "ml-100k ml-1m 20m long-tail", "surprise lenskit", limit=240),
    "commands": Row(service.commands, "ml-100k"),
    "events": Row(ranking.events, "ml-1m ml-1m*", "river"),
    "fit": Row(ranking.fit, f"ml-1m {_SHOPS}", "implicit"),
    "frames": Row(first_use.frames, "ml-1m", _BUILDERS),
    "first-run": Row(first_use.first_run, "small"),
    "same-answer": Row(rating.same_answer, "ml-100k", "surprise"),
    "five-fold": Row(rating.five_fold, "ml-1m", "surprise"),
    "http": Row(service.http, "ml-1m"),
    "impressions": Row(impressions.impressions, "ml-1m"),
    "scale": Row(service.scale, "20m 20m* long-tail long-tail*"),
    "centered": Row(service.centered, "20m", limit=420),
    "growth": Row(growth.growth, "20m", header=growth.HEADER),
    "models": Row(models.models, "ml-100k ml-1m", header=models.HEADER, limit=720),
    "wide": Row(wide.wide, "small large", header=wide.HEADER, limit=420),
    "wide-shop": Row(wide_shop.wide_shop, "small large huge", header=wide.HEADER, limit=420),
}
