"""Compares an experiment's variants, with the user as the unit of every interval.

Each metric is a ratio of two totals, R = Σy / Σx. Its variance is Σ(y − R·x)² / (Σx)², times
n / (n − 1), by the delta method. So one user's many clicks count as one observation.
"""

import math
from collections.abc import Mapping
from statistics import NormalDist
from typing import NamedTuple

from streamrec.engine.report.sums import CLICKS, IMPRESSIONS, PURCHASES, REVENUE, USERS
from streamrec.jit.types import Floats
from streamrec.reports import Difference

ERROR_RATE = 0.05
SPLIT_ERROR_RATE = 0.001
"""A split is called wrong only where chance would give one so uneven this seldom."""
MIN_USERS, MIN_EVENTS = 50, 20
"""With fewer users in either variant, or events in both, the normal approximation is poor."""


class Metric(NamedTuple):
    words: str
    numerator: int
    denominator: int
    events: int


METRICS = {
    "revenue_per_user": Metric("revenue per user", REVENUE, USERS, PURCHASES),
    "purchases_per_user": Metric("purchases per user", PURCHASES, USERS, PURCHASES),
    "click_through": Metric("click-through", CLICKS, IMPRESSIONS, CLICKS),
}


class Estimate(NamedTuple):
    value: float
    variance: float


def differences(moments: Mapping[str, Floats]) -> list[Difference]:
    """Each variant against the first, in every metric that has enough data."""
    (control, base), *others = moments.items()
    pairs = [
        (pipeline, name, _estimate(base, metric), _estimate(own, metric))
        for pipeline, own in others
        for name, metric in METRICS.items()
        if _has_enough(base, own, metric)
    ]
    # Bonferroni's correction, so that looking at several metrics raises no more false alarms.
    z = NormalDist().inv_cdf(1 - ERROR_RATE / 2 / max(len(pairs), 1))
    found = []
    for pipeline, name, a, b in pairs:
        gap, margin = b.value - a.value, z * math.sqrt(a.variance + b.variance)
        interval = _rounded(gap), _rounded(gap - margin), _rounded(gap + margin)
        is_significant = _rounded(abs(gap) - margin) > 0
        found.append(
            Difference(pipeline, control, name, *interval, *_lift(a, b, z), is_significant)
        )
    return found


def verdict(found: list[Difference]) -> str:
    if not found:
        return (
            f"Too early to tell: a comparison needs {MIN_USERS} users in each variant, and "
            f"{MIN_EVENTS} clicks or purchases."
        )
    clear = [_in_words(each) for each in found if each.significant]
    return " ".join(clear) or "Too early to tell: every difference may be chance."


def split_warning(users: Mapping[str, float], shares: Mapping[str, float]) -> str | None:
    """Pearson's chi-squared test for a sample ratio mismatch."""
    from scipy.special import chdtrc

    total = sum(users[name] for name in shares)
    if total * min(shares.values()) < 5:
        return None
    statistic = sum(
        (users[n] - total * share) ** 2 / (total * share) for n, share in shares.items()
    )
    if chdtrc(len(shares) - 1, statistic) >= SPLIT_ERROR_RATE:
        return None
    split = (f"{n} has {users[n] / total:.0%}, not {share:.0%}" for n, share in shares.items())
    return (
        f"The users are not split as configured: {'; '.join(split)}. Either the shares were "
        "changed, or one variant's events are being lost, so the comparison may be biased."
    )


def _has_enough(a: Floats, b: Floats, metric: Metric) -> bool:
    totals = a[USERS], b[USERS]
    return (
        all(each[USERS] >= MIN_USERS and each[metric.denominator] for each in totals)
        and sum(each[metric.events] for each in totals) >= MIN_EVENTS
        and any(each[metric.numerator] for each in totals)
    )


def _estimate(moments: Floats, metric: Metric) -> Estimate:
    y, x, users = metric.numerator, metric.denominator, moments[USERS, USERS]
    ratio = moments[USERS, y] / moments[USERS, x]
    squares = moments[y, y] - 2 * ratio * moments[x, y] + ratio**2 * moments[x, x]
    variance = max(squares, 0) / moments[USERS, x] ** 2 * users / (users - 1)
    return Estimate(float(ratio), float(variance))


def _lift(a: Estimate, b: Estimate, z: float) -> tuple[float | None, float | None, float | None]:
    """b / a − 1 with Fieller's interval, which excludes 0 exactly when that of b − a does."""
    bound = a.value**2 - z**2 * a.variance
    if a.value <= 0 or bound <= 0:
        return None, None, None
    spread = z * math.sqrt(a.variance * b.value**2 + b.variance * bound)
    low, high = ((a.value * b.value + sign * spread) / bound for sign in (-1, 1))
    return _rounded(b.value / a.value - 1), _rounded(low - 1), _rounded(high - 1)


def _in_words(found: Difference) -> str:
    outcome = "beats" if found.difference > 0 else "loses to"
    size = f"{found.difference:+.3g} ({found.low:+.3g} to {found.high:+.3g})"
    if found.lift is not None:
        size = f"{found.lift:+.1%} ({found.lift_low:+.1%} to {found.lift_high:+.1%})"
    return f"{found.pipeline} {outcome} {found.against} on {METRICS[found.metric].words}: {size}."


def _rounded(value: float) -> float:
    """So that the order in which users and shards were added up does not show."""
    return round(value, 9)
