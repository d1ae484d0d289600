"""A new similarity, used without packaging it.

python examples/custom_similarity.py
"""

import csv
import sys
from pathlib import Path

import numpy as np

from streamrec import Recommender
from streamrec.plugin import COUNT, Floats, Pairs, Similarity, hookimpl


class Overlap(Similarity):
    """Co-raters as a share of the less rated item's raters."""

    name = "overlap"
    statistics = (COUNT,)

    def score(self, pairs: Pairs) -> Floats:
        return pairs[COUNT] / np.minimum(pairs.left.count, pairs.right.count)


@hookimpl
def streamrec_similarities() -> list[type[Similarity]]:
    return [Overlap]


recommender = Recommender(plugins=[sys.modules[__name__]])
with Path(__file__).with_name("ratings.csv").open(encoding="utf-8") as file:
    for row in csv.DictReader(file):
        recommender.rate(row["user"], row["item"], float(row["rating"]), row["timestamp"])

for neighbor in recommender.similar("Alien", n=3, similarity="overlap:shrink=0").neighbors:
    print(f"{neighbor.similarity:.2f}  {neighbor.id} ({neighbor.support} co-raters)")
