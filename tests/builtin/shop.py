"""A generated shop: customers reorder their staples, and browse along a chain of related items."""

import random

from streamrec import Recommender
from streamrec.events import Batch, Event

START, DAY = 1_700_000_000, 86_400


def event(kind, user, item, time, **more):
    fields = {"type": kind, "user": user, "item": item, "timestamp": time}
    return Event.parse(fields | more, 0)


def events(visits=300, users=30, items=60, seed=0, views=True):
    rng, found = random.Random(seed), []
    staples = [rng.sample(range(items), 4) for _ in range(users)]
    for visit in range(visits):
        user, time, item = rng.randrange(users), START + visit * 7200, rng.randrange(items)
        for step in range(rng.randrange(4) if views else 0):
            found.append(event("view", f"u{user}", f"i{(item + step) % items}", time + 60 * step))
        for line in {*rng.sample(staples[user], 2), item}:
            found.append(event("purchase", f"u{user}", f"i{line}", time + 600, order=f"o{visit}"))
    return found


def engine(given, **settings):
    recommender = Recommender(**settings)
    recommender.apply(Batch.of(given))
    return recommender


def scored(answer):
    return [(found.item, round(found.score, 7)) for found in answer.items]
