"""Settings: a flag or argument first, then the environment, `streamrec.toml` and the default."""

import json
import os
import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    FiniteFloat,
    SecretStr,
    ValidationError,
    create_model,
    field_validator,
)

from streamrec.catalog import CATALOG_TYPES
from streamrec.errors import SettingsError, unknown
from streamrec.fields import STATEMENT_TYPES
from streamrec.query import PREDICT
from streamrec.query.options import LIST_OPTIONS, PIPELINE_KEYS, N, Option

ENV_PREFIX = "STREAMREC_"
FILE_NAME = "streamrec.toml"
MAX_PARTITIONS = 256

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}

By = Literal["item", "user"]
# With a limit on its length inside, this pattern would take 40 ms to compile.
_Name = Annotated[str, Field(pattern=r"^[\w.:-]+$")]


def _split(value: object) -> object:
    """Read `a,b` or `[a, b]`, as a list is typed in a flag or an environment variable."""
    if not isinstance(value, str):
        return value
    return [part.strip(" \"'") for part in value.strip("[]() ").split(",") if part.strip()]


def _bounds(value: object) -> object:
    bounds = _split(value)
    if isinstance(value, int | float) or (isinstance(bounds, list | tuple) and len(bounds) != 2):
        raise ValueError("give the lowest and the highest rating, as in 1,5")
    return bounds


def _from_json(value: object) -> object:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError as error:
        raise ValueError(f"it is not valid JSON: {error}") from None


def _seconds(value: object) -> object:
    """Read a duration such as `90`, `5m` or `7d`."""
    if isinstance(value, str) and (unit := value.strip()[-1:]) in _UNITS:
        try:
            return float(value.strip()[:-1]) * _UNITS[unit]
        except ValueError:
            raise ValueError("give seconds, or a number and s, m, h or d, as in 7d") from None
    return value


Seconds = Annotated[FiniteFloat, Field(ge=0), BeforeValidator(_seconds)]
Duration = Annotated[FiniteFloat, Field(gt=0), BeforeValidator(_seconds)]


def _none_if_never(value: object) -> object:
    return None if value == "never" else value


