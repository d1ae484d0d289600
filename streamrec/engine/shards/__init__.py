"""A `Recommender` whose ratings are divided by user among shards."""
