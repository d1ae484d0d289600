"""A plugin whose models record all that the engine shows them, or answer nothing."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from streamrec.evaluation import Dataset
from streamrec.plugin import Model, hookimpl
from streamrec.synthetic import generate

FITS = []
"""For each fit, the (user, item) pairs in its data."""
QUERIES = []
"""For each query: the pairs of the fit, the user's profile as items, and the items asked about."""


def small(ratings=1500, users=60, items=80):
    return Dataset.of([generate(ratings, users, items)])


def pairs(data, rows):
    return [data.events.event(row)[1:3] for row in rows]


@dataclass
class Record:
    seen: set
    items: list

    def score(self, profile, items):
        names = [[self.items[item] for item in each] for each in (profile.items, items)]
        QUERIES.append((self.seen, *names))
        return np.full(len(items), 3.0)


class Spy(Model):
    name = "spy"

    def fit(self, data):
        table, users, items = data.by_user(), list(data.users.ids), list(data.items.ids)
        owners = np.arange(len(users)).repeat(np.diff(table.offsets))
        FITS.append({(users[u], items[i]) for u, i in zip(owners, table.numbers, strict=True)})
        return Record(FITS[-1], items)


class LiveSpy(Spy):
    name = "live-spy"
    live = True


class Nothing(Model):
    name = "nothing"
    live = True

    def fit(self, data):
        return self

    def score(self, profile, items):
        return np.full(len(items), np.nan)


class Switch(Model):
    """Asks a named pipeline, but only for users with few ratings."""

    name = "switch"
    gives = "score"
    live = True

    to: str = ""

    def fit(self, data):
        def score(profile, items):
            if len(profile.items) > 4:
                return np.ones(len(items))
            return data.ranked_by(self.to or "secret", profile)[items]

        return SimpleNamespace(score=score)


class Broken(Model):
    name = "broken"

    def fit(self, data):
        raise RuntimeError("no luck")


@hookimpl
def streamrec_models():
    return [Spy, LiveSpy, Nothing, Switch, Broken]
