"""The answers. The same types serve Python, HTTP and `--json`."""

from dataclasses import dataclass, field
from typing import Any

from streamrec.attribution import list_id


@dataclass(slots=True, kw_only=True)
class Answer:
    """What any answer may say about itself."""

    stale: bool = False
    """True if the answer may miss events that were appended before the query began."""
    lag: int = 0
    """How many log entries a stale answer is behind."""
    fit_age: float | None = None
    """Seconds since the fitted model that answered took its view of the ratings."""
    note: str | None = None
    """Why a fallback answered, when one did."""

    def _repr_html_(self) -> str:
        from streamrec.notebook import as_html

        return as_html(self)


@dataclass(slots=True)
class Reason:
    """One part of a score. A result's parts add up to it."""

    weight: float
    kind: str
    """`rating` (one of the user's), `neighbor` (another user's), `baseline`, `scale`
    (clipping), `boost`, `pin`, `explore`, or the name of a model or a reranker."""
    text: str
    id: str | None = None
    """The rated item, or the neighbouring user."""


@dataclass(slots=True)
class Recommendation:
    item: str
    score: float
    source: str
    """What gave most of the score: `neighbors`, `model`, or the name of another model or a
    reranker. `pin` and `explore` for the items that those options placed."""
    title: str | None = None
    because: list[Reason] | None = None
    fields: dict[str, Any] | None = None
    """The attributes that the option `fields` named."""


@dataclass(slots=True)
class Recommendations(Answer):
    user: str | None
    """None for a guest, and for what is trending."""
    items: list[Recommendation]
    pipeline: str = "recommend"
    """The pipeline that answered, which in an experiment is the user's variant."""
    id: str = list_id("recommend")
    """For events to name in their field `recommendation`, so that `report` counts them."""


@dataclass(slots=True)
class Prediction(Answer):
    user: str
    item: str
    rating: float
    source: str
    title: str | None = None
    because: list[Reason] | None = None


@dataclass(slots=True)
class Neighbor:
    id: str
    similarity: float
    support: int
    """How many co-raters (or, between users, co-rated items) the similarity rests on."""
    title: str | None = None
    fields: dict[str, Any] | None = None
    """The attributes that the option `fields` named."""


@dataclass(slots=True)
class Neighborhood(Answer):
    id: str
    neighbors: list[Neighbor]
    title: str | None = None
    pipeline: str = "similar"
    recommendation: str = list_id("similar")
    """This list's id, as in `Recommendations.id`."""


@dataclass(slots=True)
class AudienceMember:
    user: str
    score: float


@dataclass(slots=True)
class Audience(Answer):
    """The users most likely to want an item, the likeliest first."""

    item: str
    users: list[AudienceMember]
    title: str | None = None


@dataclass(slots=True)
class Users(Answer):
    """One page of the users who have ratings or behaviour, in the order of their ids."""

    users: list[str]
    more: bool = False
    """Whether there is a further page, which starts after the last of these."""


@dataclass(slots=True)
class Description(Answer):
    """What a model has learned, as a table."""

    model: str
    rows: list[dict[str, str | int | float]]
    more: bool = False
    """Whether further rows matched."""


@dataclass(slots=True)
class Rated:
    """One item of a user's history. Behaviour has a strength and no rating; a like has neither."""

    item: str
    rating: float | None
    timestamp: float
    strength: float | None = None
    title: str | None = None
    type: str = "rate"
    """`rate` or `like`, or else the strongest type of the user's behaviour on the item."""
    count: int = 1
    """How often that type happened."""


@dataclass(slots=True)
class Interaction:
    """One thing that a user did or was shown."""

    item: str
    type: str
    timestamp: float
    rating: float | None = None
    strength: float | None = None
    order: str | None = None
    value: float | None = None
    recommendation: str | None = None
    """The id of the list that showed the item."""
    refunded: bool = False
    """True for a purchase that a refund has cancelled."""
    title: str | None = None


@dataclass(slots=True)
class FitStatus:
    """The state of one fitted model."""

    model: str
    age: float | None
    """Seconds since the fit in use took its view of the ratings; None before the first."""
    fitting: bool
    error: str | None
    """Why the latest fit failed, if it did."""
    configured: bool = True
    """False for a model that only a query has named."""


@dataclass(slots=True)
class Summary:
    """What an engine holds."""

    ratings: int
    users: int
    items: int
    scale: tuple[float, float] | None
    """The declared or inferred scale; None while there is neither."""
    memory_used: int
    """Bytes of statistics and neighbour lists, which `memory` bounds."""
    memory: int
    models: list[FitStatus] = field(default_factory=list)
    outliers: int = 0
    """How many ratings lie outside the inferred scale, and count as its nearer end."""
    farthest_outliers: list[tuple[str, str, float]] = field(default_factory=list)
    """The user, item and rating of a few of them."""


@dataclass(slots=True)
class OptionInfo:
    name: str
    default: Any
    description: str


@dataclass(slots=True)
class ComponentInfo:
    kind: str
    name: str
    distribution: str
    version: str
    summary: str
    options: list[OptionInfo]


@dataclass(slots=True)
class PluginFailure:
    plugin: str
    distribution: str
    reason: str


@dataclass(slots=True)
class Plugins:
    components: list[ComponentInfo]
    failed: list[PluginFailure]
