"""Settings: a flag or argument first, then the environment, `streamrec.toml` and the default."""

import json
import os
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict

from pydantic import (
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    FiniteFloat,
    SecretStr,
    ValidationError,
    field_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from streamrec.catalog import CATALOG_TYPES
from streamrec.errors import SettingsError, unknown
from streamrec.fields import STATEMENT_TYPES

ENV_PREFIX = "STREAMREC_"
FILE_NAME = "streamrec.toml"

By = Literal["item", "user"]


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _split(value: object) -> object:
    """Read `a,b` or `[a, b]`, as a list is typed in a flag or an environment variable."""
    if not isinstance(value, str):
        return value
    return [part.strip(" \"'") for part in value.strip("[]() ").split(",") if part.strip()]


def _paired(value: object) -> object:
    """Read `a=1,b=2`, or a JSON object, as a mapping is typed."""
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith("{"):
        return json.loads(value)
    pairs = (part.partition("=") for part in value.split(",") if part.strip())
    return {name.strip(): number for name, _, number in pairs}


class PipelineSpec(BaseModel):
    """The components that answer a query. What it leaves out comes from the default pipeline."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    similarity: str | None = None
    selector: Annotated[tuple[str, ...], Field(min_length=1), BeforeValidator(_listed)] | None = (
        None
    )
    combiner: str | None = None
    by: By | None = None
    history: Annotated[int, Field(ge=1)] | None = None
    model: str | None = None
    blend: dict[str, Annotated[FiniteFloat, Field(gt=0)]] | None = None
    fallback: str | None = None


class Choices(TypedDict, total=False):
    """What one query may choose: a named pipeline, and parts to swap in it."""

    pipeline: str | None
    similarity: str | None
    selector: str | list[str] | tuple[str, ...] | None
    combiner: str | None
    by: By | None
    history: int | None
    model: str | None
    blend: Mapping[str, float] | None
    fallback: str | None


class Narrowing(Choices, total=False):
    """What a query for a list may choose besides its pipeline."""

    categories: str | Iterable[str] | None
    """Only items in one of these categories."""
    exclude_categories: str | Iterable[str] | None
    candidates: Iterable[str | int] | None
    """Only these items."""
    exclude: Iterable[str | int] | None
    offset: int | None
    """How many of the best to skip, for a later page."""


class Shaping(Narrowing, total=False):
    """What a query for recommendations may choose."""

    keep_seen: bool | None
    diversity: float | None
    """From 0 to 1: how much an item loses for being like one that is listed before it."""
    explain: bool | None


class EngineSettings(BaseModel):
    """The settings that a `Recommender` takes."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    scale: Annotated[tuple[FiniteFloat, FiniteFloat] | None, NoDecode, BeforeValidator(_split)] = (
        None
    )
    event_types: Annotated[
        dict[
            Annotated[str, Field(pattern=r"^[\w.:-]{1,64}$")], Annotated[float, Field(ge=0, le=1)]
        ],
        NoDecode,
        BeforeValidator(_paired),
    ] = {}
    """Types of behaviour to add to the built-in ones, or new strengths for those."""
    memory: ByteSize = ByteSize(10**9)
    fit_memory: ByteSize = ByteSize(2 * 10**9)
    refit_share: Annotated[FiniteFloat, Field(ge=0)] = 0.05
    refit_interval: Annotated[FiniteFloat, Field(ge=0)] = 3600.0
    pipelines: dict[str, PipelineSpec] = {}
    blocked_plugins: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split)] = ()

    @field_validator("scale")
    @classmethod
    def _rises(cls, scale: tuple[float, float] | None) -> tuple[float, float] | None:
        if scale and scale[0] >= scale[1]:
            raise ValueError("give the lowest rating and then a higher one, as in [1, 5]")
        return scale

    @field_validator("event_types")
    @classmethod
    def _are_free(cls, types: dict[str, float]) -> dict[str, float]:
        for name in types.keys() & {*STATEMENT_TYPES, *CATALOG_TYPES}:
            raise ValueError(f"the type {name!r} means something else; choose another name")
        return types


class Settings(BaseSettings, EngineSettings):
    """Every setting of a worker, a `Client` or a command. Build one with `load_settings`."""

    model_config = SettingsConfigDict(
        extra="forbid", frozen=True, env_prefix=ENV_PREFIX, env_ignore_empty=True
    )

    redis_url: SecretStr | None = None
    data_dir: Path = Path(".streamrec")
    namespace: Annotated[str, Field(pattern=r"^[\w.:-]{1,100}$")] = "streamrec"
    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8377
    api_key: Annotated[SecretStr, Field(min_length=1)] | None = None
    max_staleness: Annotated[FiniteFloat, Field(ge=0)] = 1.0
    wait: Annotated[FiniteFloat, Field(ge=0)] = 30.0


def load_settings(config: Path | str | None = None, **given: Any) -> Settings:
    """Combine `given` (where not None), the environment and the settings file."""
    environment = {
        name.removeprefix(ENV_PREFIX).lower()
        for name, value in os.environ.items()
        if name.startswith(ENV_PREFIX) and value
    }
    for name in environment - Settings.model_fields.keys():
        known = (ENV_PREFIX + known.upper() for known in Settings.model_fields)
        raise SettingsError(unknown("environment variable", ENV_PREFIX + name.upper(), known))
    filed = {name: value for name, value in _read_file(config).items() if name not in environment}
    try:
        return Settings(**filed | {k: value for k, value in given.items() if value is not None})
    except ValidationError as error:
        raise SettingsError(explain(error, "setting", Settings)) from None
    except ValueError as error:
        raise SettingsError(f"{error}; give it as JSON") from None


def _read_file(config: Path | str | None) -> dict[str, Any]:
    path = Path(config or FILE_NAME)
    if config is None and not path.exists():
        return {}
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise SettingsError(f"cannot read the settings in {path}: {error}") from None


def explain(error: ValidationError, what: str, model: type[BaseModel]) -> str:
    """One line on the first fault in `error`. It never quotes the value, which may be a secret."""
    fault = error.errors()[0]
    *parents, name = (str(part) for part in fault["loc"] or ["as a whole"])
    if fault["type"] == "extra_forbidden":
        if parents:
            return unknown(f"key in [{'.'.join(parents)}]:", name, PipelineSpec.model_fields)
        return unknown(what, name, model.model_fields)
    reason = fault["msg"].removeprefix("Value error, ")
    return f"invalid {what} {'.'.join([*parents, name])}: {reason[0].lower()}{reason[1:]}"
