"""The answer of `report`. The same types serve Python, HTTP and `--json`."""

from dataclasses import dataclass, field

from streamrec.results import Answer


@dataclass(slots=True, kw_only=True)
class Figures:
    users: int
    """Those with an impression, click or purchase that counts here."""
    impressions: int
    clicks: int
    purchases: int
    revenue: float
    """The sum of the purchases' values."""
    click_through: float | None
    """Clicks for each impression; None without impressions."""
    purchases_per_user: float | None
    revenue_per_user: float | None


@dataclass(slots=True, kw_only=True)
class Day(Figures):
    date: str
    """In UTC, as in 2027-01-31."""


@dataclass(slots=True, kw_only=True)
class Variant(Figures):
    """One pipeline's totals."""

    pipeline: str
    days: list[Day]
    share: float | None = None
    """The share of users that the running experiment gives it."""


@dataclass(slots=True)
class Difference:
    """How a variant differs from the first one in one metric."""

    pipeline: str
    against: str
    metric: str
    """`click_through`, `purchases_per_user` or `revenue_per_user`."""
    difference: float
    low: float
    high: float
    """All of a report's intervals hold together with 95% confidence."""
    lift: float | None
    """The difference as a share of the first variant's figure, if that is clearly above 0."""
    lift_low: float | None
    lift_high: float | None
    significant: bool


@dataclass(slots=True)
class Report(Answer):
    experiment: str | None
    """None for the report of all pipelines."""
    variants: list[Variant]
    experiments: list[str]
    """All that are running, or have events within the window."""
    first_day: str | None
    last_day: str | None
    malformed: int
    """Events that were left out because their `recommendation` is no list's id."""
    differences: list[Difference] = field(default_factory=list)
    verdict: str | None = None
    """What an experiment has shown so far."""
    warnings: list[str] = field(default_factory=list)
