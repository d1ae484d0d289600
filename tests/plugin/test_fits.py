"""When models are fitted, and which fit answers: in the query, and in the background."""

from contextlib import closing

import pytest

from streamrec import Recommender
from streamrec.errors import DeadlineError, PluginError
from streamrec.plugin import Model, hookimpl
from tests.plugin import unruly
from tests.plugin.steering import ROWS, fitted_size, fitting_processes, needs_proc, order, until

STEERED = {"recommend": {"model": "steered"}}


def loaded(**settings):
    r = Recommender(**{"plugins": [unruly], "pipelines": STEERED, "refit_share": 0.2} | settings)
    r.rate_many(*zip(*ROWS, strict=True))
    return r


def add(r, count, user="extra"):
    r.rate_many([user] * count, [f"i{k}" for k in range(count)], [3] * count)


def state(r):
    (model,) = r.summary().models
    return model


@pytest.fixture
def background():
    """Makes an engine that fits as a worker's does."""
    engines = []

    def start(**settings):
        engines.append(loaded(**settings))
        engines[-1].fit_in_background()
        engines[-1].warm()
        return engines[-1]

    yield start
    for engine in engines:
        engine.close()


def test_the_first_use_fits_and_reports_progress():
    reports = []
    r = loaded(progress=lambda *report: reports.append(report))
    assert (state(r).age, reports) == (None, [])
    answer = r.recommend("u0")
    assert fitted_size(answer) == 20
    assert answer.fit_age is not None
    assert {report[0] for report in reports} == {"Fitting steered"}
    assert [report[1:] for report in reports] == [(0, None), (0, 2), (1, 2), (1, 1)]


def test_new_ratings_and_users_count_at_once_and_enough_of_them_refit():
    r = loaded(refit_share=0.4)
    assert r.recommend("u0").items[0].score == 20.35
    r.rate("u0", "i1", 4)
    r.rate("new", "i1", 2)
    r.rate("new", "unseen", 5)
    assert r.recommend("u0").items[0].score == 20.4
    assert {(each.item, each.score) for each in r.recommend("new").items} == {
        (f"i{k}", 20.2) for k in (0, 2, 3, 4)
    }
    add(r, 5)
    assert fitted_size(r.recommend("u0")) == 27


def test_forget_brings_the_next_fit_forward():
    r = loaded(refit_share=100)
    r.recommend("u0")
    r.forget("u4")
    assert fitted_size(r.recommend("u0")) == 16


def test_a_failed_fit_keeps_the_previous_one():
    r = loaded()
    order("raise")
    with pytest.raises(PluginError, match="model 'steered' failed: KeyError: 'oops'"):
        r.recommend("u0")
    order("")
    add(r, 1)
    assert fitted_size(r.recommend("u0")) == 21
    order("raise")
    add(r, 5, "more")
    assert fitted_size(r.recommend("u0")) == 21
    assert "oops" in state(r).error


def test_a_background_fit_sees_a_frozen_view_and_is_refitted_in_time(background):
    order("wait")
    r = background(refit_share=100, refit_interval=0)
    add(r, 2)
    answer = r.recommend("u0")
    assert fitted_size(answer) is None
    assert "first fit of steered is not ready" in answer.note
    assert state(r).fitting
    order("")
    assert until(lambda: fitted_size(r.recommend("u0"))) == 20
    until(lambda: fitted_size(r.recommend("u0")) == 22)


@pytest.mark.parametrize(
    ("orders", "reason"),
    [
        ("raise", "model 'steered' failed: KeyError: 'oops'"),
        ("segfault", "ended by signal 11"),
        ("killed", "as when memory runs out"),
        ("vanish", "exited with status 0 before the fit was done"),
        ("lambda", "the fit of model 'steered' cannot be pickled"),
        ("data", "it keeps the `Data`"),
        ("nothing", "has no `score`"),
    ],
)
def test_a_failed_background_fit_says_why(background, orders, reason):
    order(orders)
    r = background()
    assert reason in until(lambda: state(r).error)
    with pytest.raises(PluginError, match=reason):
        r.recommend("u0")
    assert r.recommend("u0", model="popular").items


def test_a_model_that_no_other_process_can_import_says_so(background):
    class Local(Model):
        name = "steered"

        def fit(self, data): ...

    class Plugin:
        @hookimpl
        def streamrec_models(self):
            return [Local]

    r = background(plugins=[Plugin()])
    assert "model 'steered' cannot be pickled" in until(lambda: state(r).error)


@needs_proc
def test_what_a_fit_started_ends_with_it(background):
    order("fork")
    r = background()
    assert until(lambda: fitted_size(r.recommend("u0"))) == 20
    until(lambda: not fitting_processes())


@needs_proc
def test_closing_ends_a_fit_and_what_it_started(background):
    order("fork and wait")
    with closing(background()):
        until(lambda: len(fitting_processes()) == 2)
    until(lambda: not fitting_processes())


@needs_proc
def test_a_fit_whose_model_is_no_longer_configured_holds_up_no_other(background):
    order("wait")
    r = background()
    until(fitting_processes)
    r.set_pipelines({"recommend": {"model": "bad:how=well"}})
    assert not fitting_processes()
    assert until(lambda: fitted_size(r.recommend("u0"))) == 20


def test_trying_many_models_during_a_fit_stops_nothing(background, monkeypatch):
    monkeypatch.setattr("streamrec.engine.models.fits.MAX_UNCONFIGURED", 1)
    r = background(pipelines={})
    order("wait")
    for model in ("steered", "bad:how=well", "steered"):
        assert fitted_size(r.recommend("u0", model=model)) is None
    order("")
    assert until(lambda: fitted_size(r.recommend("u0", model="steered"))) == 20


@needs_proc
def test_a_background_fit_ends_at_the_timeout(background):
    order("wait")
    r = background(fit_timeout=0.2)
    assert "needs more than fit_timeout (0.2 s)" in until(lambda: state(r).error)
    assert not fitting_processes()


def test_a_fit_in_the_query_ends_at_the_timeout():
    with pytest.raises(DeadlineError, match="raise fit_timeout"):
        loaded(fit_timeout=1e-9).recommend("u0")


def test_an_experiment_makes_way_for_a_configured_model(background):
    r = background(pipelines={"recommend": {"model": "bad:how=well"}})
    until(lambda: fitted_size(r.recommend("u0")))
    order("wait")
    r.recommend("u0", model="steered")
    r.forget("u4")
    until(lambda: fitted_size(r.recommend("u0")) == 16)
    assert [model.configured for model in r.summary().models] == [True, False]


def test_a_failed_experiment_starts_again_only_for_a_new_query(background, monkeypatch):
    monkeypatch.setattr("streamrec.engine.models.fits.RETRY_SECONDS", 0)
    order("wait")
    r = background(pipelines={}, fit_timeout=0.05)
    r.recommend("u0", model="steered")
    until(lambda: state(r).error)
    for slot in r._schedule.slots.values():
        slot.rest_until = 0
    assert not state(r).fitting
    with pytest.raises(DeadlineError):
        r.recommend("u0", model="steered")
    assert state(r).fitting
