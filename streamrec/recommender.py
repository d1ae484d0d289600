"""The public `Recommender`: the engine, with the methods that need packages above it."""

from streamrec import engine


class Recommender(engine.Recommender):
    __doc__ = engine.Recommender.__doc__
