"""The report equals a plain count of the events, however they arrive."""

import pickle
import random
import zlib
from collections import defaultdict
from datetime import UTC, datetime

import pytest

from streamrec import Recommender
from streamrec.attribution import ATTRIBUTION_SECONDS, DAY, REPORT_DAYS, list_id
from streamrec.engine.report import sums
from streamrec.engine.shards.recommender import ShardedRecommender
from streamrec.engine.shards.shard import LocalLink, Shard
from streamrec.errors import QueryError
from streamrec.settings import EngineSettings

START = 19_700 * DAY
HOME = list_id("recommend")
ORIGINS = {
    list_id(*names): names for names in [("a", ""), ("a", "home"), ("b", "home"), ("b:é", "cart")]
}
FIGURES = "users", "impressions", "clicks", "purchases", "revenue"


def figures(row):
    return tuple(getattr(row, name) for name in FIGURES)


def random_events(rng):
    """User, item, type, time, value and recommendation, each at a time of its own."""
    for time in rng.sample(range(START, START + 40 * DAY), 1200):
        kind = rng.choice(["impression", "impression", "click", "purchase", "view"])
        named = rng.choice([*ORIGINS, "", "", "junk"])
        value = rng.choice([None, 2.5, 10]) if kind == "purchase" else None
        yield f"u{rng.randrange(12)}", f"i{rng.randrange(5)}", kind, time, value, named


def counted(events, experiment):
    """The figures by pipeline and day, with None for the total."""
    since = (max(event[3] for event in events) // DAY - REPORT_DAYS + 1) * DAY
    rows = defaultdict(list)
    first = {}
    for user, item, kind, time, value, named in sorted(events, key=lambda event: event[3]):
        if kind == "purchase" and not named:
            clicks = [
                (other[3], other[5])
                for other in events
                if other[:3] == (user, item, "click")
                and other[5] in ORIGINS
                and 0 <= time - other[3] <= ATTRIBUTION_SECONDS
            ]
            named = max(clicks, default=(0, ""))[1]
        pipeline, within = ORIGINS.get(named, (None, None))
        if pipeline and time >= since and kind != "view" and experiment in (None, within):
            pipeline = first.setdefault(user, pipeline) if experiment else pipeline
            for day in None, f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d}":
                rows[pipeline, day].append((user, kind, value or 0))
    return {
        key: (
            len({row[0] for row in own}),
            *(sum(row[1] == kind for row in own) for kind in ("impression", "click", "purchase")),
            sum(row[2] for row in own),
        )
        for key, own in rows.items()
    }


@pytest.mark.parametrize("seed", range(4))
def test_it_equals_a_plain_count_in_any_order_with_retries_and_on_shards(seed, monkeypatch):
    monkeypatch.setattr(sums, "ROWS_AT_ONCE", 300)
    rng = random.Random(seed)
    events = list(random_events(rng))
    single, shards = Recommender(), [Recommender() for _ in range(3)]

    def shard_of(user):
        return zlib.crc32(user.encode()) % len(shards)

    for user, item, kind, time, value, named in events + rng.sample(events, 300):
        for engine in single, shards[shard_of(user)]:
            engine.track(user, item, kind, time, value=value, recommendation=named)
            if rng.random() < 0.03:
                engine.summary()  # ends a batch
    for engine in single, shards[shard_of("u3")]:
        engine.forget("u3")
    links = [LocalLink(Shard(lambda shard=shard: shard)) for shard in shards]
    front = ShardedRecommender(EngineSettings(), links, shard_of)

    for experiment in None, "home", "cart":
        report = single.report(experiment)
        found = {(v.pipeline, None): figures(v) for v in report.variants}
        found |= {(v.pipeline, day.date): figures(day) for v in report.variants for day in v.days}
        assert found == counted([event for event in events if event[0] != "u3"], experiment)
        assert front.report(experiment) == report


