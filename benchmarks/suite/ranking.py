"""Neighbour lists and top-10s in one process: built, asked for, and kept up with events."""

import signal
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.suite import peers, sets
from benchmarks.suite.case import (
    COSINE,
    WARM_UP_RATINGS,
    Case,
    columns,
    loaded,
    pieces,
    some,
    warmed,
)
from benchmarks.suite.measuring import (
    Lines,
    Sides,
    alternately,
    duration,
    isolated,
    rate,
    require,
    timed,
    versus,
)

BATCH = 1000
PEER_SECONDS = 100
# implicit's formula: all of a user's items, each weighted by its rating's place on the scale.
AS_IMPLICIT = COSINE | {"combiner": "sum:floor=0", "history": 10**6}


def lists(case: Case) -> Lines:
    def ours(frame: pd.DataFrame) -> dict[str, Any]:
        return loaded(frame).similar_many(frame["item"].unique(), peers.K, **COSINE)

    def theirs(name: str, built: dict[str, Any], limit: int) -> float:
        peers.BUILDERS[name](few)
        signal.alarm(limit)
        seconds, found = timed(lambda: peers.BUILDERS[name](case.frame))
        signal.alarm(0)
        if name != "lenskit":
            _require_same_lists(built, found, some(case.frame["item"], 500))
        return seconds

    ours(few := case.frame[:WARM_UP_RATINGS])
    names, stopped = peers.contenders(case), set()
    times: dict[str, list[float]] = {name: [] for name in ["ours", *names]}
    for _ in range(case.repeats):
        seconds, built = timed(lambda: ours(case.frame))
        times["ours"].append(seconds)
        for name in [name for name in names if name not in stopped]:
            # A peer that has clearly lost need not finish.
            rivals = [min(times[each]) for each in names if times[each]]
            limit = round(1.2 * min(rivals, default=PEER_SECONDS)) + 3
            found = isolated(partial(theirs, name, built, limit), PEER_SECONDS)
            if isinstance(found, str):
                require(found.startswith("stopped"), f"{name}: {found}")
                stopped.add(name)
            else:
                times[name].append(found)
        del built
    medians = {name: median(each) for name, each in times.items() if name not in stopped}
    require(len(medians) > 1, "no peer finished")
    best = peers.fastest(case, medians)
    notes = [
        f"{name} {duration(medians[name]) if name in medians else 'was stopped, being slower'}"
        for name in names
        if name != best
    ]
    notes += [f"500 lists equal {name}'s" for name in names if name in medians.keys() - {"lenskit"}]
    work = "Raw columns to all top-100 cosine lists"
    yield versus(work, medians["ours"], best, medians[best], case.target(2), "; ".join(notes))


def _require_same_lists(ours: dict[str, Any], theirs: peers.Lists, items: list[Any]) -> None:
    """Compares similarities, since ties may put other items at a list's end."""
    rows = np.flatnonzero(pd.Series(ours["id"]).isin(list(map(str, items))))
    found = pd.Series(rows).groupby(ours["id"][rows]).groups
    for item, at in zip(items, theirs.matrix.items.get_indexer(items), strict=True):
        row = theirs.similarities[[at]].data
        expected = np.sort(row[row > 0])[::-1][1:]
        own = ours["similarity"][rows[found.get(str(item), [])]]
        same = len(own) == len(expected) and np.allclose(own, expected, atol=1e-4)
        require(same, f"the lists of item {item} differ")


def top10(case: Case) -> Lines:
    engine, matrix = loaded(case.frame), peers.Matrix.of(case.frame)
    model, places = peers.implicit_knn(matrix.ratings), matrix.ratings.copy()
    places.data = (places.data - 1) / 4
    users = some(case.frame["user"], 10_000)
    numbers, few = matrix.users.get_indexer(users), users[:1000]
    rows, single_rows = places[numbers], [(at, places[at]) for at in numbers[: len(few)]]
    sampled = f"a sample of {len(users):,} users" if len(users) < len(matrix.users) else ""

    def race(work: str, choices: dict[str, Any], peer: str, model: Any, target: float) -> Lines:
        sides: Sides = {
            "all": lambda: engine.recommend_many(users, **choices),
            "their all": lambda: model.recommend(numbers, rows),
            "one": lambda: [engine.recommend(user, **choices) for user in few],
            "their one": lambda: [model.recommend(at, row) for at, row in single_rows],
        }
        sides["all"](), sides["one"]()
        seconds, found = alternately(sides, case.repeats)
        note = sampled
        if choices:
            agreeing = np.mean(
                [
                    np.allclose([each.score for each in own.items], scores, rtol=1e-3)
                    for own, (_, scores) in zip(found["one"], found["their one"], strict=True)
                ]
            )
            note = f"equal scores for {agreeing:.1%} of users"
            require(bool(agreeing > 0.95), note)  # ties at the end of a neighbour list differ
        one, their_one = seconds["one"] / len(few), seconds["their one"] / len(few)
        yield versus(f"One top-10, {work}", one, peer, their_one, target, note if choices else "")
        work = f"Top-10 for every user, {work}"
        yield versus(work, seconds["all"], peer, seconds["their all"], target, note)

    yield from race("default pipeline", {}, "implicit, K=100", model, case.target(2))
    if case.name in sets.MOVIELENS:  # the peer's formula is given for stars
        yield from race("the peer's formula", AS_IMPLICIT, "implicit, K=100", model, case.target(2))
        shipped = peers.implicit_knn(matrix.ratings, 20)
        yield from race("default pipeline", {}, "implicit, its default K=20", shipped, 0)


