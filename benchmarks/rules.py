"""Checks that `rules` finds exactly mlxtend's single-head rules, and compares their times.

    python benchmarks/rules.py DATA [--max-body 2] [--support 0.02] [--confidence 0.5]

DATA holds ml-100k/ratings.csv, with the columns user, item, rating and timestamp. A basket is a
user's ratings of 4 or more. Both streamrec-rules and mlxtend must be installed.

streamrec's time runs from the columns of ratings to an answer from the fitted model. mlxtend starts
from a ready table of its frequent items, and mines with apriori or `--miner fpgrowth`.
Times are processor seconds, once the kernels are loaded.
"""

import argparse
import gc
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from math import isclose
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar

import pandas as pd
from mlxtend.frequent_patterns import apriori, association_rules, fpgrowth
from streamrec_rules import Rules
from streamrec_rules.ruleset import RuleSet

from streamrec import Recommender
from streamrec.plugin import Data, Model, hookimpl

Found = dict[tuple[frozenset[str], str], tuple[float, ...]]
MEASURES = ["support", "confidence", "lift"]
MINERS = {"apriori": partial(apriori, low_memory=True), "fpgrowth": fpgrowth}


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


class Kept(Rules):
    """`rules`, keeping its latest fit: a query lists at most 10,000 rules, and this needs all."""

    name = "kept-rules"
    latest: ClassVar[dict[str, Any]] = {}

    def fit(self, data: Data) -> RuleSet:
        fit = super().fit(data)
        self.latest.update(fit=fit, labels=SimpleNamespace(item=data.items.ids.__getitem__))
        return fit


@hookimpl
def streamrec_models() -> list[type[Model]]:
    return [Kept]


def mine(ratings: pd.DataFrame, options: str) -> None:
    engine = Recommender(plugins=[sys.modules[__name__]])
    engine.rate_many(ratings["user"], ratings["item"], ratings["rating"], ratings["timestamp"])
    engine.recommend(ratings["user"][0], model=f"{Kept.name}:{options}")


def our_rules() -> Found:
    return {
        (frozenset(row["if"].split(" & ")), row["then"]): tuple(map(row.get, MEASURES))
        for row in Kept.latest["fit"].describe(Kept.latest["labels"], None)
    }


def their_rules(table: pd.DataFrame) -> Found:
    columns = table[["antecedents", "consequents", *MEASURES]].itertuples(index=False)
    return {
        (frozenset(map(str, body)), str(*head)): tuple(measures)
        for body, head, *measures in columns
        if len(head) == 1
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--max-body", type=int, default=2)
    parser.add_argument("--support", type=float, default=0.02)
    parser.add_argument("--confidence", type=float, default=0.5)
    parser.add_argument("--miner", choices=MINERS, default="apriori")
    given = parser.parse_args()

    ratings = pd.read_csv(given.data / "ml-100k" / "ratings.csv")
    likes = ratings[ratings["rating"] >= 4]
    baskets = pd.crosstab(likes["user"], likes["item"]) > 0
    baskets = baskets.loc[:, baskets.mean() >= given.support].rename(columns=str)

    options = f"support={given.support},confidence={given.confidence},max_body={given.max_body}"
    options += ",dislikes=false"
    mine(ratings, options)
    our_time, _ = timed(lambda: mine(ratings, options))

    miner = partial(MINERS[given.miner], use_colnames=True, max_len=given.max_body + 1)
    mining, itemsets = timed(lambda: miner(baskets, given.support))
    print(f"mlxtend {version('mlxtend')} {given.miner}: itemsets in {mining:.3f} s")
    deriving, table = timed(
        lambda: association_rules(
            itemsets, len(baskets), min_threshold=given.confidence, return_metrics=MEASURES
        )
    )
    gc.disable()  # it would go through these millions of tuples again and again
    ours, theirs = our_rules(), their_rules(table)
    print(f"mlxtend: {len(theirs):,} single-head rules of {len(table):,}, in {deriving:.3f} s more")
    print(f"streamrec rules:{options}: {len(ours):,} rules in {our_time:.3f} s")

    shared = ours.keys() & theirs.keys()
    unequal = sum(not all(map(isclose, ours[rule], theirs[rule])) for rule in shared)
    if unequal or len(shared) < max(len(ours), len(theirs)):
        sys.exit(
            f"the rules differ: {len(ours) - len(shared):,} only here,"
            f" {len(theirs) - len(shared):,} only in mlxtend, {unequal:,} with other measures"
        )
    print("The rules and their support, confidence and lift are equal.")
    print(
        f"streamrec is {(mining + deriving) / our_time:.1f} times as fast,"
        f" or {mining / our_time:.1f} times against the itemsets alone."
    )


if __name__ == "__main__":
    main()
