"""Items' and users' records, and the events that change them, as writers and the log parse them."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple
from uuid import UUID

from streamrec.errors import EventError
from streamrec.fields import is_missing, parse_id

MAX_RECORD_LENGTH = 100_000
MAX_LEVELS = 32
CATEGORY_SEPARATOR = "|"
LEVEL_SEPARATOR = ">"

Subject = Literal["item", "user"]
Action = Literal["upsert", "update", "delete", "hide", "unhide"]
Attribute = str | int | float | bool

CATALOG_TYPES: dict[str, tuple[Action, Subject]] = {
    "item": ("upsert", "item"),
    "user": ("upsert", "user"),
    "update-item": ("update", "item"),
    "delete-item": ("delete", "item"),
    "delete-user": ("delete", "user"),
    "hide": ("hide", "item"),
    "unhide": ("unhide", "item"),
}
"""The values of an event's `type` that concern the catalog."""
REMOVED = ""
"""In an update's record, the value of an attribute that is to go. No stored one is blank."""
_NAMED_FIELDS = ("title", "categories", "text")
_NOT_ATTRIBUTES = {"type", "timestamp", "attributes", *_NAMED_FIELDS}


@dataclass(frozen=True, slots=True)
class Record:
    """An item's or a user's entry. A category may be a path, as in `Music > Jazz`."""

    title: str = ""
    categories: tuple[str, ...] = ()
    text: str = ""
    attributes: Mapping[str, Attribute] = field(default_factory=dict)

    @classmethod
    def parse(cls, given: Mapping[str, object], as_update: bool = False) -> Record:
        """Fields besides title, categories and text are attributes, as are those so nested.

        A blank field is left out. In an update it becomes an attribute that is `REMOVED`, even if
        it is the title, the categories or the text.
        """
        loose = {name: value for name, value in given.items() if name not in _NOT_ATTRIBUTES}
        attributes = {
            _text(name, "an attribute's name"): _attribute(name, value)
            for name, value in (loose | _nested(given.get("attributes"))).items()
            if as_update or not _is_blank(value)
        }
        record = cls(
            _text(given.get("title"), "title"),
            parse_categories(given.get("categories")),
            _text(given.get("text"), "text"),
            attributes,
        )
        for name in _NAMED_FIELDS if as_update else ():
            if name in given and not getattr(record, name):
                attributes[name] = REMOVED
        if record.is_too_long():
            raise EventError(f"a catalog record holds at most {MAX_RECORD_LENGTH} characters")
        return record

    def is_too_long(self) -> bool:
        parts = self.title, self.text, *self.categories, *self.attributes
        return len("".join([*parts, *map(str, self.attributes.values())])) > MAX_RECORD_LENGTH

    def updated(self, changes: Record) -> Record:
        """With the fields that an update's record sets, and without those that it removes."""
        removed = {name for name, value in changes.attributes.items() if value == REMOVED}
        attributes = {**self.attributes, **changes.attributes}
        for name in removed:
            del attributes[name]
        return Record(
            changes.title or ("" if "title" in removed else self.title),
            changes.categories or (() if "categories" in removed else self.categories),
            changes.text or ("" if "text" in removed else self.text),
            attributes,
        )


class CatalogEvent(NamedTuple):
    """One change to the catalog. These go by log order.

    An upsert replaces the whole record. An update's record holds only what changes.
    """

    action: Action
    subject: Subject
    id: str
    record: Record | None = None

    @classmethod
    def parse(cls, given: Mapping[str, object]) -> CatalogEvent:
        """Read a producer's fields, whose `type` is one of `CATALOG_TYPES`."""
        action, subject = CATALOG_TYPES[str(given["type"])]
        id = parse_id(given.get(subject), subject)
        rest = {name: value for name, value in given.items() if name != subject}
        if action in ("upsert", "update"):
            return cls(action, subject, id, Record.parse(rest, as_update=action == "update"))
        if action != "delete":
            _refuse_conditions(action, rest)
        return cls(action, subject, id)

    def applied_to(self, old: Record | None) -> Record | None:
        """The record after an upsert, an update or a delete."""
        if self.action != "update":
            return self.record
        new = (old or Record()).updated(self.record or Record())
        if new.is_too_long():
            raise RecordLengthError([self])
        return new if old or new != Record() else None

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


class RecordLengthError(EventError):
    """Updates that were each within the limit, but not together with the stored record."""

    def __init__(self, updates: Sequence[CatalogEvent]) -> None:
        super().__init__(updates)
        self.updates = updates

    def __str__(self) -> str:
        return (
            f"this update would make the record of {self.updates[0].id[:40]!r} longer than "
            f"{MAX_RECORD_LENGTH:,} characters; remove or shorten some of its fields"
        )


def _refuse_conditions(action: str, given: Mapping[str, object]) -> None:
    """`hide` with a `country` would seem to hide the item only there."""
    for name, value in given.items():
        if name not in ("type", "timestamp") and not _is_blank(value):
            raise EventError(
                f"`{action}` holds for everyone, so it takes no field {str(name)[:40]!r}; to keep "
                "an item out of some lists, give it an attribute and give those queries a `filter`"
            )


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
    return not value if isinstance(value, str) else is_missing(value)


def _text(value: object, role: str) -> str:
    if _is_blank(value):
        return ""
    if not isinstance(value, str | Real | UUID):
        raise EventError(f"{role} must be text, not a {type(value).__name__}")
    try:
        return str(value).encode().decode()
    except UnicodeEncodeError:
        raise EventError(f"{role} is not valid Unicode") from None


def _attribute(name: object, value: Any) -> Attribute:
    if _is_blank(value):
        return REMOVED
    if isinstance(value, date):
        return value.isoformat()
    if hasattr(value, "dtype"):  # one of numpy's scalars or arrays
        value = str(value) if value.dtype.kind == "M" else value.tolist()
    if isinstance(value, Decimal):
        value = float(value)
    if isinstance(value, bool):
        return value
    if isinstance(value, Integral):
        # One beyond a float's range compares with nothing, and not every JSON parser reads it back.
        return int(value) if abs(int(value)) <= sys.float_info.max else str(value)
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
