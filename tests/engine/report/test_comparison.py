"""Simulated visitors: chance is seldom called a difference, and a real one is found."""

import numpy as np
import pytest

from streamrec import Recommender
from streamrec.attribution import DAY, list_id

START = 19_700 * DAY
EXPERIMENTS = {"home": {"variants": {"a": 50, "b": 50}}}


def shop():
    return Recommender(pipelines={"a": {}, "b": {}}, experiments=EXPERIMENTS)


def visit(engine, rng, pipeline, users, lift=1.0, day=0):
    """Users differ in how much they see and click, so one user's events are not independent."""
    who = np.arange(users).repeat(rng.geometric(0.2, users))
    clicked = rng.random(len(who)) < (lift * 0.8 * rng.beta(1, 4, users))[who]
    bought = clicked & (rng.random(len(who)) < 0.4)
    names, times = np.char.add(pipeline, who.astype(str)), START + day * DAY + np.arange(len(who))
    items, named = rng.integers(50, size=len(who)), np.full(len(who), list_id(pipeline, "home"))
    engine.track_many(names, items, "impression", times, recommendations=named)
    engine.track_many(
        names[clicked], items[clicked], "click", times[clicked], recommendations=named[clicked]
    )
    values = rng.lognormal(3, 0.7, bought.sum())
    engine.track_many(names[bought], items[bought], "purchase", times[bought], values=values)


def test_about_one_in_twenty_tests_of_equal_variants_is_called_a_difference():
    rng, engine, called = np.random.default_rng(0), shop(), 0
    for day in range(400):
        engine.expire(START + day * DAY)  # quicker than a new engine
        for pipeline in "ab":
            visit(engine, rng, pipeline, 200, day=day)
        report = engine.report("home")
        assert len(report.differences) == 3
        called += not report.verdict.startswith("Too early")
    assert 0.02 <= called / 400 <= 0.08


def test_a_planted_lift_is_found_and_its_interval_covers_it():
    rng, engine = np.random.default_rng(1), shop()
    visit(engine, rng, "a", 10_000)
    visit(engine, rng, "b", 10_000, lift=1.2)
    report = engine.report("home")
    assert report.verdict.startswith("b beats a on revenue per user: +")
    assert [each.lift_low > 0 and each.significant for each in report.differences] == [True] * 3
    assert all(each.lift_low < 0.2 < each.lift_high for each in report.differences)
    assert report.warnings == []


def test_few_users_are_too_early_to_tell_however_large_the_gap():
    rng, engine = np.random.default_rng(2), shop()
    visit(engine, rng, "a", 30, lift=0.1)
    visit(engine, rng, "b", 30, lift=3)
    report = engine.report("home")
    assert (report.differences, report.verdict[:17]) == ([], "Too early to tell")


@pytest.mark.parametrize(("users", "warns"), [(1000, False), (1300, True)])
def test_an_uneven_split_is_pointed_out(users, warns):
    rng, engine = np.random.default_rng(3), shop()
    visit(engine, rng, "a", 1000)
    visit(engine, rng, "b", users)
    assert any("not split as configured" in w for w in engine.report("home").warnings) == warns
