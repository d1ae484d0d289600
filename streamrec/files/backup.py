"""The lines of a JSON file that are no ratings or behaviour: the catalog, and the settings."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from streamrec import fields
from streamrec.catalog import CATALOG_TYPES, CatalogEvent
from streamrec.errors import EventError, FileError
from streamrec.files.table import Report

# Version 2 brought `expire_after` and `weights`, and is written only with one of them.
VERSION = 2
_VERSION_KEY = "streamrec"

# SQL that picks these lines. The patterns come first, as they are far cheaper than parsing. A line
# with both a user and an item is never the catalog's: one user's `hide` must not hide it for all.
IS_EXTRA = rf"""CASE
    WHEN regexp_matches(json, '"type"\s*:\s*"({"|".join(CATALOG_TYPES)})"')
        THEN coalesce((json ->> 'type') IN {tuple(CATALOG_TYPES)}
            AND json_exists(json, 'user') <> json_exists(json, 'item')
            AND NOT (json_exists(json, 'user') AND json_exists(json, 'rating')), false)
    ELSE regexp_matches(json, '^\{{\s*"{_VERSION_KEY}"\s*:') END"""


@dataclass(frozen=True)
class Recorded:
    """The settings that a log records. `event_types` are those that differ from the built-in."""

    scale: tuple[float, float] | None = None
    event_types: Mapping[str, float] = field(default_factory=dict)
    expire_after: float | None = None
    weights: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    @classmethod
    def of(cls, scale: Any, behaviors: Mapping[str, float], *more: Any, **named: Any) -> Recorded:
        own = {k: v for k, v in behaviors.items() if fields.BEHAVIORS.get(k) != v}
        return cls(scale, own, *more, **named)


def extra_lines(settings: Recorded, catalog: Iterable[CatalogEvent]) -> Iterator[str]:
    if named := {name: value for name, value in vars(settings).items() if value}:
        yield _line({_VERSION_KEY: 2 if settings.expire_after or settings.weights else 1} | named)
    for event in sorted(catalog, key=lambda event: (event.subject, event.id)):
        yield _line(event.fields())


def parse_extras(
    lines: Iterable[tuple[int, str]], report: Report
) -> tuple[Recorded, dict[int, CatalogEvent]]:
    """The settings, and the catalog's events by their lines."""
    settings, catalog = Recorded(), {}
    for line, text in lines:
        try:
            given = load_object(text)
            if str(given.get("type")) in CATALOG_TYPES:
                catalog[line] = CatalogEvent.parse(given)
            else:
                settings = _parse_settings(given)
        except EventError as error:
            report.add_bad(line, str(error))
    return settings, catalog


def load_object(text: str) -> dict[str, Any]:
    try:
        if isinstance(given := json.loads(text), dict):
            return given
    except (ValueError, RecursionError):
        pass
    raise EventError("this is not one whole JSON object")


def _parse_settings(given: dict[str, Any]) -> Recorded:
    from pydantic import ValidationError

    from streamrec.log.records import StoredRules
    from streamrec.settings import explain

    if given.get(_VERSION_KEY) not in range(1, VERSION + 1):
        raise FileError("this export is in a later format; upgrade streamrec to read it")
    try:
        checked = StoredRules.model_validate({"scale": None} | given)
    except ValidationError as error:
        raise FileError(explain(error, "setting", StoredRules)) from None
    return Recorded.of(checked.scale, checked.event_types, checked.expire_after, checked.weights)


def _line(given: Mapping[str, object]) -> str:
    return json.dumps(given, ensure_ascii=False, separators=(",", ":")) + "\n"