def live(case: Case) -> Lines:
    start, rest = case.cut()
    engine, builders = (
        warmed(start),
        {name: peers.BUILDERS[name] for name in peers.contenders(case)},
    )
    for build in builders.values():
        build(start[:WARM_UP_RATINGS])
    rounds = min(50, (len(rest) // BATCH - 1) // case.repeats)
    batches = pieces(rest[: BATCH * (1 + rounds * case.repeats)], BATCH)
    waiting = iter([(columns(batch), some(batch["user"], 10)) for batch in batches])

    def ours(rounds: int) -> None:
        for _ in range(rounds):
            events, users = next(waiting)
            engine.rate_many(*events)
            for user in users:
                engine.recommend(user)

    def refit(build: Callable[[pd.DataFrame], peers.Lists]) -> None:
        build(first_round).recommend(users)

    ours(1)
    first_round, users = case.frame[: len(start) + BATCH], some(batches[0]["user"], 10)
    sides = {name: partial(refit, build) for name, build in builders.items()}
    seconds, _ = alternately({"ours": partial(ours, rounds), **sides}, case.repeats)
    note = f"mean of {rounds} rounds; the peer is timed on the first"
    if not case.is_large:
        fresh = loaded(case.frame[: len(start) + BATCH * len(batches)])
        kept, built = (each.recommend_many(users)["score"] for each in (engine, fresh))
        require(np.allclose(kept, built), "the live answers differ from a fresh build's")
        note += "; answers equal a fresh build's"
    work, each = "Live: 1,000 events, then 10 top-10s", seconds["ours"] / rounds
    best = peers.fastest(case, seconds)
    yield versus(work, each, f"{best}, refitted", seconds[best], case.target(10, 100), note)
    if "rtrec" in case.peers and case.name in sets.MOVIELENS and not case.shuffled:
        theirs = isolated(partial(_rtrec_round, start, batches[0], users), 45)
        require(not isinstance(theirs, str), f"rtrec: {theirs}")
        note = "one round of the peer, which is spared its first fit"
        yield versus(work, each, "rtrec's SLIM, online", float(theirs), None, note)


def _rtrec_round(start: pd.DataFrame, batch: pd.DataFrame, users: list[Any]) -> float:
    from rtrec.models import SLIM

    def tuples(frame: pd.DataFrame) -> list[Any]:
        return list(frame[["user", "item", "timestamp", "rating"]].itertuples(False, None))

    model, events = SLIM(nn_feature_selection=50), tuples(batch)
    model.add_interactions(tuples(start))
    return timed(lambda: model.fit(events, progress_bar=False).recommend_batch(users))[0]


def events(case: Case) -> Lines:
    from river.reco import BiasedMF

    start, rest = case.cut()
    size = len(rest) // (2 * case.repeats) // BATCH * BATCH
    engine, model, parts = warmed(start), BiasedMF(seed=0), pieces(rest, size)
    users = some(start["user"], 100)
    batched = iter([list(map(columns, pieces(part, BATCH))) for part in parts[::2]])
    single = iter([list(part.itertuples(False, None)) for part in parts[1::2]])
    sample = list(rest[:10_000].itertuples(False, None))

    def ours(write: Callable[..., None], calls: list[Any]) -> None:
        for arguments in calls:
            write(*arguments)
        engine.recommend_many(users)

    def theirs() -> None:
        for user, item, rating, _ in sample:
            model.learn_one(user, item, rating)

    theirs()  # so that it does not pay for new users and items
    sides = {
        "in batches of 1,000": lambda: ours(engine.rate_many, next(batched)),
        "one by one": lambda: ours(engine.rate, next(single)),
    }
    seconds, _ = alternately({**sides, "river": theirs}, case.repeats)
    require(engine.summary().ratings == len(start) + 2 * size * case.repeats, "events were lost")
    note, each = f"{size:,} events; the peer on {len(sample):,}", seconds["river"] / len(sample)
    for how in sides:
        work = f"Events {how}, then exact answers for 100 users"
        yield versus(
            work, seconds[how] / size, "River's BiasedMF", each, case.target(2), note, rate
        )


def fit(case: Case) -> Lines:
    """Against implicit's fit alone: both sides hold the ratings before the clock starts."""
    start, last = case.frame[:-300], case.frame[-300:]
    matrix, items = peers.Matrix.of(start), start["item"].unique()
    loaded(start[:WARM_UP_RATINGS]).similar_many(items, peers.K, **COSINE)
    peers.implicit_knn(matrix.ratings[:100])
    cold = [loaded(start) for _ in range(case.repeats)]
    sides = {
        "ours": lambda: cold.pop().similar_many(items, peers.K, **COSINE),
        "theirs": lambda: peers.implicit_knn(matrix.ratings),
    }
    seconds, _ = alternately(sides, case.repeats)
    peer, theirs = "implicit's fit", seconds["theirs"]
    yield versus("All top-100 cosine lists, ratings loaded", seconds["ours"], peer, theirs, 1)

    engine = warmed(start)

    def write_and_ask(event: tuple[Any, Any, float, float]) -> None:
        engine.rate(*event)
        engine.recommend(event[0])

    times = [timed(partial(write_and_ask, event))[0] for event in last.itertuples(False, None)]
    p50, p99 = np.quantile(times, [0.5, 0.99])
    work = "A write, then that user's exact top-10"
    yield versus(work, p50, peer, theirs, case.target(100), f"p99 {duration(p99)}")
