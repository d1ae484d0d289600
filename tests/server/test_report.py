"""An experiment and its report, through a worker."""

import os
import signal

import pytest

from streamrec import Client
from streamrec.errors import QueryError
from streamrec.server import report_counters
from tests.cli.conftest import cli  # noqa: F401
from tests.server.test_run import configure, logged, worker_process
from tests.support.servers import until
from tests.support.serving import KEYS, SHOP, bearing, post, serving

SETTINGS = {
    "pipelines": {"hits": {"model": "popular"}},
    "experiments": {"home": {"variants": {"recommend": 50, "hits": 50}}},
}


def visit(http, user):
    answer = http.get("/v1/recommend", params={"user": user, "pipeline": "home"}).json()
    event = {"user": user, "item": answer["items"][0]["item"], "timestamp": 2000}
    named = event | {"recommendation": answer["id"]}
    events = [named | {"type": "impression"}, named | {"type": "click"}]
    post(http, 2 * [*events, event | {"type": "purchase", "value": 12.5}])
    return answer["pipeline"]


@pytest.mark.parametrize("partitions", [1, 2])
def test_events_count_once_by_every_route_and_after_a_restart(store, partitions, cli):  # noqa: F811
    with serving(SHOP, **store, **SETTINGS, partitions=partitions) as http:
        variants = [visit(http, f"u{k}") for k in range(6)]
        report = http.get("/v1/report?experiment=home").json()
        with Client(url=str(http.base_url)) as client:
            batch = client.recommend_many([f"u{k}" for k in range(6)], 1, pipeline="home")
            assert "id" not in client.recommend_many(["u1"])
        printed = cli("report", "home", "--by-day", "--url", http.base_url).out
        assert cli("report", "home", "--json", "--url", http.base_url).json() == report
    assert batch["pipeline"].tolist() == variants
    assert [(v["pipeline"], v["users"], v["clicks"], v["revenue"]) for v in report["variants"]] == [
        (name, count := variants.count(name), count, 12.5 * count) for name in ("recommend", "hits")
    ]
    assert printed.startswith("Too early to tell")
    assert "1970-01-01  hits" in printed
    with serving(**store, **SETTINGS) as http:
        assert http.get("/v1/report?experiment=home&fresh=true").json() == report


def test_counters_never_fall_and_the_read_only_key_gets_no_report(store, monkeypatch):
    monkeypatch.setattr(report_counters, "REFRESH_SECONDS", 0)

    def shows(line):
        return until(lambda: line in http.get("/metrics").text.splitlines())

    with serving(SHOP, **store, **SETTINGS, **KEYS) as http:
        pipeline = visit(http, "ann")
        shows(f'streamrec_experiment_revenue_total{{experiment="home",pipeline="{pipeline}"}} 12.5')
        post(http, [{"type": "forget", "user": "ann"}])
        assert [each["users"] for each in http.get("/v1/report").json()["variants"]] == []
        other = next(name for k in range(9) if (name := visit(http, f"u{k}")) != pipeline)
        shows(f'streamrec_clicks_total{{pipeline="{other}"}} 1.0')
        assert f'streamrec_clicks_total{{pipeline="{pipeline}"}}' in http.get("/metrics").text
        assert http.get("/v1/report", headers=bearing("reader")).status_code == 403
        scraped = http.get("/metrics", headers=bearing("reader")).text
        assert "streamrec_events_total" in scraped
        assert "pipeline=" not in scraped


def test_sighup_starts_and_ends_an_experiment(store, client):
    hits = "[pipelines.hits]", "model = 'popular'"
    client.rate("ann", "kettle", 5)
    with worker_process(store) as process:
        configure(store, *hits, "[experiments.home]", "variants = { recommend = 1, hits = 1 }")
        os.kill(process.pid, signal.SIGHUP)
        logged("reloaded the pipelines")
        answer = client.recommend("bob", pipeline="home")
        client.track("bob", "kettle", "click", recommendation=answer.id)

        configure(store, *hits)
        os.kill(process.pid, signal.SIGHUP)
        until(lambda: client.report("home").variants[0].share is None)
        with pytest.raises(QueryError, match="home"):
            client.recommend("bob", pipeline="home")
        assert [(v.pipeline, v.clicks) for v in client.report("home").variants] == [
            (answer.pipeline, 1)
        ]
