"""After any stream of interactions, refunds, merges and expiry, all equals the slow twin."""

import math
import random
from collections import Counter
from zlib import crc32

import numpy as np
import pytest

from streamrec import Recommender
from streamrec.engine import store as store_module
from streamrec.engine.ratings import conflicts, interactions
from streamrec.engine.shards.recommender import ShardedRecommender
from streamrec.engine.shards.shard import LocalLink, Shard
from streamrec.events import Batch, Event, Kind
from streamrec.jit import interpret
from streamrec.plugin import (
    ItemScores,
    Model,
    Scope,
    Several,
    Similarity,
    Statistic,
    hookimpl,
    one,
    strength,
)
from streamrec.settings import EngineSettings
from tests.engine.journal import Journal, pair_sums
from tests.engine.reference import DAY, Dense
from tests.engine.test_exactness import SCALE, check

LIMIT, LATEST, WINDOW = 4, 3, (0.25, 0.0, 2.0, 1.0, 0.5)
STRENGTHS = {"view": 0.1, "cart": 0.75, "purchase": 1.0, "glance": 0.0, "refund": 0.0, "": 0.5}
SCOPES = [
    Scope(("purchase",)),
    Scope(("view", "rate")),
    Scope(repeats=True, latest=LATEST),
    Scope(("purchase", "like"), repeats=True, latest=LATEST),
    Scope(orders=True),
    Scope(("purchase",), repeats=True, orders=True, latest=LATEST),
]
USERS = [f"u{k}" for k in range(6)]


class ScopedSum(Similarity):
    name = "scoped-sum"

    choice: int
    window: Several[float] = ()

    def scope(self):
        return SCOPES[self.choice]

    def declare(self, scale):
        return (Statistic(strength, one, self.window or None),)

    def score(self, pairs):
        return pairs[self.declare(pairs.scale)[0]] / pairs.left[Statistic(strength, one)]


def days(observed):
    return observed.time / DAY


class ScopedTotal(Model):
    name = "scoped-total"
    gives = "score"
    live = True

    choice: int

    def fit(self, data):
        if self.choice < 0:
            return ItemScores(data.first_times / DAY)
        return ItemScores(data.totals(Statistic(strength, days), SCOPES[self.choice]))


class Plugin:
    @hookimpl
    def streamrec_similarities(self):
        return [ScopedSum]

    @hookimpl
    def streamrec_models(self):
        return [ScopedTotal]


class Engines:
    """One engine, or shards behind a front, beside a journal of the same events."""

    def __init__(self, shards, memory):
        self.journal = Journal(LIMIT)
        self.own = [
            Recommender(plugins=[Plugin()], memory=memory, scale=SCALE) for _ in range(shards)
        ]
        links = [LocalLink(Shard(lambda k=k: self.own[k])) for k in range(shards)]
        settings = EngineSettings(memory=memory)
        self.asked = self.own[0]
        if shards > 1:
            self.asked = ShardedRecommender(settings, links, self.partition, [Plugin()])

    def partition(self, user):
        return crc32(user.encode()) % len(self.own)

    def apply(self, rng, events):
        for event in events:
            self.journal.apply(event)
        while events:
            size = rng.choice([1, 1, 2, 5, 40])
            piece, events = events[:size], events[size:]
            for k, engine in enumerate(self.own):
                engine.apply(Batch.of([e for e in piece if self.partition(e.user) == k]))

    def merge(self, guest, into):
        self.journal.merge(guest, into)
        source, target = (self.own[self.partition(user)] for user in (guest, into))
        if source is target:
            source.merge(guest, into)
        else:
            target.apply(source.dump_user(guest).merged_into(into))
            source.forget(guest)

    def expire(self, before):
        self.journal.expire(before)
        for engine in self.own:
            engine.expire(before)


