"""The log, what is stored beside it, and the fold of both into a `Recommender`."""
