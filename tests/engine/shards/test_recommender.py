"""Shards of users add up to one engine."""

import pickle
import random
import threading
import zlib

import numpy as np
import pytest

from streamrec import Recommender
from streamrec.engine.shards import shard
from streamrec.engine.shards.recommender import ShardedRecommender
from streamrec.engine.shards.shard import LocalLink, Shard
from streamrec.errors import LogError, QueryError, SettingsError
from streamrec.plugin import (
    CO_RATINGS,
    Histogram,
    ItemScores,
    Model,
    Similarity,
    hookimpl,
)
from streamrec.settings import EngineSettings

HALVES = Histogram((3.0,))


class Agreement(Similarity):
    name = "test-agreement"
    statistics = (HALVES,)

    def score(self, pairs):
        return pairs[HALVES][:, 1, 1] - 0.5 * pairs[HALVES][:, 0, 1]


class BestProduct(Similarity):
    name = "test-best-product"
    statistics = (CO_RATINGS,)

    def score(self, pairs):
        offsets, left, right = pairs[CO_RATINGS]
        return np.maximum.reduceat(left * right**2, offsets[:-1])


class Fitted(Model):
    name = "test-fitted"
    gives = "score"

    def fit(self, data):
        return ItemScores(np.diff(data.by_item().offsets).astype(float))


class Nosy(Fitted):
    name = "test-nosy"
    live = True


class Plugin:
    @hookimpl
    def streamrec_similarities(self):
        return [Agreement, BestProduct]

    @hookimpl
    def streamrec_models(self):
        return [Fitted, Nosy]


class WireLink(LocalLink):
    """Everything crosses as bytes, as it does between processes."""

    lost = False

    def submit(self, method, *arguments):
        if self.lost:
            raise LogError("the shard is lost")
        reply = super().submit(method, *pickle.loads(pickle.dumps(arguments)))
        return lambda: pickle.loads(pickle.dumps(reply()))


class Fleet:
    """One engine, and beside it shards that get the same writes."""

    def __init__(self, partitions):
        self.single = Recommender(plugins=[Plugin()])
        self.engines = [Recommender() for _ in range(partitions)]
        self.links = [WireLink(Shard(lambda k=k: self.engines[k])) for k in range(partitions)]
        self.front = ShardedRecommender(EngineSettings(), self.links, self.partition, [Plugin()])

    def partition(self, user):
        return zlib.crc32(user.encode()) % len(self.engines)

    def write(self, method, user, *arguments, **fields):
        for engine in (self.single, self.engines[self.partition(user)]):
            getattr(engine, method)(user, *arguments, **fields)

    def broadcast(self, method, *arguments, **fields):
        for engine in (self.single, *self.engines):
            getattr(engine, method)(*arguments, **fields)

    def stream(self, rng, count):
        for _ in range(count):
            user, item, time = (
                f"u{rng.randrange(25)}",
                f"i{rng.randrange(30)}",
                rng.randrange(10**6),
            )
            match rng.choices(range(7), [60, 10, 10, 1, 5, 2, 2])[0]:
                case 0:
                    self.write("rate", user, item, rng.choice([0, 1.5, 3, 4, 7]), time)
                case 1:
                    self.write("unrate", user, item, time)
                case 2:
                    self.write("track", user, item, rng.choice(["view", "purchase"]), time)
                case 3:
                    self.write("forget", user)
                case 4:
                    self.broadcast("upsert_item", item, title=f"T{time}", categories=f"c{time % 3}")
                case 5:
                    self.broadcast(rng.choice(["hide", "unhide", "delete_item"]), item)
                case 6:
                    self.write("upsert_user", user, age=time)

    def assert_alike(self, rng):
        users, items = [f"u{k}" for k in range(26)], [f"i{k}" for k in range(31)]
        user, item = rng.choice(users), rng.choice(items)
        similarity = rng.choice(
            ["pearson", "adjusted-cosine", "test-agreement", "test-best-product"]
        )
        for ask in [
            lambda r: r.recommend(user),
            lambda r: r.recommend(user, similarity=similarity, combiner="baseline"),
            lambda r: r.recommend(user, categories="c1", diversity=0.5),
            lambda r: [
                (found.item, len(found.because)) for found in r.recommend(user, explain=True).items
            ],
            lambda r: r.recommend_for([item]),
            lambda r: r.trending(),
            lambda r: r.similar(item, similarity=similarity),
            lambda r: r.predict(user, item),
            lambda r: r.predict_many(users, items[:26], similarity=similarity).tolist(),
            lambda r: {name: column.tolist() for name, column in r.recommend_many(users).items()},
            lambda r: r.similar_many(items)["similarity"].tolist(),
            lambda r: (r.history(user), r.record(user, "user"), r.record(item), r.categories()),
            lambda r: ((held := r.summary()).ratings, held.users, held.items, held.scale),
            lambda r: (sum(map(len, r.dump())), sorted(map(repr, r.dump_catalog()))),
        ]:
            assert ask(self.front) == ask(self.single)


