"""Small versioned JSON documents beside the log, which several processes may change at once.

`settings`, `partitions`, `snapshots`, `rejected` and `bridge` each define a `Record`. Workers'
heartbeats are here too.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Annotated, Any, ClassVar, NamedTuple, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, FiniteFloat, ValidationError

from streamrec.fields import BEHAVIORS
from streamrec.log.position import START, EntryId, Position
from streamrec.log.protocol import Change, Log, NewerFormatError
from streamrec.settings import EngineSettings

# Version 2 brought types of behaviour, and version 3 expiry and learned weights. A record is
# written in the lowest version that holds it.
_VERSION = 3


# In seconds: how often a worker sends a heartbeat, and how long one counts.
HEARTBEAT_INTERVAL = 1.0
HEARTBEAT_LIFETIME = 6.0

Scale = Annotated[
    tuple[FiniteFloat, FiniteFloat] | None,
    AfterValidator(lambda scale: EngineSettings(scale=scale).scale),
]
EventTypes = Annotated[
    dict[str, float],
    AfterValidator(lambda types: EngineSettings(event_types=still_free(types)).event_types),
]
Weights = Mapping[str, Mapping[str, Any]]
"""A JSON document for each pipeline that has learned its ranker's weights."""


def still_free(event_types: Mapping[str, float]) -> dict[str, float]:
    """Stored types of behaviour, without those whose names format 3 has given a meaning."""
    taken = "impression", "refund", "update-item"
    return {name: strength for name, strength in event_types.items() if name not in taken}


class Rules(NamedTuple):
    """The settings that the log records, so that all processes follow the same ones."""

    scale: Scale = None
    event_types: Mapping[str, float] = {}
    """Those that are added to the built-in ones, or change their strengths."""
    expire_after: float | None = None
    expired_before: float = 0.0
    """The cutoff that `expire_after` has led to so far. Older events are dropped."""
    weights: Mapping[str, Mapping[str, Any]] = {}
    """As `Weights`."""

    @classmethod
    def of(cls, holder: Any) -> Self:
        """From anything stored, or from settings, which have only some of the fields."""
        return cls._make(getattr(holder, *field) for field in cls._field_defaults.items())

    @property
    def version(self) -> int:
        """The lowest format that can hold them."""
        if self.expire_after or self.weights:
            return 3
        return 2 if self.event_types else 1

    @property
    def behaviors(self) -> dict[str, float]:
        return {**BEHAVIORS, **self.event_types}


class Stored(BaseModel):
    """Anything that is stored as JSON."""

    model_config = ConfigDict(frozen=True)


class StoredRules(Stored):
    """The fields of `Rules`, wherever they are stored."""

    scale: Scale
    event_types: EventTypes = Field(default_factory=dict)
    expire_after: Annotated[FiniteFloat, Field(gt=0)] | None = None
    expired_before: FiniteFloat = 0.0
    weights: Weights = Field(default_factory=dict)


class _Versioned(Stored):
    version: int = 1


class Record(_Versioned):
    """A document stored under `name`, and changed by compare-and-swap."""

    name: ClassVar[str]

    @classmethod
    def read(cls, log: Log) -> Self | None:
        """The stored record, or None if it is absent or damaged."""
        return cls.parse(log.record(cls.name))

    @classmethod
    def update(cls, log: Log, decide: Callable[[Self | None], Change | None]) -> bool:
        """Make the change that `decide` asks for, if any. It is asked again after a conflict."""
        while True:
            stored = log.record(cls.name)
            change = decide(cls.parse(stored))
            if change is None:
                return False
            if log.swap(cls.name, stored, change):
                return True

    def change(self, **effects: Any) -> Change:
        """The change that stores this record."""
        return Change(self.model_dump_json().encode(), **effects)

    @classmethod
    def parse(cls, stored: bytes | None) -> Self | None:
        if stored is None:
            return None
        try:
            if (version := _Versioned.model_validate_json(stored).version) > _VERSION:
                raise NewerFormatError(f"the log's record of {cls.name}", version)
            return cls.model_validate_json(stored)
        except ValidationError:
            return None


class Heartbeat(Stored):
    """A live worker's address and position, by which clients find it and trimming spares it."""

    worker: str
    host: str
    port: int
    position: Position | None
    """None until the worker has loaded its state."""
    problems: list[str]
    repaired: EntryId = START
    """The latest request for a repair that the worker has dealt with."""
    restored: int = 0
    """How many events it appended for that request."""


def heartbeats(log: Log) -> list[Heartbeat]:
    beats = []
    for beat in log.heartbeats():
        with suppress(ValidationError):
            beats.append(Heartbeat.model_validate_json(beat))
    return beats
