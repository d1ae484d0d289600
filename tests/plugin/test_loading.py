"""Living with installed plugins that are broken, clash or are blocked."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from threading import Event
from types import ModuleType, SimpleNamespace

import pytest

from streamrec import Recommender
from streamrec.errors import PluginError, QueryError, SettingsError
from streamrec.plugin import hookimpl
from streamrec.plugin.registry import _warn_once
from streamrec.testing import check_component
from tests.plugin.sources import OVERLAP

BROKEN = {
    "import": ("import not_there", "ModuleNotFoundError: No module named 'not_there'"),
    "syntax": ("def", "SyntaxError"),
    "exit": ("raise SystemExit(3)", "SystemExit: 3"),
    "no hook": ("", "no function marked with @hookimpl"),
    "version": (OVERLAP + "STREAMREC_API = 2", "API 2, but this streamrec has 1"),
    "misspelt": (OVERLAP.replace("_similarities", "_similarity"), "mean 'streamrec_similarities'"),
    "unmarked": (OVERLAP + "def streamrec_models(): ...", "`streamrec_models` is not marked"),
    "hook raises": (OVERLAP.replace("[Overlap]", "1 / 0"), "ZeroDivisionError"),
    "no return": (OVERLAP.replace("return [Overlap]", "pass"), "must return a list"),
    "no list": (OVERLAP.replace("[Overlap]", "Overlap"), "must return a list"),
    "instance": (OVERLAP.replace("[Overlap]", "[Overlap()]"), "not a subclass of Similarity"),
    "kind": (OVERLAP.replace("_similarities", "_models"), "not a subclass of Model"),
    "nameless": (OVERLAP.replace('"overlap"', '"a:b"'), "needs a `name`"),
    "abstract": (OVERLAP.replace("def score", "def scores"), "lacks the method `score`"),
    "gives": (OVERLAP + "Overlap.gives = 'ratings'", "must set `gives`"),
    "built in": (OVERLAP.replace('"overlap"', '"cosine"'), "'cosine' is built in"),
}


@pytest.fixture(autouse=True)
def _as_in_a_new_process():
    _warn_once.cache_clear()


def loaded(**settings):
    r = Recommender(**settings)
    r.rate_many(["ann", "bob", "bob"], ["Alien", "Alien", "Moon"], [5, 5, 4], [1, 2, 3])
    return r


def nearest(r, similarity):
    return [
        (each.id, each.similarity) for each in r.similar("Alien", similarity=similarity).neighbors
    ]


def test_an_installed_plugin_is_listed_and_changes_nothing_until_it_is_chosen(site):
    before = loaded().recommend("ann")
    site.add("good", OVERLAP, version="2.5")
    r = loaded()
    (info,) = (each for each in r.plugins().components if each.name == "overlap")
    assert (info.kind, info.distribution, info.version) == ("similarity", "acme-good", "2.5")
    assert info.summary == "Shared raters."
    assert {each.name: each.default for each in info.options} == {
        "shrink": 10,
        "min_support": 1,
        "times": 1,
    }
    assert r.recommend("ann") == before
    assert nearest(r, "overlap:shrink=0,times=3") == [("Moon", 3)]


@pytest.mark.parametrize(("source", "reason"), BROKEN.values(), ids=BROKEN)
def test_a_broken_plugin_costs_one_warning_until_it_is_chosen(site, caplog, source, reason):
    site.add("bad", source)
    site.add("good", OVERLAP.replace('"overlap"', '"fine"'))
    loaded()
    r = loaded()
    assert nearest(r, "fine:shrink=0") == [("Moon", 1)]
    (warning,) = caplog.messages
    assert "'bad' (acme-bad)" in warning
    assert reason in warning
    (failure,) = r.plugins().failed
    assert (failure.plugin, failure.distribution) == ("bad", "acme-bad")
    assert reason in failure.reason

    with pytest.raises(QueryError, match="acme-bad") as refusal:
        nearest(r, "overlap")
    assert reason in str(refusal.value)
    with pytest.raises(SettingsError, match=r"\[pipelines.predict\].*acme-bad"):
        Recommender(pipelines={"predict": {"similarity": "overlap"}})


def test_a_component_named_as_its_broken_plugin_is_not_taken_for_a_typo(site):
    site.add("cosines", "import not_there")
    with pytest.raises(QueryError, match=r"^similarity 'cosines' is not available: .*not_there'$"):
        nearest(loaded(), "cosines")


def test_a_broken_plugin_that_is_passed_in_is_an_error():
    with pytest.raises(PluginError, match="plugin 'mine': it has no function"):
        Recommender(plugins=[ModuleType("mine")])


def test_an_installed_plugin_may_also_be_passed_in(site):
    site.add("good", OVERLAP)
    r = loaded(plugins=[__import__("acme_good")])
    assert nearest(r, "overlap:shrink=0") == [("Moon", 1)]


def test_a_clash_is_an_error_that_blocking_resolves(site):
    site.add("one", OVERLAP)
    site.add("two", OVERLAP.replace("= 1.0", "= 2.0"))
    r = loaded()
    with pytest.raises(PluginError, match=r"offered by acme-one and acme-two.*blocked_plugins"):
        nearest(r, "overlap")
    assert [failure.plugin for failure in r.plugins().failed] == ["one", "two"]
    assert nearest(loaded(blocked_plugins=["one"]), "overlap:shrink=0") == [("Moon", 2)]


@pytest.mark.parametrize("name", ["noisy", "acme-noisy", "Acme_Noisy", "acme.noisy"])
def test_a_blocked_plugin_is_never_imported(site, name):
    site.add("noisy", OVERLAP)
    r = loaded(blocked_plugins=[name])
    with pytest.raises(QueryError, match="blocked_plugins hides"):
        nearest(r, "overlap")
    assert "acme_noisy" not in sys.modules


def test_a_half_installed_plugin_stops_nothing(site):
    (site.add("good", OVERLAP) / "METADATA").unlink()
    assert nearest(loaded(), "overlap:shrink=0") == [("Moon", 1)]


def test_what_a_plugin_prints_as_it_loads_is_not_a_result(site, capsys):
    site.add("chatty", OVERLAP + "print('hello')")
    loaded()
    assert capsys.readouterr() == ("", "hello\n")


@pytest.mark.parametrize(
    "option", ["list[int] = [1]", "list[int] = Field(default_factory=list)", "np.ndarray = None"]
)
def test_an_unusable_option_fails_only_its_component(site, option):
    site.add("odd", OVERLAP.replace("float = 1.0", option))
    r = loaded()
    assert "acme-odd" in json.dumps(asdict(r.plugins()))
    with pytest.raises(PluginError, match="'overlap' has faulty options"):
        nearest(r, "overlap")


def test_the_checks_run_on_a_class_whose_name_is_installed_too(site):
    site.add("old", OVERLAP.replace("self.times", "np.inf"))
    with pytest.raises(AssertionError, match="infinite"):
        check_component(__import__("acme_old").Overlap)
    new = ModuleType("new")
    exec(OVERLAP, vars(new))
    check_component(new.Overlap)


def test_plugins_that_load_on_two_threads_leave_stdout_as_it_was():
    entered, may_leave = [Event(), Event()], [Event(), Event()]

    def load(turn):
        def streamrec_models():
            entered[turn].set()
            assert may_leave[turn].wait(60)
            return []

        Recommender(plugins=[SimpleNamespace(streamrec_models=hookimpl(streamrec_models))])

    stdout, loads = sys.stdout, []
    with ThreadPoolExecutor(2) as threads:
        for turn in range(2):
            loads.append(threads.submit(load, turn))
            assert entered[turn].wait(60)
        for turn in range(2):
            may_leave[turn].set()
            loads[turn].result()
    assert sys.stdout is stdout