def _worker_url(url: str) -> str:
    parts = urlsplit(url := url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("give a worker's address, as in http://localhost:8377")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError("give only the address and any path; the key goes in api_key")
    return url.rstrip("/")


def _paired(value: object) -> object:
    """Read `a=1,b=2`, or a JSON object, as a mapping is typed."""
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith("{"):
        return _from_json(value)
    pairs = (part.partition("=") for part in value.split(",") if part.strip())
    return {name.strip(): number for name, _, number in pairs}


Choices = dict[str, Any]
"""A query's choice of components: a named `pipeline`, and parts to swap in it."""

if TYPE_CHECKING:

    class PipelineSpec(BaseModel):
        def __init__(self, **keys: Any) -> None: ...
        def __getattr__(self, key: str) -> Any: ...

else:

    def _key(option: Option) -> Any:
        def parse(value: object) -> object:
            return None if value is None else option.parse(value)

        return Annotated[Any, BeforeValidator(parse)], None

    PipelineSpec = create_model(
        "PipelineSpec",
        __doc__="A pipeline's components and its defaults for queries. A key left out is None.",
        __config__=ConfigDict(extra="forbid", frozen=True, defer_build=True),
        **{option.name: _key(option) for option in PIPELINE_KEYS},
    )


def query_defaults(spec: PipelineSpec) -> dict[str, Any]:
    """The defaults that a pipeline holds for the options of a list."""
    return spec.model_dump(include={o.name for o in (N, *LIST_OPTIONS)}, exclude_none=True)


class ExperimentSpec(BaseModel):
    """An A/B test. The others are compared with its first variant."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    variants: Annotated[
        dict[str, Annotated[FiniteFloat, Field(gt=0, le=1e9)]], Field(min_length=2, max_length=20)
    ]
    """Pipelines, and each one's share of the users."""


class EngineSettings(BaseModel):
    """The settings that a `Recommender` takes."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    scale: Annotated[tuple[FiniteFloat, FiniteFloat] | None, BeforeValidator(_bounds)] = None
    event_types: Annotated[
        dict[Annotated[_Name, Field(max_length=64)], Annotated[float, Field(ge=0, le=1)]],
        BeforeValidator(_paired),
    ] = {}
    """Types of behaviour to add to the built-in ones, or new strengths for those."""
    expire_after: Annotated[Duration | None, BeforeValidator(_none_if_never)] = None
    """Ratings and behaviour older than this are dropped."""
    catalog_only: bool = False
    """List only items that have a catalog record."""
    memory: ByteSize = ByteSize(10**9)
    fit_memory: ByteSize = ByteSize(2 * 10**9)
    fit_timeout: Duration = 1800.0
    refit_share: Annotated[FiniteFloat, Field(ge=0)] = 0.05
    refit_interval: Seconds = 3600.0
    pipelines: Annotated[dict[str, PipelineSpec], BeforeValidator(_from_json)] = {}
    experiments: Annotated[dict[_Name, ExperimentSpec], BeforeValidator(_from_json)] = {}
    blocked_plugins: Annotated[tuple[str, ...], BeforeValidator(_split)] = ()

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

    @field_validator("pipelines")
    @classmethod
    def _predict_lists_nothing(cls, named: dict[str, PipelineSpec]) -> dict[str, PipelineSpec]:
        for key, value in named.get("predict", ()):
            if value is not None and key not in PREDICT.options:
                raise ValueError(f"[pipelines.predict] gives no list, so leave out its `{key}`")
        return named


class Settings(EngineSettings):
    """Every setting of a worker, a `Client` or a command. Build one with `load_settings`."""

    url: Annotated[str, AfterValidator(_worker_url)] | None = None
    """The worker that a client uses in place of a store."""
    redis_url: SecretStr | None = None
    data_dir: Annotated[Path, AfterValidator(Path.expanduser)] = Path(".streamrec")
    namespace: Annotated[_Name, Field(max_length=100)] = "streamrec"
    partitions: Annotated[int, Field(ge=1, le=MAX_PARTITIONS)] | None = None
    """None follows the log, and gives a new one a single partition."""
    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8377
    api_key: Annotated[SecretStr, Field(min_length=1)] | None = None
    read_key: Annotated[SecretStr, Field(min_length=1)] | None = None
    max_staleness: Seconds = 1.0
    wait: Seconds = 30.0
    query_timeout: Duration = 5.0
    snapshot_interval: Seconds = 300.0
    retention: Seconds = 7 * 86_400.0


def load_settings(config: Path | str | None = None, **given: Any) -> Settings:
    """Combine `given` (where not None), the environment and the settings file."""
    environment = {
        name.removeprefix(ENV_PREFIX).lower(): value
        for name, value in os.environ.items()
        if name.startswith(ENV_PREFIX) and value
    }
    for name in environment.keys() - Settings.model_fields.keys():
        known = (ENV_PREFIX + known.upper() for known in Settings.model_fields)
        raise SettingsError(unknown("environment variable", ENV_PREFIX + name.upper(), known))
    named = {name: value for name, value in given.items() if value is not None}
    try:
        return Settings.model_validate(_combined(_read_file(config), environment, named))
    except ValidationError as error:
        raise SettingsError(explain(error, "setting", Settings)) from None


def _combined(
    file: dict[str, Any], environment: dict[str, Any], named: dict[str, Any]
) -> dict[str, Any]:
    """Later sources win, also where two settings name different stores."""
    combined: dict[str, Any] = {}
    for source in file, environment, named:
        if source.keys() & {"redis_url", "data_dir"}:
            combined.pop("url", None)
        combined |= source
    if "data_dir" in named and "redis_url" not in named and combined.get("redis_url"):
        where = f"{ENV_PREFIX}REDIS_URL" if "redis_url" in environment else "the settings file"
        raise SettingsError(f"data_dir is given, but {where} names a Redis; drop one of them")
    return combined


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
            table = ExperimentSpec if parents[0] == "experiments" else PipelineSpec
            return unknown(f"key in [{'.'.join(parents)}]:", name, table.model_fields)
        return unknown(what, name, model.model_fields)
    reason = fault["msg"].removeprefix("Value error, ")
    return f"invalid {what} {'.'.join([*parents, name])}: {reason[0].lower()}{reason[1:]}"
