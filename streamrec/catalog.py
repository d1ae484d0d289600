"""Items' and users' records, and the events that change them, as writers and the log parse them."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Literal, NamedTuple

from streamrec.errors import EventError
from streamrec.fields import parse_id

MAX_RECORD_LENGTH = 100_000
MAX_LEVELS = 32
CATEGORY_SEPARATOR = "|"
LEVEL_SEPARATOR = ">"

Subject = Literal["item", "user"]
Action = Literal["upsert", "delete", "hide", "unhide"]
Attribute = str | int | float | bool

CATALOG_TYPES: dict[str, tuple[Action, Subject]] = {
    "item": ("upsert", "item"),
    "user": ("upsert", "user"),
    "delete-item": ("delete", "item"),
    "delete-user": ("delete", "user"),
    "hide": ("hide", "item"),
    "unhide": ("unhide", "item"),
}
"""The values of an event's `type` that concern the catalog."""
_NOT_ATTRIBUTES = {"type", "timestamp", "title", "categories", "text", "attributes"}


@dataclass(frozen=True, slots=True)
class Record:
    """An item's or a user's entry. A category may be a path, as in `Music > Jazz`."""

    title: str = ""
    categories: tuple[str, ...] = ()
    text: str = ""
    attributes: Mapping[str, Attribute] = field(default_factory=dict)

    @classmethod
    def parse(cls, given: Mapping[str, object]) -> Record:
        """Fields besides title, categories and text are attributes, as are those so nested."""
        loose = {name: value for name, value in given.items() if name not in _NOT_ATTRIBUTES}
        attributes = {
            _text(name, "an attribute's name"): _attribute(name, value)
            for name, value in (loose | _nested(given.get("attributes"))).items()
            if not _is_blank(value)
        }
        record = cls(
            _text(given.get("title"), "title"),
            parse_categories(given.get("categories")),
            _text(given.get("text"), "text"),
            attributes,
        )
        parts = (record.title, record.text, *record.categories, *attributes, *attributes.values())
        if sum(len(str(part)) for part in parts) > MAX_RECORD_LENGTH:
            raise EventError(f"a catalog record holds at most {MAX_RECORD_LENGTH} characters")
        return record


class CatalogEvent(NamedTuple):
    """One change to the catalog. These go by log order; an upsert replaces the whole record."""

    action: Action
    subject: Subject
    id: str
    record: Record | None = None

    @classmethod
    def parse(cls, given: Mapping[str, object]) -> CatalogEvent:
        """Read a producer's fields, whose `type` is one of `CATALOG_TYPES`."""
        action, subject = CATALOG_TYPES[str(given["type"])]
        rest = {name: value for name, value in given.items() if name != subject}
        record = Record.parse(rest) if action == "upsert" else None
        return cls(action, subject, parse_id(given.get(subject), subject), record)

    def fields(self) -> dict[str, object]:
        """What `parse` reads back to this event, ready for JSON."""
        kind = next(name for name, meaning in CATALOG_TYPES.items() if meaning == self[:2])
        record = self.record or Record()
        known = {
            "title": record.title,
            "categories": list(record.categories),
            "text": record.text,
            "attributes": dict(record.attributes),
        }
        return {"type": kind, self.subject: self.id} | {k: v for k, v in known.items() if v}


def parse_categories(given: object) -> tuple[str, ...]:
    """Read a list, or text with `|` between categories. Paths get one spelling."""
    if _is_blank(given):
        return ()
    if isinstance(given, str | Real) or not isinstance(given, Iterable):
        given = [given]
    names = (name for each in given for name in _text(each, "category").split(CATEGORY_SEPARATOR))
    paths = [[level.strip() for level in name.split(LEVEL_SEPARATOR)] for name in names]
    if any(len(path) > MAX_LEVELS for path in paths):
        raise EventError(f"a category has at most {MAX_LEVELS} levels")
    spelled = (f" {LEVEL_SEPARATOR} ".join(filter(None, path)) for path in paths)
    return tuple(dict.fromkeys(filter(None, spelled)))


def with_ancestors(category: str) -> list[str]:
    """`A > B > C` gives `A`, `A > B` and itself."""
    levels = category.split(f" {LEVEL_SEPARATOR} ")
    return [f" {LEVEL_SEPARATOR} ".join(levels[: depth + 1]) for depth in range(len(levels))]


def _is_blank(value: object) -> bool:
    """Whether a value is left out, as JSON, a CSV file or a data frame leaves one out."""
    if isinstance(value, float):
        return math.isnan(value)
    return value is None or (isinstance(value, str) and not value)


def _text(value: object, role: str) -> str:
    if _is_blank(value):
        return ""
    if not isinstance(value, str | Real):
        raise EventError(f"{role} must be text, not a {type(value).__name__}")
    try:
        return str(value).encode().decode()
    except UnicodeEncodeError:
        raise EventError(f"{role} is not valid Unicode") from None


def _attribute(name: object, value: object) -> Attribute:
    if getattr(value, "shape", None) == ():  # one of numpy's scalars
        value = value.item()  # type: ignore[attr-defined]
    if isinstance(value, bool):
        return value
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real) and math.isfinite(value):
        return float(value)
    role = f"attribute {str(name)[:40]!r}"
    if isinstance(value, list | tuple):
        return CATEGORY_SEPARATOR.join(_text(each, role) for each in value)
    return _text(value, role)


def _nested(attributes: object) -> dict[str, object]:
    if isinstance(attributes, str) and attributes:
        try:
            attributes = json.loads(attributes)
        except (ValueError, RecursionError):
            raise EventError("`attributes` must be a JSON object") from None
    if _is_blank(attributes):
        return {}
    if not isinstance(attributes, Mapping):
        raise EventError("`attributes` must be a JSON object")
    return dict(attributes)
