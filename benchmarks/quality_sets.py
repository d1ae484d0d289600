"""The logs that the ranking benchmarks replay, and the stretch of each that is tested."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from streamrec.evaluation import Dataset, Replay, splits
from streamrec.evaluation.protocols import Fold
from streamrec.events import Batch
from streamrec.fields import BEHAVIORS

RATINGS = ("ml-100k", "ml-1m", "ml-latest-small", "movietweetings")


def online_retail(folder: Path) -> Batch:
    """The lines that have a customer and sell a product, each dated as its invoice's first."""
    text = {"StockCode": str, "InvoiceNo": str}
    lines = pd.read_csv(folder / "orders.csv.xz", dtype=text, parse_dates=["InvoiceDate"])
    lines["InvoiceDate"] = lines.groupby("InvoiceNo")["InvoiceDate"].transform("min")
    is_sale = (lines["Quantity"] > 0) & lines["StockCode"].str.match(r"\d{5}")
    lines = lines[is_sale].dropna(subset="CustomerID").astype({"CustomerID": int})
    return _behavior("purchase", lines[["CustomerID", "StockCode", "InvoiceDate"]])


def complete_journey(folder: Path) -> Batch:
    columns = ["household_id", "product_id", "transaction_timestamp"]
    return _behavior("purchase", pd.read_parquet(folder / "transactions.parquet", columns=columns))


def yoochoose(folder: Path) -> Batch:
    clicks = pd.read_csv(folder / "yoochoose-clicks-100k_train_full.txt", sep="\t")
    return _behavior("click", clicks[["SessionId", "ItemId", "Time"]])


def _behavior(kind: str, frame: pd.DataFrame) -> Batch:
    users, items, times = (frame[name].to_numpy() for name in frame)
    return Batch.parse(users, items, None, times, now=0.0).as_behavior(kind, None, BEHAVIORS)


SHOPS: dict[str, Callable[[Path], Batch]] = {
    "online-retail": online_retail,
    "complete-journey": complete_journey,
    "yoochoose": yoochoose,
}


def as_behavior(kind: str, data: Dataset) -> Dataset:
    """Ratings as a log in which nobody comes back to an item."""
    columns = {"user": data.users, "item": data.items, "time": data.times}
    return Dataset.of([_behavior(kind, pd.DataFrame(columns))])


def undated(data: Dataset) -> Dataset:
    """Purchases that have order ids and no times."""
    batch = Batch.parse(data.users, data.items, None, np.ones(len(data)), now=0.0)
    return Dataset.of([batch.as_behavior("purchase", None, BEHAVIORS, orders=data.steps)])


def smaller(times: int, data: Dataset) -> Dataset:
    """A shop with so many times fewer customers."""
    return Dataset.of([data.events.take(np.flatnonzero(data.users % times == 0))])


RECAST: dict[str, Callable[[Dataset], Dataset]] = {
    "as clicks": partial(as_behavior, "click"),
    "as purchases": partial(as_behavior, "purchase"),
    "undated": undated,
    "at a fifth": partial(smaller, 5),
    "at a twentieth": partial(smaller, 20),
}


def whole(root: Path, name: str) -> Dataset:
    if name in SHOPS:
        return Dataset.of([SHOPS[name](root / name)])
    return Dataset.read(next((root / name).glob("ratings.*")))


def load(root: Path, name: str, questions: int | None = None) -> tuple[Dataset, Fold]:
    """A log and its replay: a shop's last 20%, or the stretch of ratings from 60% to 80%."""
    data, protocol = whole(root, name), Replay(queries=questions or 1500)
    if name not in SHOPS:
        data = data.take(splits.by_time(data.times).train)
        protocol = Replay(test_share=0.25, queries=questions or 2000)
    (fold,) = protocol.divide(data)
    return data, fold


def moments(fold: Fold) -> np.ndarray:
    """For each question, how many rows of the fold's stream are known by then."""
    return fold.steps[
        fold.steps[:, 3].searchsorted(np.arange(len(fold.questions.users)), "right"), 1
    ]
