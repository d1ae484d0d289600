"""Sound components pass the conformance checks, and each check catches its own fault."""

import re
import subprocess
import sys

import numpy as np
import pytest

from streamrec import builtin
from streamrec.builtin.combiners import WeightedAverage
from streamrec.builtin.selectors import TopK
from streamrec.builtin.similarities import Cosine, Jaccard, Nearby, Pearson
from streamrec.plugin import COUNT, SUM_X, SUM_XX, SUM_XY, ItemScores
from streamrec.plugin.hooks import KINDS
from streamrec.testing import (
    check_component,
    metric_checks,
    model_checks,
    reranker_checks,
    shared_checks,
    similarity_checks,
)
from tests.testing import wrong
from tests.testing.wrong import combiner, metric, model, reranker, selector, similarity

BUILT_IN = [component for hook in KINDS for component in getattr(builtin, hook)()]


def means(data):
    return np.array(data.items.mean)


FAULTS = [
    ("ordinary ratings", similarity(lambda p: p[COUNT] * np.nan), "no evidence at all"),
    ("ordinary ratings", similarity(lambda p: p[COUNT][1:]), "not an array of"),
    ("ordinary ratings", similarity(lambda p: p[SUM_XY]), "does not declare"),
    ("ordinary ratings", selector(lambda c: c.similarity), "booleans"),
    ("ordinary ratings", wrong.refusing_below(9999), "it needs 9999 ratings"),
    ("empty input", wrong.NeedsLevels, "with no ratings"),
    ("one co-rater", similarity(lambda p: 1 / (p[COUNT] - 1)), "infinite"),
    ("zero variance", similarity(wrong.by_inverse_variance, SUM_X, SUM_XX), "all ratings equal"),
    ("tiny data", model(lambda d: ItemScores(means(d) + means(d)[1])), "one rating"),
    ("other scales", combiner(lambda n: n.sum(1 / n.rating)), "0 to 10"),
    ("unknown ids", model(lambda d: wrong.NeedsAProfile(means(d))), "zero-size"),
    ("inputs unchanged", similarity(wrong.in_place), "writes to its input"),
    ("inputs unchanged", model(lambda d: wrong.Overwrites(means(d)), True), "were different"),
    ("batch equals single", similarity(lambda p: p[COUNT] / p[COUNT].max()), "alone"),
    ("batch equals single", selector(lambda c: c.similarity > c.similarity.mean()), "alone"),
    ("batch equals single", combiner(lambda n: 3 + wrong.share_of_the_best(n)), "alone"),
    ("batch equals single", combiner(wrong.share_of_the_best, "score"), "alone"),
    ("batch equals single", model(lambda d: wrong.ComparesItems(means(d))), "alone"),
    ("streamed equals fresh", similarity(lambda p: p[wrong.IMPURE], wrong.IMPURE), "afresh"),
    ("streamed equals fresh", selector(wrong.first_by_position), "afresh"),
    ("repeatable", similarity(lambda p: np.random.default_rng().random(len(p))), "asked again"),
    ("repeatable", model(lambda d: ItemScores(means(d) + next(wrong.CALLS))), "in another"),
    ("fold-in", model(lambda d: wrong.ByNumber(np.array(d.users.mean), False)), "after the fit"),
    ("fold-in", model(lambda d: wrong.ByNumber(np.array(d.users.mean), True)), "known user"),
    ("fit pickles", model(wrong.Keeps), "keeps the `Data`"),
    ("fit pickles", model(wrong.local_fit), "local"),
    ("fit pickles", model(lambda d: wrong.ForgetsWhenPickled(means(d))), "once pickled"),
    ("ordinary ratings", reranker(lambda r: []), "no evidence at all"),
    ("ordinary ratings", reranker(lambda r: [(0, 1.0), (0, 1.0)]), "an item twice"),
    ("ordinary ratings", reranker(lambda r: [(0, np.nan)]), "not a finite number"),
    ("ordinary ratings", reranker(wrong.unchanged, extra_items=lambda *_: [-1]), "item numbers"),
    ("streamed equals fresh", reranker(wrong.by_number), "afresh"),
    ("later windows", reranker(wrong.counting_from_the_top), "indexes from 0 to"),
    ("pages agree", reranker(wrong.rotating), "page by page"),
    ("explanations", reranker(wrong.unchanged, explain=lambda *_: [1 / 0]), "ZeroDivisionError"),
    ("one direction", similarity(wrong.assumes_runs_on_the_left), "from the similarities"),
    ("mirrored by user", similarity(lambda p: p[COUNT] / len(p.data.users)), "pairs.n_users"),
    ("ordinary ratings", metric(lambda lists: lists.users * np.nan), "no value"),
    ("short lists", metric(lambda t: t.data.items.count[t.items].sum(axis=1)), "padding"),
    ("batch equals single", metric(lambda t: t.hits.sum(axis=1) - t.hits.mean()), "alone"),
    ("repeatable", metric(lambda lists: lists.users + next(wrong.CALLS)), "asked again"),
]