def random_event(rng, clock):
    user, item = rng.choice(USERS), f"i{rng.randrange(5 + clock // 2)}"
    time, dated = DAY * rng.choice([clock, clock + 0.5, rng.randint(0, clock)]), rng.random() < 0.9
    kind = rng.choices(list(Kind), [6, 4, 0.4, 2, 88])[0]
    if kind is not Kind.BEHAVIOR:
        rating = rng.randint(1, 5) if kind is Kind.RATE else math.nan
        return Event(kind, user, "" if kind is Kind.FORGET else item, rating, time, dated)
    name = rng.choices([*STRENGTHS, "impression"], [30, 8, 35, 4, 10, 5, 8])[0]
    details = rng.choice(["", "", "A", "B", "C"]), rng.choice([None, 0, 2.5]), rng.choice(["", "r"])
    return Event(kind, user, item, STRENGTHS.get(name, 0.0), time, dated, name, *details)


def check_users(engine, journal):
    for user in USERS:
        rows = engine.history(user)
        assert {r.item: (r.type, r.count, r.timestamp) for r in rows} == journal.history(user)
        listed = (
            (r.item, r.type, r.timestamp, r.order, r.value, r.recommendation, r.refunded)
            for r in engine.interactions(user)
        )
        assert Counter(listed) == Counter(journal.interactions(user))


def scores_of(engine, model):
    return {each.item: each.score for each in engine.recommend("nobody", 100, model=model).items}


def check_scope(engine, journal, choice, window):
    entries, totals, timed = journal.entries(SCOPES[choice]), Counter(), Counter()
    for entry in entries:
        totals[entry.item] += entry.strength
        timed[entry.item] += entry.strength * entry.time / DAY
    items = sorted({entry.item for entry in journal.entries(Scope())})
    assert scores_of(engine, f"scoped-total:choice={choice}") == pytest.approx(
        {item: timed[item] for item in items}, abs=1e-6
    )
    similarity = f"scoped-sum:shrink=0,choice={choice},window={'+'.join(map(str, window))}"
    found = engine.similar_many(items, 100, similarity=similarity, selector="all:negative=true")
    pairs, sums = list(zip(found["id"], found["neighbor"], strict=True)), pair_sums(entries, window)
    assert sorted(pairs) == sorted(sums)
    assert found["support"].tolist() == [sums[pair][1] for pair in pairs]
    expected = [sums[pair][0] / totals[pair[0]] for pair in pairs]
    assert found["similarity"] == pytest.approx(expected, abs=1e-6)


def check_first_times(engine, journal):
    events = [*journal.stated().values()]
    events += [e for pair in list(journal.behavior) for e in journal.standing(pair) if e.rating]
    first = {e.item: e.time / DAY for e in sorted(events, key=lambda e: -e.time)}
    assert scores_of(engine, "scoped-total:choice=-1") == pytest.approx(first)


def dense_of(journal, types=()):
    entries = journal.entries(Scope(types))
    ratings = {
        (e.rater, e.item): (e.strength * SCALE[1] if e.rating is None else e.rating, e.time)
        for e in entries
    }
    unstated = {(e.rater, e.item): e.strength for e in entries if e.rating is None}
    seen = {user: journal.seen(user, types) for user in USERS}
    return Dense(ratings, SCALE, unstated, journal.entries(Scope(types, repeats=True)), seen)


class Narrowed:
    """An engine whose every query names these `events`."""

    def __init__(self, engine, events):
        self.engine, self.events = engine, list(events)

    def __getattr__(self, query):
        return lambda *given, **named: getattr(self.engine, query)(
            *given, events=self.events, **named
        )


