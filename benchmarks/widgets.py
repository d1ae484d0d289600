"""What a filter and a boost cost, beside a plain top-10 and implicit's `filter_items`.

python benchmarks/widgets.py complete-journey --data DIR
python benchmarks/widgets.py generated --items 1000000

Stock levels and prices are drawn at random, as the Complete Journey's catalog has neither.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas as pd
from implicit.nearest_neighbours import CosineRecommender
from scipy.sparse import csr_matrix

from streamrec import Recommender
from streamrec.catalog import CatalogEvent, Record

USERS, ROUNDS = 300, 15
FILTER, BOOST = "stock > 0 and price < limit", {'brand == "Private"': 1.5}


def complete_journey(data: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    folder = data / "complete-journey"
    columns = {"household_id": "user", "product_id": "item", "transaction_timestamp": "time"}
    purchases = pd.read_parquet(folder / "transactions.parquet", columns=list(columns))
    products = pd.read_parquet(folder / "products.parquet", columns=["product_id", "brand"])
    return purchases.rename(columns=columns), products.rename(columns={"product_id": "item"})


def generated(items: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A million purchases by 30,000 users over a year. Popularity falls as 1 / rank."""
    rng, size = np.random.default_rng(1), 1_000_000
    ranks = (items ** rng.random(size)).astype(int) - 1
    purchases = {
        "user": rng.integers(0, 30_000, size),
        "item": rng.permutation(items)[ranks],
        "time": 1_700_000_000 + rng.integers(0, 365 * 86_400, size),
    }
    brands = rng.choice(["Private", "National"], items, p=[0.15, 0.85])
    return pd.DataFrame(purchases), pd.DataFrame({"item": range(items), "brand": brands})


def loaded(purchases: pd.DataFrame, products: pd.DataFrame) -> Recommender:
    shop = Recommender()
    shop.track_many(purchases["user"], purchases["item"], "purchase", purchases["time"])
    columns = (products[name].tolist() for name in ("item", "brand", "stock", "price"))
    shop.apply_catalog(
        [
            CatalogEvent("upsert", "item", str(item), Record(attributes=attributes))
            for item, brand, stock, price in zip(*columns, strict=True)
            for attributes in [{"brand": brand, "stock": stock, "price": price}]
        ]
    )
    return shop


def implicit_query(
    purchases: pd.DataFrame, products: pd.DataFrame, users: list[int]
) -> Callable[[int], Any]:
    """The items to leave out and each user's row are made before the clock starts."""
    items = pd.Index(products["item"]).union(purchases["item"].unique())
    cells = purchases["user"].to_numpy(), items.get_indexer(purchases["item"])
    shape = cells[0].max() + 1, len(items)
    matrix = csr_matrix((np.ones(len(purchases)), cells), shape).sign()
    model = CosineRecommender(K=100)
    model.fit(matrix, show_progress=False)
    passing = products.query("stock > 0 and price < 50")["item"]
    failing, rows = np.flatnonzero(~items.isin(passing)), [matrix[user] for user in users]
    return lambda k: model.recommend(users[k], rows[k], N=10, filter_items=failing)


def microseconds(ask: Callable[[int], Any], calls: int) -> float:
    began = time.perf_counter()
    for k in range(calls):
        ask(k)
    return (time.perf_counter() - began) / calls * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("set", choices=["complete-journey", "generated"])
    parser.add_argument("--data", type=Path, help="the folder that holds complete-journey/")
    parser.add_argument("--items", type=int, default=1_000_000, help="how many to generate")
    parser.add_argument("--no-peer", action="store_true", help="leave out implicit")
    given, rng = parser.parse_args(), np.random.default_rng(2)
    is_real = given.set == "complete-journey"
    purchases, products = complete_journey(given.data) if is_real else generated(given.items)
    products["stock"] = rng.integers(0, 5, len(products))
    products["price"] = rng.uniform(1, 100, len(products)).round(2)
    shop = loaded(purchases, products)
    users = rng.choice(purchases["user"].unique(), USERS, replace=False).tolist()
    names, draws = list(map(str, users)), (ROUNDS + 1) * USERS
    limits = iter(rng.uniform(20, 80, draws).tolist())
    sold = map(str, rng.choice(purchases["item"].to_numpy(), draws).tolist())
    updates = iter(list(zip(sold, rng.integers(0, 5, draws).tolist(), strict=True)))

    def filtered(k: int, limit: float = 50) -> Any:
        return shop.recommend(names[k], filter=FILTER, vars={"limit": limit}, boost=BOOST)

    def after_an_update(k: int) -> Any:
        item, stock = next(updates)
        shop.update_item(item, stock=stock)
        return filtered(k)

    sides: dict[str, Callable[[int], Any]] = {
        "plain": lambda k: shop.recommend(names[k]),
        "filtered and boosted": filtered,
        "the same, with new vars each time": lambda k: filtered(k, next(limits)),
        "the same, and a stock update": after_an_update,
        "the same, with 1 item in 100 passing": lambda k: filtered(k, 2.25),
    }
    times: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(ROUNDS + 1):
        for name, ask in sides.items():
            times[name].append(microseconds(ask, USERS))
    if not given.no_peer:
        peer = implicit_query(purchases, products, users)
        times["implicit, filter_items"] = [microseconds(peer, 20) for _ in range(4)]
    print(f"{given.set}: {len(products):,} products")
    for name, (_, *warm) in times.items():
        print(f"{name:40}{median(warm):12.1f} µs{median(warm) / median(times['plain'][1:]):10.1f}x")


if __name__ == "__main__":
    main()
