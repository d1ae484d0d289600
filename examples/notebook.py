"""From data frames to recommendations and back. It needs pandas: `pip install pandas`.

Run it whole, or cell by cell in an editor that knows `# %%`.

python examples/notebook.py
"""

# %% Read the shop's tables.
import os
from pathlib import Path

import pandas as pd  # type: ignore[import-untyped]

from streamrec import Client, Recommender

folder = Path(__file__).parent
products = pd.read_csv(folder / "products.csv", dtype={"item": str}, index_col="item")
visits = pd.read_csv(folder / "visits.csv", dtype={"user": str, "item": str})
visits["time"] = pd.Timestamp.now("UTC") - pd.to_timedelta(visits.days_ago, unit="D")


def load(target: Recommender | Client) -> None:
    for item, record in products.iterrows():
        target.upsert_item(item, **record)
    target.track_many(visits.user, visits["item"], visits.type, visits.time)


# %% Load them into this process. That takes no log, no worker and no fitting.
shop = Recommender()
load(shop)

# %% One offer for each customer, as for a newsletter.
offers = pd.DataFrame(shop.recommend_many(visits.user.unique(), n=1))
print(offers.join(products, on="item")[["user", "title", "price", "score"]].round(3), end="\n\n")

# %% Why that one? The weights add up to the score.
best = shop.recommend("ivo", n=1, explain=True).items[0]
print(pd.DataFrame(best.because)[["kind", "weight", "text"]].round(3), end="\n\n")

# %% How far do two similarities agree on each product's nearest?
nearest = {
    name: pd.DataFrame(shop.similar_many(products.index, n=1, similarity=name)).set_index("id")
    for name in ("cosine", "jaccard")
}
print(pd.DataFrame({name: table.neighbor for name, table in nearest.items()}), end="\n\n")

# %% Hand the same tables to the worker. `Client` has the same methods, and gives the same answers.
if os.environ.get("STREAMREC_REDIS_URL"):
    with Client(namespace="example") as client:
        load(client)
        served = client.recommend("ivo", n=1).items[0]
        print(f"For ivo: {best.title} here, and {served.title} from {client.status().worker}")

# %% What if ivo took the offer? The next answer knows, with nothing to refit.
shop.track("ivo", best.item, "purchase")
print(f"After buying {best.title}: {shop.recommend('ivo', n=1).items[0].title}")
