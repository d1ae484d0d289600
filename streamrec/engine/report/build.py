"""Puts the report together, from the sums of one engine or of all shards."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np

from streamrec.attribution import DAY, Origin, report_start
from streamrec.deadlines import check_deadline
from streamrec.engine.ratings.matrix import Ratings
from streamrec.engine.report import comparison
from streamrec.engine.report.experiments import shares_of
from streamrec.engine.report.sums import FIGURES, USERS, Sums, newest_of, next_users, sums_of
from streamrec.errors import QueryError, unknown
from streamrec.jit.types import Floats
from streamrec.reports import Day, Report, Variant
from streamrec.settings import ExperimentSpec

Reader = Callable[[int, float | None], tuple[Any, int | None]]
"""Calls `read_part` on one engine's ratings, under its lock."""


def read_part(ratings: Ratings, start: int, since: float | None) -> tuple[Any, int | None]:
    """Some users' `Sums` or, without `since`, their newest time; and the next start, if any."""
    users, stop = next_users(ratings, start)
    return newest_of(ratings, users) if since is None else sums_of(ratings, users, since), stop


def build_report(
    readers: Sequence[Reader], experiments: Mapping[str, ExperimentSpec], name: str | None
) -> Report:
    newest, sums = max(_parts(readers, None)), Sums()
    window: Sequence[str | None] = None, None
    if math.isfinite(newest):
        window = _date(max(report_start(newest), 0)), _date(newest)
        for part in _parts(readers, report_start(newest)):
            sums.add(part)
    known = sorted({*experiments, *(origin.experiment for origin in sums.moments)} - {""})
    if name and name not in known:
        raise QueryError(unknown("experiment", name, known))
    shares = shares_of(experiments[name]) if name and name in experiments else {}
    # The first is the control. That of an ended experiment is known from its lists' ids.
    own = (each for each in sums.moments if each.experiment == (name or ""))
    ranked = sorted(own, key=lambda each: (-sums.control_until.get(each, -math.inf), each))
    seen = [each.pipeline for each in ranked]
    origins = [Origin(pipeline, name or "") for pipeline in dict.fromkeys([*shares, *seen])]
    nothing = np.zeros((len(FIGURES), len(FIGURES)))
    moments = {origin.pipeline: sums.moments.get(origin, nothing) for origin in origins}
    variants = [
        Variant(
            pipeline=origin.pipeline,
            days=[
                Day(date=_date(day * DAY), **_figures(totals))
                for day, totals in sorted(sums.days[origin].items())
            ],
            share=shares.get(origin.pipeline),
            **_figures(moments[origin.pipeline][USERS]),
        )
        for origin in origins
    ]
    report = Report(name or None, variants, known, window[0], window[1], sums.malformed)
    if name:
        _compare(report, moments, shares)
    if sums.malformed:
        report.warnings.append(
            f"Events left out, as their `recommendation` is no list's id: {sums.malformed:,}."
        )
    return report


def _compare(report: Report, moments: Mapping[str, Floats], shares: Mapping[str, float]) -> None:
    report.differences = comparison.differences(moments)
    report.verdict = comparison.verdict(report.differences)
    users = {each.pipeline: each.users for each in report.variants}
    if shares and (warning := comparison.split_warning(users, shares)):
        report.warnings.append(warning)
    if any(each.users and not each.impressions for each in report.variants):
        report.warnings.append(
            "A variant has no impressions, so its users are only those who clicked or bought. "
            "Send impressions, or the figures per user will mislead."
        )


def _parts(readers: Sequence[Reader], since: float | None) -> Iterator[Any]:
    for read in readers:
        start: int | None = 0
        while start is not None:
            check_deadline()
            part, start = read(start, since)
            yield part


def _figures(totals: Floats) -> dict[str, Any]:
    users, impressions, clicks, purchases, revenue = totals.tolist()
    return {
        "users": int(users),
        "impressions": int(impressions),
        "clicks": int(clicks),
        "purchases": int(purchases),
        "revenue": round(revenue, 6),
        "click_through": round(clicks / impressions, 9) if impressions else None,
        "purchases_per_user": round(purchases / users, 9) if users else None,
        "revenue_per_user": round(revenue / users, 6) if users else None,
    }


def _date(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).date().isoformat()