@pytest.mark.parametrize("partitions", [1, 2, 4])
def test_shards_answer_as_one_engine_does(partitions):
    rng, fleet = random.Random(partitions), Fleet(partitions)
    assert fleet.front.recommend("u1").items == []
    for count in (8, 40, 300, 1, 5, 100, 2):
        fleet.stream(rng, count)
        fleet.assert_alike(rng)
        fleet.assert_alike(rng)


def test_a_lost_shard_fails_queries_until_it_is_rebuilt():
    rng, fleet = random.Random(0), Fleet(2)
    fleet.stream(rng, 300)
    fleet.assert_alike(rng)
    fleet.links[0].lost = True
    with pytest.raises(LogError, match="lost"):
        fleet.front.trending()
    fleet.stream(rng, 50)  # the other shard was released, or this would hang

    old, fleet.engines[0] = fleet.engines[0], Recommender()
    fleet.engines[0].apply_catalog(old.dump_catalog())
    for batch in reversed(list(old.dump(size=10))):
        fleet.engines[0].apply(batch)
    fleet.links[0].lost = False
    fleet.assert_alike(rng)


def test_a_silent_front_stops_holding_up_the_writer(monkeypatch):
    monkeypatch.setattr(shard, "LEASE_SECONDS", 0.01)
    engine = Recommender()
    held = Shard(lambda: engine)
    held.call("hold", shard.Known(), [], True)
    writer = threading.Thread(target=engine.rate, args=("u1", "A", 5), daemon=True)
    writer.start()
    writer.join(30)
    assert not writer.is_alive()
    with pytest.raises(LogError, match="ask again"):
        held.call("report", shard.Known(), [], True)


DUMPS = pytest.mark.parametrize("dump", [lambda r: list(r.dump()), lambda r: r.dump_catalog()])


def begun(work):
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread


@DUMPS
def test_a_dump_during_a_query_waits_its_turn(dump):
    fleet, outcomes, dumping = Fleet(2), [], []
    fleet.stream(random.Random(0), 100)
    submit = fleet.links[0].submit

    def dump_meanwhile(method, *arguments):
        if method == "rows" and not dumping:
            dumping.append(begun(lambda: dump(fleet.front)))
            dumping[0].join(0.2)
        return submit(method, *arguments)

    fleet.links[0].submit = dump_meanwhile
    expected = fleet.single.similar("i1")
    begun(lambda: outcomes.append(fleet.front.similar("i1"))).join(30)
    dumping[0].join(30)
    assert (outcomes, dumping[0].is_alive()) == ([expected], False)


@DUMPS
def test_a_dump_ends_a_hold_whose_release_was_lost(dump):
    fleet = Fleet(2)
    fleet.links[0].submit("hold", shard.Known(), [], True)()
    (dumping := begun(lambda: dump(fleet.front))).join(30)
    assert not dumping.is_alive()


def test_a_dump_fails_rather_than_end_early_at_a_restarted_shard():
    fleet = Fleet(2)
    fleet.stream(random.Random(0), 100)
    next(batches := fleet.front.dump(size=5))
    fleet.links[0]._shard = Shard(lambda: fleet.engines[0])
    with pytest.raises(LogError, match="during the dump"):
        list(batches)


@pytest.mark.parametrize(
    "choices", [{"by": "user"}, {"model": "test-fitted"}, {"model": "test-nosy"}]
)
def test_what_needs_all_ratings_is_refused(choices):
    fleet = Fleet(2)
    fleet.stream(random.Random(0), 100)
    with pytest.raises(QueryError, match="needs all ratings in one place"):
        fleet.front.recommend("u1", **choices)


def test_such_a_configured_pipeline_is_refused_at_once():
    with pytest.raises(SettingsError, match="needs all ratings in one place"):
        Fleet(2).front.set_pipelines({"mine": {"by": "user"}})
