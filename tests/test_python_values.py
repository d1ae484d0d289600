"""Ids and times as Python programs and data frames hold them."""

import time
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pytest

from streamrec import fields
from streamrec.errors import EventError
from streamrec.ids import Ids

NOON = datetime(2023, 7, 9, 12, tzinfo=UTC).timestamp()
MIDNIGHT = NOON - 12 * 3600


def test_uuids_and_whole_decimals_are_ids():
    assert fields.parse_id(UUID(int=255)) == "00000000-0000-0000-0000-0000000000ff"
    assert fields.parse_id(Decimal("12345678901234567890123.00")) == "12345678901234567890123"
    for value in "1.5", "Infinity", "1e999999999":
        with pytest.raises(EventError, match="neither text nor a whole number"):
            fields.parse_id(Decimal(value))


@pytest.mark.parametrize("gap", [None, float("nan"), np.float32("nan"), pd.NA, pd.NaT])
def test_a_gap_names_its_row(gap):
    with pytest.raises(EventError, match=r"^row 2: user is missing$"):
        Ids.parse(["a", "a", gap, gap], "user")


def column_of(kind, values):
    library, _, dtype = kind.partition(" ")
    if "arrow" in kind:
        arrow = pytest.importorskip("pyarrow")
    if library == "pandas":
        return pd.Series(values, dtype=dtype)
    if library == "polars":
        polars = pytest.importorskip("polars")
        return polars.Series(values, dtype=getattr(polars, dtype))
    return arrow.chunked_array([values[:2], values[2:]], arrow.string())


@pytest.mark.parametrize(
    "kind",
    [
        *(f"pandas {dtype}" for dtype in ("object", "string[python]", "string[pyarrow]")),
        *("pandas category", "polars String", "polars Categorical", "arrow"),
    ],
)
def test_every_kind_of_text_column(kind):
    names = ["007", "7", "é", "007", "x", "7"]
    assert Ids.parse(column_of(kind, names), "item").tolist() == names
    assert Ids.parse(column_of(kind, names)[3:], "item").tolist() == names[3:]
    for bad, fault in (None, "missing"), ("", "empty"):
        with pytest.raises(EventError, match=f"row 6: item is {fault}"):
            Ids.parse(column_of(kind, [*names, bad]), "item")


@pytest.mark.parametrize("last", ["x", 7, None])
def test_a_long_column_of_separate_strings(last):
    names = [f"u{k % 50}" for k in range(25_000)]
    column = np.array([*names, last], object)
    if last is None:
        with pytest.raises(EventError, match="row 25000: user is missing"):
            Ids.parse(column, "user")
    else:
        assert Ids.parse(column, "user").tolist() == [*names, str(last)]


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        *((int(NOON) * 1000**k, NOON) for k in range(4)),
        ("20230709", MIDNIGHT),
        (20230709, MIDNIGHT),
        ("202307091200", NOON),
        (np.int64(20230709120000), NOON),
        (20230709.0, 20230709),
        ("20231399", 20231399),
        ("2023-07-09 14:00:00 +0200 CEST", NOON),
        ("2023-07-09 12:00:00.25 +0000 UTC m=+0.01", NOON + 0.25),
    ],
)
def test_spellings_of_a_time(value, seconds):
    assert fields.parse_time(value) == seconds


def test_only_pythons_own_naive_datetime_is_local(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "XXX+7")
        time.tzset()
        text = "2023-07-09T12:00"
        values = datetime(2023, 7, 9, 5), text, pd.Timestamp(text), np.datetime64(text)
        found = [fields.parse_time(value) for value in (*values, date(2023, 7, 9))]
    time.tzset()
    assert found == [NOON, NOON, NOON, NOON, MIDNIGHT]
