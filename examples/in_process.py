"""A recommender inside your own program: no log, no worker and no Redis.

python examples/in_process.py
"""

from streamrec import Recommender
from streamrec.synthetic import generate

history = generate(ratings=20_000, users=500, items=400)
recommender = Recommender(scale=(1, 5))
recommender.rate_many(
    history.users.tolist(), history.items.tolist(), history.ratings, history.times
)

# Each answer already reflects the rating before it; there is nothing to refit.
popular = [entry.item for entry in recommender.recommend("me", n=50, model="popular").items]
for taste in ("Space", "Cooking"):
    liked = next(item for item in popular if item.startswith(taste))
    recommender.rate("me", liked, 5, timestamp=history.times[-1])
    print(f"After 5 stars for {liked}:")
    for entry in recommender.recommend("me", n=3).items:
        print(f"  {entry.score:.3f}  {entry.item}")
    recommender.unrate("me", liked, timestamp=history.times[-1])
