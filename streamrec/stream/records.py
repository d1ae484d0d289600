"""Small JSON documents beside the log, which several processes may change at once."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, FiniteFloat, ValidationError

from streamrec.settings import EngineSettings
from streamrec.stream.log import Change, Log, NewerFormatError

_VERSION = 1

Scale = Annotated[
    tuple[FiniteFloat, FiniteFloat] | None,
    AfterValidator(lambda scale: EngineSettings(scale=scale).scale),
]


class Stored(BaseModel):
    """Anything that is stored as JSON."""

    model_config = ConfigDict(frozen=True)


class _Versioned(Stored):
    version: int = _VERSION


class Record(_Versioned):
    name: ClassVar[str]

    @classmethod
    def read(cls, log: Log) -> Self | None:
        """The stored record, or None if it is absent or damaged."""
        return cls._parse(log.record(cls.name))

    @classmethod
    def update(cls, log: Log, decide: Callable[[Self | None], Change | None]) -> bool:
        """Make the change that `decide` asks for, if any. It is asked again after a conflict."""
        while True:
            stored = log.record(cls.name)
            change = decide(cls._parse(stored))
            if change is None:
                return False
            if log.swap(cls.name, stored, change):
                return True

    def change(self, **effects: Any) -> Change:
        """The change that stores this record."""
        return Change(self.model_dump_json().encode(), **effects)

    @classmethod
    def _parse(cls, stored: bytes | None) -> Self | None:
        if stored is None:
            return None
        try:
            if (version := _Versioned.model_validate_json(stored).version) > _VERSION:
                raise NewerFormatError(f"the log's record of {cls.name}", version)
            return cls.model_validate_json(stored)
        except ValidationError:
            return None