@pytest.mark.parametrize(("shards", "memory"), [(1, 0), (1, 6_000), (1, 10**8), (3, 10**8)])
@pytest.mark.parametrize("seed", range(len(SCOPES)))
def test_streamed_interactions_equal_the_slow_twin(seed, shards, memory, monkeypatch):
    rng = random.Random(f"{seed}/{shards}/{memory}")
    monkeypatch.setattr(interactions, "MAX_REPEATS", LIMIT)
    if seed % 2:  # many parts, on threads; frequent garbage collection; views that come and go
        monkeypatch.setattr(interactions, "ROWS_AT_ONCE", 10)
        monkeypatch.setattr(interactions, "FEW_ROWS", 0)
        monkeypatch.setattr(store_module, "MAX_VIEWS", 2 if seed == 3 else 8)
    engines = Engines(shards, memory)
    engine, journal = engines.asked, engines.journal
    types = rng.choice([("purchase",), ("rate", "view", "cart")])
    for clock in range(12):
        size = 90 if clock % 4 == 0 else rng.choice([1, 4, 15])
        engines.apply(rng, [random_event(rng, clock) for _ in range(size)])
        if rng.random() < 0.2:
            engines.merge(*rng.sample(USERS, 2))
        if clock > 3 and rng.random() < 0.25:
            engines.expire(DAY * (clock - 3))
        assert engine.summary().ratings == len(journal.entries(Scope()))
        check_users(engine, journal)
        check_first_times(engine, journal)
        for window in ((), WINDOW):
            check_scope(engine, journal, seed, window)
        is_behavior = 2 * len(journal.stated()) < len(journal.entries(Scope()))
        options = {"window": 2, "half_life": 3 if is_behavior and seed % 3 else 0}
        check(rng, engine, dense_of(journal), "item", "nearby", options)
        if journal.entries(Scope(types)):
            check(rng, Narrowed(engine, types), dense_of(journal, types), "item", "nearby", {})
        user, listed = rng.choice(USERS), set(scores_of(engine, "popular"))
        unseen = engine.recommend(user, 100, model="popular", exclude_seen=list(types)).items
        assert {each.item for each in unseen} == listed - journal.seen(user, types)


@pytest.mark.parametrize("seed", range(6))
def test_dated_events_may_come_twice_in_any_order_and_through_a_dump(seed, monkeypatch):
    monkeypatch.setattr(interactions, "MAX_REPEATS", LIMIT)
    rng = random.Random(seed)
    events = [random_event(rng, 3)._replace(dated=True) for _ in range(700)]
    # Only between equal times does the order of the log decide, so statements get their own.
    events = [
        event if event.kind is Kind.BEHAVIOR else event._replace(time=event.time + 1 + k)
        for k, event in enumerate(events)
        if event.kind is not Kind.FORGET
    ]
    in_order, shuffled = Engines(1, 10**8), Engines(1, 10**8)
    in_order.apply(rng, sorted(events, key=lambda event: event.time))
    stream = rng.sample(events * 2, 2 * len(events))
    shuffled.apply(rng, stream[:500])
    dumped = Batch.join(list(shuffled.asked.dump(size=50)))
    restored = Engines(1, 10**8)
    restored.asked.apply(dumped)
    restored.apply(rng, stream[500:])

    check_users(restored.asked, in_order.journal)
    for user in USERS:
        assert restored.asked.recommend(user) == in_order.asked.recommend(user)


def test_components_see_each_users_real_path():
    rng, engines = random.Random(0), Engines(1, 10**8)
    engines.journal.limit = interactions.MAX_REPEATS
    engines.apply(rng, [random_event(rng, 6) for _ in range(300)])
    journal = engines.journal
    events = [*journal.stated().values()]
    events += [e for pair in list(journal.behavior) for e in journal.standing(pair) if e.rating]
    with engines.asked.paused() as store:
        data = store.data
        table, users, items = data.interactions(), data.users.ids, data.items.ids
    for k, user in enumerate(users):
        own = slice(*table.offsets[k : k + 2])
        assert (np.diff(table.times[own]) >= 0).all()
        rows = zip(table.items[own], table.types[own], table.times[own], strict=True)
        found = Counter((items[item], table.type_names[kind], time) for item, kind, time in rows)
        assert found == Counter((e.item, e.type_name, e.time) for e in events if e.user == user)


def test_one_more_repeat_stays_within_the_scratch_arrays(monkeypatch):
    # Machine code checks no bounds.
    monkeypatch.setattr(conflicts, "_resolve", interpret._in_python(conflicts._resolve))
    recommender = Recommender()
    for time in range(25):
        recommender.track("u", "A", "view", time)
        with recommender.paused() as store:
            assert store.within(Scope(repeats=True)).data.size == min(time + 1, 20)
