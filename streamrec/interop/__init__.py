"""What Python programs expect of a recommender: data frames, sparse matrices, saving, pickling.

`Ingesting` is a base of `Recommender` and `Client`, and `saving.Saving` of `Recommender` alone.
"""
