"""A producer that chooses an entry's id, in the wrong unit, must not spoil the later entries."""

import time

import pytest
import redis

from streamrec.log import snapshots
from streamrec.log.records import Rules
from tests.support.stores import entry, held, snapshot

A_WEEK_AGO = int(time.time()) - 7 * 86_400


@pytest.fixture
def store(redis_url):
    return {"redis_url": redis_url, "port": 0}


@pytest.fixture(params=[10**6, 10**9], ids=["microseconds", "nanoseconds"])
def _stuck(request, redis_url, log):
    with redis.Redis.from_url(redis_url) as producer:
        rating = {"user": "u", "item": "A", "rating": 1}
        producer.xadd(log.place.stream, rating, f"{A_WEEK_AGO * request.param}-0")


@pytest.mark.usefixtures("_stuck")
def test_later_events_work_and_status_names_the_cause(client, log):
    log.append([entry(user="u", item=item, rating=1) for item in "BC"])
    log.append([entry(user="u", item="B", rating=2, timestamp=int(time.time()))])
    client.rate("u", "A", 3)
    assert held(client) == {"A": 3, "B": 2, "C": 1}
    times = {rated.item: rated.timestamp for rated in client.history("u")}
    assert times == pytest.approx({"A": time.time(), "B": time.time(), "C": A_WEEK_AGO}, abs=600)
    (problem,) = client.status().problems
    assert f"entry id {log.state().last.milliseconds}" in problem


@pytest.mark.usefixtures("_stuck")
def test_such_a_log_is_still_trimmed(log, settings):
    for item in "BC":
        log.append([entry(user="u", item=item, rating=1)])
        snapshot(log, settings)
    assert snapshots.trim(log, settings.retention) == 1


def test_times_that_an_earlier_release_took_from_such_an_id_are_read_as_meant(
    log, settings, client
):
    client.rate("u", "A", 1, A_WEEK_AGO)
    (batch,) = client.dump()
    batch.times[:] *= 1000
    position = snapshot(log, settings).position
    capture = snapshots.Capture(position, Rules(), [batch], [])
    assert snapshots.save(log, capture, [snapshots.kept(log)[0].name])
    assert client.history("u")[0].timestamp == A_WEEK_AGO
