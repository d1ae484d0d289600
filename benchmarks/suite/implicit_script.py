"""The yardstick for `ingest`: prints a user's top-10 from a CSV file, with pandas and implicit."""

import sys

import pandas as pd
from implicit.nearest_neighbours import CosineRecommender
from scipy.sparse import csr_matrix

frame = pd.read_csv(sys.argv[1], usecols=["user", "item", "rating"])
(rows, users), (places, items) = pd.factorize(frame["user"]), pd.factorize(frame["item"])
matrix = csr_matrix((frame["rating"].to_numpy(float), (rows, places)))
model = CosineRecommender()
model.fit(matrix, show_progress=False)
user = users.astype(str).get_loc(sys.argv[2])
print(*items[model.recommend(user, matrix[user])[0]])
