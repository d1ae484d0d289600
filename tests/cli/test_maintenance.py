"""`streamrec rejected`, `compact` and `repair`."""

import json

import pytest
import redis

from tests.support.stores import entry, snapshot

pytestmark = pytest.mark.parametrize("store", ["redis"], indirect=True)


@pytest.fixture
def run(request, store, monkeypatch):
    monkeypatch.setenv("STREAMREC_REDIS_URL", store["redis_url"])
    return request.getfixturevalue("cli")


def test_rejected_lists_resends_and_clears(run, log):
    run("rate", "u", "A", 3, "--scale", "1,5")
    log.append([entry(user="u", item="B", rating=9), entry(user="\x1b[2J", item="C" * 2000)])
    listing = run("rejected").out
    assert "rating 9 is outside the scale [1, 5]" in listing
    assert "user=u item=B rating=9" in listing
    assert "\x1b" not in listing and len(listing) < 500
    assert "latest of 2" in run("rejected", "-n", 1).err

    run("configure", "--scale", "0,10")
    resent = run("rejected", "--resend", "--json").json()
    assert (resent["resent"], [found["fields"]["user"] for found in resent["rejected"]]) == (
        1,
        ["\x1b[2J"],
    )
    assert "Discarded 1 rejected event" in run("rejected", "--clear").out
    assert {"ratings": 2, "rejected": 0}.items() <= run("status", "--json").json().items()


def test_compact_reports_and_names_a_group_in_its_way(run, store):
    for rating in 1, 2, 3:
        run("rate", "u", "A", rating)
    assert {"ratings": 1, "trimmed": 3}.items() <= run("compact", "--json").json().items()
    redis.Redis.from_url(store["redis_url"]).xgroup_create("streamrec:events", "audit", id="0")
    assert "'audit'" in run("compact", "--wait", 0).error()


def test_status_fails_from_a_loss_until_repair(run, store, settings, log):
    run("rate", "u", "A", 3)
    assert "nothing to repair" in run("repair").out
    snapshot(log, settings)
    redis.Redis.from_url(store["redis_url"]).delete("streamrec:events")

    failing = run("status", "--json")
    assert (failing.status, json.loads(failing.out)["ratings"]) == (1, 1)
    assert "appending 1 event again" in run("repair").out
    assert run("status", "--json").json()["ratings"] == 1
