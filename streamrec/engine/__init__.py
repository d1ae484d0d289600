"""Ratings, statistics, neighbour lists and queries, all in memory."""

import numpy as np

from streamrec.engine.recommender import Recommender
from streamrec.engine.statistics.shortlists import MIN_WIDTH
from streamrec.jit.interpret import stop_interpreting

__all__ = ["Recommender", "compile_kernels"]


def compile_kernels() -> None:
    """Compile or load the kernels now, by using each once, so that no query has to wait for it."""
    stop_interpreting()
    recommender = Recommender()
    users, items = zip(
        *((user, item) for user in range(24) for item in range(user, 25)), strict=True
    )
    recommender.rate_many(users, items, [1 + (k * k) % 5 for k in range(len(users))])
    recommender.upsert_item(20, price=3)
    for rating in (5, 1):
        recommender.recommend(3)
        recommender.recommend(3, by="user", history=1)
        recommender.recommend(3, filter="price < 9", boost={"price < 4": 2})
        recommender.recommend_for([5], diversity=0.5, explain=True)
        recommender.recommend_many([3, 4])
        recommender.predict(3, 0)
        recommender.similar_many(items, similarity="cosine")
        recommender.rate(0, 0, rating)
        recommender.unrate(0, rating)
        recommender.track(3, 2, "purchase", order="1", value=1)
        recommender.recommend(3, pipeline="for-you")
        recommender.recommend(3, pipeline="recently-viewed")
    # Only a wide catalog has its lists repaired.
    recommender.rate_many([0] * MIN_WIDTH, range(MIN_WIDTH), timestamps=range(MIN_WIDTH))
    for item in (30, 31):
        recommender.rate(3, item, 5)
        recommender.recommend(3)
    recommender.rate(99, "rare", 4)  # whose row is sparse
    recommender.predict(3, "rare")
    _use_tiles()


def _use_tiles() -> None:
    """Only many dense rows are built as tiles, and all at once only if few neighbours are kept."""
    for width, similarity in (64, "adjusted-cosine"), (512, "cosine"):
        recommender, (users, items) = Recommender(memory=0), np.divmod(np.arange(64 * width), width)
        recommender.rate_many(users, items, np.random.default_rng(0).integers(1, 6, len(users)))
        recommender.similar_many(range(width), similarity=similarity, selector="top-k:k=1")
