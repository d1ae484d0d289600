"""What keeping every interaction costs, beside a release that kept none.

    python benchmarks/interactions.py complete-journey/transactions.parquet ml-1m/ratings.csv \\
        --against OTHER_VENV/bin/python [--runs 5]

Each run is a new process, and the two interpreters take turns. A row is the median of the runs.
"""

import argparse
import json
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from inspect import signature
from statistics import median

import duckdb
import numpy as np

from streamrec import Recommender

Columns = dict[str, np.ndarray]
BOT_REPEATS = 1_000_000


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def loading(load: Callable[[Recommender], object]) -> float:
    """The least milliseconds of some loads, each into a new engine."""
    return 1e3 * min(seconds(partial(load, Recommender())) for _ in range(4))


def purchased(shop: Columns, recommender: Recommender, **details: np.ndarray) -> Recommender:
    recommender.track_many(shop["user"], shop["item"], "purchase", shop["time"], **details)
    recommender.summary()
    return recommender


def rated(stars: Columns, rows: slice, recommender: Recommender) -> Recommender:
    recommender.rate_many(*(stars[name][rows] for name in ("user", "item", "rating", "time")))
    recommender.summary()
    return recommender


def write_then_ask(recommender: Recommender, write: Callable[[int], object]) -> float:
    """The median milliseconds of one write, which returns its user, and that user's top ten."""
    return 1e3 * median(seconds(lambda k=k: recommender.recommend(write(k))) for k in range(150))


def on_stars(stars: Columns) -> dict[str, float]:
    rows = {"ML-1M: load (ms)": loading(partial(rated, stars, slice(None)))}
    recommender = rated(stars, slice(900_000), Recommender())
    recommender.recommend_many(np.unique(stars["user"])[::10])
    batches = (slice(start, start + 100) for start in range(900_000, 930_000, 100))
    rows["ML-1M: 100 ratings (ms)"] = 1e3 * median(
        seconds(partial(rated, stars, own, recommender)) for own in batches
    )

    def rate(k: int) -> object:
        row = [stars[name][930_000 + k].item() for name in ("user", "item", "rating", "time")]
        recommender.rate(*row)
        return row[0]

    return rows | {"ML-1M: a rating, then a top ten (ms)": write_then_ask(recommender, rate)}


def on_purchases(shop: Columns) -> dict[str, float]:
    rows = {"Complete Journey: load (ms)": loading(partial(purchased, shop))}
    recommender, now = purchased(shop, Recommender()), shop["time"].max()
    recommender.recommend(shop["user"][0].item())

    def buy(k: int, offset: int = 0) -> object:
        user = shop["user"][k * 997].item()
        item = shop["item"][k * 499 + offset].item()
        recommender.track(user, item, "purchase", now + clock.pop())
        return user

    clock = list(range(1000, 0, -1))
    write_then_ask(recommender, buy)
    rows["A repeat, then a top ten (ms)"] = write_then_ask(recommender, buy)
    first_buy = partial(buy, offset=70_000)
    rows["A new purchase, then a top ten (ms)"] = write_then_ask(recommender, first_buy)
    if "orders" not in signature(Recommender.track_many).parameters:
        return rows
    bot, item = np.zeros(BOT_REPEATS, int), np.full(BOT_REPEATS, shop["item"][0])
    moments = now - np.arange(BOT_REPEATS)[::-1]
    flood = seconds(lambda: recommender.track_many(bot, item, "view", moments))
    rows["A bot's million views of one item (ms)"] = 1e3 * flood
    rows["  rows kept of them"] = len(recommender.dump_user("0"))
    rows["  another's purchase and top ten (ms)"] = write_then_ask(recommender, buy)

    details = {"orders": shop["order"], "values": shop["value"]}
    rows["A load with orders and values (ms)"] = loading(partial(purchased, shop, **details))

    # The same purchases twice more, each a second later: all are repeats, of known orders.
    tracemalloc.start()
    recommender, sizes = purchased(shop, Recommender(), **details), []
    for delay in (1, 2):
        later = shop["time"] + delay
        recommender.track_many(shop["user"], shop["item"], "purchase", later, **details)
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    rows["A repeat (bytes)"] = (sizes[1] - sizes[0]) / len(shop["user"])

    return rows


def measure(journey: str, movielens: str) -> dict[str, float]:
    shop = duckdb.execute(
        """SELECT household_id::BIGINT AS user, product_id::BIGINT AS item, sales_value AS value,
        basket_id::BIGINT AS order, epoch(transaction_timestamp) AS time FROM read_parquet(?)""",
        [journey],
    ).fetchnumpy()
    stars = duckdb.execute(
        "SELECT * FROM read_csv(?, names=['user', 'item', 'rating', 'time']) ORDER BY time",
        [movielens],
    ).fetchnumpy()
    return on_stars(stars) | on_purchases(shop)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs=2)
    parser.add_argument("--against", help="a Python that has the other release installed")
    parser.add_argument("--runs", type=int, default=5)
    given = parser.parse_args()
    if not given.against:
        print(json.dumps(measure(*given.files)))
        return
    runs = [
        [
            json.loads(subprocess.check_output([python, __file__, *given.files]))
            for python in (sys.executable, given.against)
        ]
        for _ in range(given.runs)
    ]
    print(f"{'':42}{'this':>10}{'other':>10}{'ratio':>8}")
    for row in runs[0][0]:
        own, other = (median(run[k].get(row, np.nan) for run in runs) for k in (0, 1))
        print(f"{row:42}{own:10.2f}{other:10.2f}{own / other:8.2f}".replace("nan", "   "))


if __name__ == "__main__":
    main()
