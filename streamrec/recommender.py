"""The public `Recommender`: the engine, with the methods that need packages above it."""

from streamrec import engine
from streamrec.interop.ingesting import Ingesting
from streamrec.interop.saving import Saving


class Recommender(Saving, Ingesting):
    __doc__ = engine.Recommender.__doc__