def test_a_purchase_counts_for_the_last_click_within_the_window_until_it_is_refunded():
    r = Recommender()
    r.track("ann", "kettle", "click", START, recommendation=list_id("other"))
    r.track("ann", "kettle", "click", START + 5, recommendation=HOME)
    r.track("ann", "kettle", "purchase", START + 5 + ATTRIBUTION_SECONDS, order="1", value=20)
    r.track("ann", "kettle", "purchase", START + 6 + ATTRIBUTION_SECONDS, order="2", value=7)
    assert list(map(figures, r.report().variants)) == [(1, 0, 1, 0, 0), (1, 0, 1, 1, 20)]
    r.track("ann", "kettle", "refund", START + 8 * DAY, order="1")
    assert list(map(figures, r.report().variants)) == [(1, 0, 1, 0, 0)] * 2


@pytest.mark.parametrize(
    "named",
    [HOME[:-1], HOME.replace("recommend", "other"), "x" * 5000, 1.5],
    ids=["cut", "edited", "long", "number"],
)
def test_a_malformed_id_is_left_out_but_its_event_is_applied(named):
    r = Recommender()
    r.track("ann", "kettle", "purchase", START, recommendation=named)
    r.track_many(["bob"], ["kettle"], "click", [START], recommendations=[named])
    report = r.report()
    assert (report.variants, report.malformed, len(report.warnings)) == ([], 2, 1)
    assert [row.item for user in ("ann", "bob") for row in r.history(user)] == ["kettle"] * 2


@pytest.mark.parametrize("days", [(0, 1, REPORT_DAYS), (REPORT_DAYS, 1, 0)])
def test_impressions_older_than_the_window_are_not_kept(days):
    r = Recommender()
    for day in days:
        r.track("ann", "kettle", "impression", START + day * DAY, recommendation=HOME)
        r.summary()
    assert [row.timestamp - START for row in r.interactions("ann")] == [REPORT_DAYS * DAY, DAY]


def test_impressions_leave_cached_neighbour_lists_valid():
    r = Recommender()
    r.rate_many(["ann", "bob", "bob"], ["kettle", "kettle", "lamp"], [5, 5, 4])
    with r.paused() as store:
        before = store.ratings.lists_version
    r.track_many(["ann", "new"], ["lamp", "novel"], "impression", recommendations=[HOME] * 2)
    with r.paused() as store:
        assert store.ratings.lists_version == before
    assert r.report().variants[0].impressions == 2


def test_an_empty_report_and_an_unknown_experiment():
    assert Recommender().report().variants == []
    with pytest.raises(QueryError, match="experiment 'hom'"):
        Recommender().report("hom")


def test_a_detached_pickled_or_saved_engine_gives_the_same_report(tmp_path):
    settings = {
        "pipelines": {"hits": {"model": "popular"}},
        "experiments": {"home": {"variants": {"recommend": 70, "hits": 30}}},
    }
    r = Recommender(**settings)
    for user in range(8):
        id = r.recommend(user, pipeline="home").id
        r.track(user, "lamp", "impression", START, recommendation=id)
        if user % 2:
            r.track(user, "lamp", "click", START + 1, recommendation=id)
            r.track(user, "lamp", "purchase", START + 2, value=5)
    report = r.report("home")
    assert [sum(each) for each in zip(*map(figures, report.variants), strict=True)] == [
        8,
        8,
        4,
        4,
        20,
    ]
    r.save(tmp_path / "shop")
    saved = Recommender.load(tmp_path / "shop", **settings)
    for copy in (r.detached(), pickle.loads(pickle.dumps(r)), saved):
        assert copy.report("home") == report


def test_a_merged_guests_events_count_once_and_its_click_earns_the_users_purchase():
    r = Recommender()
    for user in ("guest", "ann"):
        r.track(user, "lamp", "impression", START + len(user), recommendation=HOME)
    r.track("guest", "lamp", "click", START + 10, recommendation=HOME)
    r.track("ann", "lamp", "purchase", START + 20, value=5)
    assert list(map(figures, r.report().variants)) == [(2, 2, 1, 0, 0)]
    r.merge("guest", into="ann")
    assert list(map(figures, r.report().variants)) == [(1, 2, 1, 1, 5)]