@pytest.mark.parametrize("component", BUILT_IN, ids=lambda each: f"{each.kind}-{each.name}")
def test_every_built_in_component_conforms(component):
    check_component(component)


@pytest.mark.parametrize(
    ("component", "options"),
    [
        (Cosine, {"over": "co-raters"}),
        (Pearson, {"center": "overall", "min_support": 1}),
        (TopK, {"k": 2, "negative": True}),
        (wrong.Sound, {}),
        (wrong.Both, {}),
        (wrong.refusing_below(10), {}),
        (model(wrong.by_user_records), {}),
        (model(wrong.by_categories), {}),
    ],
)
def test_sound_variations_conform(component, options):
    check_component(component, **options)


@pytest.mark.parametrize(("check", "component", "reason"), FAULTS, ids=[row[0] for row in FAULTS])
def test_a_fault_fails_its_check(check, component, reason):
    with pytest.raises(AssertionError, match=f"'{check}'.*{re.escape(reason)}"):
        check_component(component)


def test_every_check_has_a_fault_that_proves_it():
    assert {check for check, *_ in FAULTS} == {
        *shared_checks.CHECKS,
        *metric_checks.CHECKS,
        *model_checks.CHECKS,
        *similarity_checks.CHECKS,
        *reranker_checks.CHECKS,
    }


def test_only_the_failed_checks_are_named():
    with pytest.raises(AssertionError) as failure:
        check_component(model(wrong.Keeps))
    title, line = str(failure.value).splitlines()
    assert title == "model 'wrong' fails these checks:"
    assert line.startswith("  'fit pickles': ")


def test_a_fault_in_predicting_many_cells_is_found():
    with pytest.raises(AssertionError, match="'batch equals single': predict"):
        check_component(wrong.Both, spread=0.01)


def test_a_fault_that_shows_only_by_user_is_found():
    by_item_only = similarity(lambda p: p[COUNT] / (p.left.ids[0][0] == "i"))
    with pytest.raises(AssertionError, match="infinite"):
        check_component(by_item_only)


@pytest.mark.parametrize(
    ("component", "options", "reason"),
    [
        (TopK, {"kk": 3}, "unknown option 'kk'"),
        (TopK(), {}, "pass a subclass"),
        (type("Mine", (Jaccard,), {}), {}, "'jaccard' is built in"),
    ],
)
def test_what_cannot_be_loaded_says_why(component, options, reason):
    with pytest.raises(AssertionError, match=f"'loads'.*{reason}"):
        check_component(component, **options)


def test_a_particular_component_is_given_the_parts_that_it_needs():
    class Particular(WeightedAverage):
        name = "particular"

        def objection(self, usage):
            return None if isinstance(usage.similarity, Nearby) else "it needs nearby"

    with pytest.raises(AssertionError, match="it needs nearby; pass the parts"):
        check_component(Particular)
    check_component(Particular, {"similarity": "nearby"})


def test_the_checks_need_no_pytest():
    code = "import sys, streamrec.testing; sys.exit('pytest' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
