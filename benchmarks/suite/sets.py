"""The sets of ratings, as data frames in time order, cached on disk."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from streamrec.catalog import CatalogEvent
from streamrec.synthetic import TASTES, generate

COLUMNS = ["user", "item", "rating", "timestamp"]
MOVIELENS = ("ml-100k", "ml-1m")
SHOPS = ("complete-journey", "online-retail")
GENERATED: dict[str, dict[str, Any]] = {
    "20m": {"ratings": 20_000_000, "users": 140_000, "items": 27_000},
    "long-tail": {"ratings": 5_000_000, "users": 200_000, "items": 500_000, "uuids": True},
    # Other shapes and seeds than those that the engine is tuned on.
    "small": {"ratings": 30_000, "users": 600, "items": 900, "seed": 7},
    "large": {"ratings": 1_500_000, "users": 20_000, "items": 6_000, "seed": 8},
    "huge": {"ratings": 15_000_000, "users": 200_000, "items": 60_000, "seed": 9},
}
_SEPARATORS = {"ratings.csv": ",", "u.data": "\t", "ratings.dat": "::"}


def load(name: str, data: Path | None, cache: Path) -> pd.DataFrame:
    """Ids are integers, as pandas reads MovieLens's, or else UUIDs as text."""
    if name in MOVIELENS:
        return _read(data, name).sort_values("timestamp", kind="stable", ignore_index=True)
    if name in SHOPS:
        return _as_ratings(_purchases(data, name))
    stored = np.load(prepare(name, cache))
    frame = pd.DataFrame({column: stored[column] for column in COLUMNS})
    for side in "user", "item":
        ids = stored[f"{side}_ids"]
        frame[side] = (ids.astype(object) if ids.dtype.kind == "U" else ids)[frame[side]]
    return frame.astype({"rating": float, "timestamp": int})


def prepare(name: str, cache: Path) -> Path:
    """Generate a set, unless it is cached."""
    recipe = GENERATED[name]
    path = cache / f"{'-'.join(map(str, [name, *recipe.values()]))}.npz"
    if not path.exists():
        batch, rng = generate(**recipe), np.random.default_rng(0)
        columns: dict[str, Any] = {
            "rating": batch.ratings.astype(np.int8),
            "timestamp": batch.times.astype(np.int32),
        }
        for side, ids in ("user", batch.users), ("item", batch.items):
            # Shuffled, since numbers in order of popularity would be kind to the CPU's caches.
            numbers = 1 + rng.permutation(len(ids.names))
            columns[side] = ids.codes
            columns[f"{side}_ids"] = np.array(ids.names) if recipe.get("uuids") else numbers
        np.savez(partial := path.with_suffix(".partial.npz"), **columns)
        partial.replace(path)
    return path


def _read(data: Path | None, name: str) -> pd.DataFrame:
    for file, separator in _SEPARATORS.items():
        if data and (path := data / name / file).exists():
            # pandas is quick only with a separator of one character.
            used = range(0, 4 * len(separator), len(separator))
            header = 0 if file == "ratings.csv" else None
            frame = pd.read_csv(path, sep=separator[0], header=header, usecols=used)
            return frame.set_axis(COLUMNS, axis=1).astype({"rating": float})
    raise FileNotFoundError(f"--data must name a folder with {name}/{' or '.join(_SEPARATORS)}")


def _purchases(data: Path | None, name: str) -> pd.DataFrame:
    """The user, item and time of each order line that has a customer and is no return."""
    if not data:
        raise FileNotFoundError(f"--data must name a folder with {name}/")
    if name == "complete-journey":
        columns = ["household_id", "product_id", "transaction_timestamp"]
        lines = pd.read_parquet(data / name / "transactions.parquet", columns=columns)
    else:
        lines = pd.read_csv(data / name / "orders.csv.xz", parse_dates=["InvoiceDate"])
        lines = lines[lines["Quantity"] > 0].dropna(subset="CustomerID")
        lines = lines[["CustomerID", "StockCode", "InvoiceDate"]].astype({"CustomerID": int})
    return lines.set_axis(["user", "item", "time"], axis=1)


def _as_ratings(purchases: pd.DataFrame) -> pd.DataFrame:
    """The peers take one number for each user and item: here the purchases, counted up to 5."""
    pairs = purchases.groupby(["user", "item"], as_index=False)["time"].agg(["size", "max"])
    pairs["rating"] = pairs["size"].clip(upper=5).astype(float)
    pairs["timestamp"] = pairs["max"].astype("datetime64[s]").astype(int)
    return pairs[COLUMNS].sort_values("timestamp", kind="stable", ignore_index=True)


def catalog(name: str, data: Path | None, frame: pd.DataFrame) -> list[CatalogEvent]:
    """MovieLens's items.csv and users.csv where they exist; arbitrary records for other sets."""
    tables = {}
    for side in "item", "user":
        if name in GENERATED:
            table = tables[side] = pd.DataFrame({side: frame[side].unique()})
            taste = np.resize(TASTES, len(table))
            if side == "item":
                table["categories"], table["year"] = taste, 1950 + table.index % 70
                table["title"] = table["categories"] + " part " + (table.index % 97).astype(str)
            else:
                table["occupation"], table["age"] = taste, 18 + table.index % 50
        elif data and (path := data / name / f"{side}s.csv").exists():
            tables[side] = pd.read_csv(path).rename(columns={"genres": "categories"})
    return [
        CatalogEvent.parse({**record, "type": side})
        for side, table in tables.items()
        for record in table.to_dict("records")
    ]
