"""A component that breaks its contract fails its own query, and nothing else."""

import pytest

from streamrec import Recommender
from streamrec.errors import PluginError
from tests.plugin import unruly
from tests.plugin.steering import ROWS

REASONS = {
    "raise": "failed: KeyError: 'oops'",
    "exit": "failed: SystemExit: 4",
    "short": "not an array of",
    "list": "returned a list",
    "infinite": "infinite|booleans",
}


def loaded():
    r = Recommender(plugins=[unruly])
    r.rate_many(*zip(*ROWS, strict=True))
    return r


@pytest.mark.parametrize("how", REASONS)
@pytest.mark.parametrize("kind", ["similarity", "selector", "combiner", "model"])
def test_a_faulty_component_fails_its_query_alone(kind, how):
    r, untouched = loaded(), loaded()
    faulty = {kind: f"bad:how={how}"} | ({"by": "user"} if kind == "selector" else {})
    for _ in range(2):
        with pytest.raises(PluginError, match=f"{kind} 'bad' .*({REASONS[how]})"):
            r.recommend("u0", **faulty)
        with pytest.raises(PluginError, match=f"{kind} 'bad' .*({REASONS[how]})"):
            r.predict_many(["u0", "u1"], ["i0", "i1"], **faulty)
        for each in (r, untouched):
            each.rate("new", "i1", 5, 200)
        assert r.recommend("new") == untouched.recommend("new")
        assert r.predict("u0", "i0") == untouched.predict("u0", "i0")


@pytest.mark.parametrize("by", ["item", "user"])
@pytest.mark.parametrize("how", ["raise", "exit", "short", "infinite"])
def test_a_feature_that_fails_during_ingestion_loses_nothing(how, by):
    r, untouched = loaded(), loaded()
    ids = [f"{by[0]}{k}" for k in range(5)]

    def lists(engine, similarity):
        return [engine.similar(id, similarity=similarity, by=by) for id in ids]

    # Rows that are read stay resident, so that the next ratings reach the feature.
    for similarity in (f"featured:how={how}", "pearson"):
        assert any(found.neighbors for found in lists(r, similarity))
    for each in (r, untouched):
        each.rate_many(["u0", "u1"], ["i0", "i1"], [unruly.POISON, 4], [200, 200])
    assert r.summary().ratings == len(ROWS) + 2
    assert lists(r, "pearson") == lists(untouched, "pearson")
    with pytest.raises(PluginError, match="feature 'Picky'"):
        lists(r, f"featured:how={how}")

    for each in (r, untouched):
        each.rate("u0", "i0", 2, 300)
    assert lists(r, f"featured:how={how}") == lists(untouched, f"featured:how={how}")
