"""Answers as HTML tables, which Jupyter and its like show in place of a `repr`."""

from dataclasses import fields, is_dataclass
from datetime import UTC, datetime
from html import escape
from typing import Any, TypeVar

T = TypeVar("T")

_MAX_ROWS = 100


class ResultList(list[T]):
    """A list of results that shows as a table."""

    def _repr_html_(self) -> str:
        return _table(self)


def as_html(answer: Any) -> str:
    """The answer's rows under a caption of its other fields, or else the answer as one row."""
    values = _values(answer)
    listed = next((name for name in ("items", "neighbors", "rows") if name in values), None)
    if listed is None:
        return _table([{name: value for name, value in values.items() if _is_said(name, value)}])
    rows = values.pop(listed)
    said = [f"{name}: {_text(name, v)}" for name, v in values.items() if _is_said(name, v)]
    return _table(rows, ", ".join(said))


def _is_said(name: str, value: object) -> bool:
    return value is not None and not (name in ("stale", "lag", "more") and not value)


def _table(rows: list[Any], caption: str = "") -> str:
    shown = [_values(row) for row in rows[:_MAX_ROWS]]
    names = dict.fromkeys(name for row in shown for name in row if row[name] is not None)
    if len(shown) < len(rows) or not rows:
        caption += f" ({len(shown)} of {len(rows):,} rows)"
    head = "".join(f"<th>{escape(name)}</th>" for name in names)
    body = "".join(
        "<tr>" + "".join(f"<td>{escape(_text(n, row.get(n)))}</td>" for n in names) + "</tr>"
        for row in shown
    )
    # Without these classes, MathJax would typeset a title that holds two dollar signs.
    return (
        f'<table class="tex2jax_ignore mathjax_ignore"><caption>{escape(caption.strip())}</caption>'
        f"<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
    )


def _values(row: Any) -> dict[str, Any]:
    return {f.name: getattr(row, f.name) for f in fields(row)} if is_dataclass(row) else dict(row)


def _text(name: str, value: Any) -> str:
    if name == "because" and value:
        return "; ".join(reason.text for reason in value)
    if name == "timestamp" and isinstance(value, float):
        return f"{datetime.fromtimestamp(value, UTC):%Y-%m-%d %H:%M:%S} UTC" if value else ""
    return "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
