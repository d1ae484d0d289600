"""Catalog events as the JSON rows that `frames` stores, and back."""

from collections.abc import Iterable
from functools import cache
from typing import Annotated

from pydantic import (
    Field,
    StrictBool,
    StrictInt,
    StrictStr,
)

from streamrec.catalog import (
    CATALOG_TYPES,
    MAX_RECORD_LENGTH,
    CatalogEvent,
    Record,
    parse_categories,
)
from streamrec.errors import EventError
from streamrec.fields import MAX_ID_LENGTH

_Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]

# The type, id, title, categories, text and attributes.
Row = tuple[
    str,
    Annotated[str, Field(min_length=1, max_length=MAX_ID_LENGTH)],
    str,
    tuple[str, ...],
    str,
    dict[str, StrictStr | StrictBool | StrictInt | _Number],
]

_TYPES = {meaning: name for name, meaning in CATALOG_TYPES.items()}
_BLANK = Record()
_WITH_RECORD = "upsert", "update"


def as_row(event: CatalogEvent) -> Row:
    record = _within_limit(event.record or _BLANK)
    name = _TYPES[event.action, event.subject]
    return name, event.id, record.title, record.categories, record.text, dict(record.attributes)


def as_events(rows: Iterable[Row]) -> list[CatalogEvent]:
    events, spelled = [], cache(parse_categories)
    for name, id, title, categories, text, attributes in rows:
        if name not in CATALOG_TYPES:
            raise EventError("a row has an unknown type")
        action, subject = CATALOG_TYPES[name]
        record = _within_limit(Record(title, spelled(categories), text, attributes))
        events.append(CatalogEvent(action, subject, id, record if action in _WITH_RECORD else None))
    return events


def _within_limit(record: Record) -> Record:
    """Whatever a replay takes in must fit a frame of its snapshots."""
    if record.is_too_long():
        raise EventError(f"a catalog record holds at most {MAX_RECORD_LENGTH} characters")
    return record
