from collections import Counter, defaultdict
from fractions import Fraction
from itertools import combinations

import numpy as np
import pytest
from streamrec_rules import AdaptiveRules, NeighborRules, Rules, kernels

from streamrec import Recommender
from streamrec.deadlines import Deadline
from streamrec.errors import DeadlineError, QueryError
from streamrec.testing import check_component
from tests.plugins import twin

AMONG_NEIGHBORS = {"by": "user", "combiner": "neighbor-rules"}


def engine_of(baskets, **settings):
    """Users are named by their place in the list."""
    engine = Recommender(**settings)
    users, items = zip(*((u, item) for u, each in enumerate(baskets) for item in each), strict=True)
    engine.rate_many(users, items, None)
    return engine


def generated(seed, users=150, items=14, dislikes=True):
    """An engine with likes and dislikes from two tastes, and each user's basket."""
    random, engine = np.random.default_rng(seed), Recommender()
    taste = np.where(np.arange(users)[:, None] % 2 == np.arange(items) % 2, 1, 0.3)
    who, what = np.nonzero(random.random((users, items)) < taste * np.linspace(0.9, 0.05, items))
    stars = random.choice([1, 3, 4, 5], len(who), p=[0.1, 0.1, 0.4, 0.4])
    engine.rate_many(who, what, stars)
    members = np.array([f"dislikes {i}" if s == 1 else i for i, s in zip(what, stars, strict=True)])
    counted = (stars >= 4) | ((stars == 1) & dislikes)
    return engine, [set(members[(who == u) & counted].tolist()) for u in range(users)]


def brute_force(baskets, fewest, confidence, max_body=2):
    """(body, head) -> (count, support, confidence, lift)"""
    counts = Counter(
        frozenset(items)
        for basket in baskets
        for size in range(1, max_body + 2)
        for items in combinations(basket, size)
    )
    found = {}
    for items, count in counts.items():
        for head in items if len(items) > 1 and count >= fewest else ():
            sure = Fraction(count, counts[items - {head}])
            if sure >= Fraction(str(confidence)):
                lift = sure * len(baskets) / counts[frozenset([head])]
                found[items - {head}, head] = count, count / len(baskets), float(sure), float(lift)
    return found


def listed(engine, model, **filters):
    rows = engine.describe(model, 10_000, **filters).rows
    measures = ("count", "support", "confidence", "lift")
    found = {
        (frozenset(row["if"].split(" & ")), row["then"]): tuple(row[name] for name in measures)
        for row in rows
    }
    assert len(found) == len(rows)
    return found


def scores(engine, user, **choices):
    found = engine.recommend(user, 100, **choices).items
    return {each.item: each.score for each in found if each.source != "trending"}


def fired(engine, user, basket, rules):
    rated, by_head = {each.item for each in engine.history(user)}, defaultdict(list)
    for (body, head), (_, support, confidence, _) in rules.items():
        if body <= basket and head.removeprefix("dislikes ") not in rated:
            by_head[head].append((confidence, support))
    return by_head


def best_scores(by_head):
    best = {head: max(rules)[0] + 1e-5 * max(rules)[1] for head, rules in by_head.items()}
    return net(best)


def net(by_head):
    """Each item's score for a like less that for a dislike, where that is above 0."""
    items = [head for head in by_head if not head.startswith("dislikes")]
    left = {item: by_head[item] - by_head.get(f"dislikes {item}", 0) for item in items}
    return pytest.approx({item: score for item, score in left.items() if score > 0}, abs=2e-9)


@pytest.mark.parametrize("component", [Rules, AdaptiveRules, NeighborRules])
def test_conforms(component):
    check_component(component)


def test_the_readme_is_true():
    twin.run_readme(__file__)


def test_the_measures_of_five_baskets():
    rules = listed(engine_of(["AB", "AB", "AC", "B", "C"]), "rules:confidence=0")
    assert rules[frozenset("A"), "B"] == pytest.approx((2, 0.4, 0.667, 1.111), abs=1e-3)
    assert rules[frozenset("A"), "C"][3] == pytest.approx(0.833, abs=1e-3)


@pytest.mark.parametrize(
    ("support", "confidence", "lift", "max_body"),
    [(0.02, 0.5, 0, 2), (0, 0, 0, 1), (0.03, 0.3, 1.25, 3), (0.01, 0.7, 0, 4)],
)
def test_rules_equal_brute_force(support, confidence, lift, max_body):
    engine, likes = generated(max_body)
    baskets = [basket for basket in likes if basket]
    every = brute_force(baskets, support * len(baskets), confidence, max_body)
    expected = {rule: measures for rule, measures in every.items() if measures[3] >= lift}
    model = f"rules:{support=},{confidence=},{lift=},{max_body=}"
    assert max(len(body) for body, _ in expected) == max_body
    assert listed(engine, model) == expected
    for user, basket in enumerate(likes[:30]):
        found = scores(engine, user, model=model)
        assert found == best_scores(fired(engine, user, basket, expected))


@pytest.mark.parametrize("model", ["rules", "adaptive-rules"])
def test_rules_use_and_predict_dislikes(model):
    rows = [[1, 5, None]] * 4 + [[5, 1, 5]] * 4 + [[None, 5, 5]] * 5
    engine = twin.loaded(twin.from_rows([*rows, [1], [5, None, 5]]))
    (found,) = engine.recommend(13, 1, model=model, explain=True).items
    assert (found.item, found.because[0].id) == ("B", "A")
    assert found.because[0].text.startswith("dislikes A → B")
    assert (frozenset("A"), "dislikes B") in listed(engine, model, item="B")
    assert "B" not in scores(engine, 14, model=model)
    assert "B" in scores(engine, 14, model=f"{model}:dislikes=false")


def test_a_search_that_cannot_end_in_time_does_not_begin(monkeypatch):
    engine = engine_of([range(10_000), range(5000)])
    monkeypatch.setattr(kernels, "search", lambda *_: pytest.fail("the search has begun"))
    options = AMONG_NEIGHBORS | {"combiner": "neighbor-rules:max_body=3,min_count=1"}
    with pytest.raises(DeadlineError):
        Deadline(3600, "late").run(lambda: engine.recommend(1, **options))


def test_a_long_search_among_neighbors_stops_at_the_deadline(monkeypatch):
    monkeypatch.setattr("streamrec_rules.neighbors.WORDS_AT_ONCE", 1)
    engine, searches, search = engine_of(["ABCD"] * 5 + ["ABC"]), [], kernels.search
    deadline = Deadline(600, "late")

    def search_and_run_out(*given):
        searches.append(search(*given))
        deadline.abandon()

    monkeypatch.setattr(kernels, "search", search_and_run_out)
    with pytest.raises(DeadlineError):
        deadline.run(lambda: engine.recommend(5, **AMONG_NEIGHBORS))
    assert len(searches) == 1


def test_a_rule_exactly_at_both_thresholds_counts():
    engine = engine_of(["AB"] * 7 + ["A"] * 93)
    assert (frozenset("A"), "B") in listed(engine, "rules:support=0.07,confidence=0.07")


def test_a_lift_out_of_reach_leaves_no_rules():
    assert listed(generated(0)[0], "rules:lift=1e12") == {}


def test_rules_are_listed_best_first_and_filtered():
    engine, _ = generated(0)
    rules = listed(engine, "rules")
    order = [(confidence, support) for _, support, confidence, _ in rules.values()]
    assert order == sorted(order, reverse=True)
    wanted = {
        (body, head): measures
        for (body, head), measures in rules.items()
        if {"3", "dislikes 3"} & {*body, head} and len(body) == 2 and measures[3] >= 1.5
    }
    assert wanted
    assert listed(engine, "rules", item=3, at_least={"lift": 1.5, "size": 2}) == wanted


@pytest.mark.parametrize(
    ("support", "fewest", "most", "max_body"), [(0.1, 3, 8, 2), (0.05, 10, 100, 3), (1, 1, 1, 2)]
)
def test_adaptive_rules_are_each_heads_best_supported(support, fewest, most, max_body):
    engine, likes = generated(5)
    baskets = [basket for basket in likes if basket]
    every = brute_force(baskets, 2, 0.4, max_body)
    model = f"adaptive-rules:{support=},min_rules={fewest},max_rules={most},{max_body=}"
    kept = listed(engine, model := f"{model},confidence=0.4")
    assert kept.items() <= every.items()
    for head in {head for _, head in every}:
        own, all_ = (
            sorted((m[:3] for (_, y), m in rules.items() if y == head), reverse=True)
            for rules in (kept, every)
        )
        threshold = min(support * len(baskets), all_[:fewest][-1][0])
        assert own == [measures for measures in all_ if measures[0] >= threshold][:most]
    for user, basket in enumerate(likes[:30]):
        by_head = fired(engine, user, basket, kept)
        summed = {head: sum(c * s for c, s in rules) for head, rules in by_head.items()}
        assert scores(engine, user, model=model) == net(summed)


def test_a_rare_head_gets_rules_only_with_adaptive_support():
    engine = engine_of(["AB"] * 297 + ["XY"] * 3 + ["X"])
    assert scores(engine, 300, model="rules") == {}
    assert list(scores(engine, 300, model="adaptive-rules")) == ["Y"]


def test_adaptive_ties_do_not_depend_on_the_order_of_arrival():
    baskets = [sorted(basket) for basket in generated(1)[1]]
    backwards = [basket[::-1] for basket in baskets[::-1]]
    model = "adaptive-rules:min_rules=2,max_rules=2,confidence=1"
    assert listed(engine_of(baskets), model) == listed(engine_of(backwards), model) != {}


def test_a_minority_member_gets_the_minoritys_rule():
    engine = engine_of(["AC"] * 200 + ["ABM"] * 60 + ["AM"])
    assert list(scores(engine, 260, **AMONG_NEIGHBORS)) == ["B"]
    assert engine.recommend_for(["A"], model="rules").items[0].item == "C"


def test_neighbors_who_rated_no_target_count_against_a_rule():
    engine = engine_of(["AB"] * 3 + ["A"] * 3)
    assert scores(engine, 5, **AMONG_NEIGHBORS) == {"B": pytest.approx(0.6, abs=1e-4)}


@pytest.mark.parametrize(("k", "max_body"), [(12, 1), (50, 2), (90, 3)])
def test_neighbor_rules_equal_brute_force(k, max_body, monkeypatch):
    monkeypatch.setattr("streamrec_rules.neighbors.WORDS_AT_ONCE", 50)  # several calls a search
    engine, likes = generated(7, dislikes=False)
    near = {"by": "user", "similarity": "jaccard", "selector": "all"}
    answers = 0
    for user, basket in enumerate(likes[:20]):
        baskets = [likes[int(each.id)] for each in engine.similar(user, k, **near).neighbors]
        found = scores(engine, user, combiner=f"neighbor-rules:{k=},{max_body=}", **near)
        rules = brute_force(baskets, 3, 0.5, max_body)
        assert found == best_scores(fired(engine, user, basket, rules))
        answers += len(found)
    assert answers


@pytest.mark.parametrize(
    ("choices", "shown"),
    [({"model": "rules"}, 3), ({"model": "adaptive-rules"}, 3), (AMONG_NEIGHBORS, 1)],
)
def test_explanations_show_the_rules_that_fired(choices, shown):
    engine = engine_of(["ABC"] * 6 + ["A", "B", "AB"])
    (best,) = engine.recommend(8, explain=True, **choices).items
    rules = [each.text.partition(" (")[0] for each in best.because]
    assert sorted(rules, key=len, reverse=True) == ["A & B → C", "A → C", "B → C"][:shown]
    assert sum(each.weight for each in best.because) == pytest.approx(best.score)


def test_too_many_rules_are_refused():
    engine = engine_of([range(300)] * 2, fit_memory="5MB")
    with pytest.raises(QueryError, match=r"`support`.*fit_memory"):
        engine.recommend(0, model="rules")
    assert len(listed(engine, "adaptive-rules:max_rules=10")) == 3000


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"combiner": "neighbor-rules"}, "set `by` to user"),
        ({"model": "adaptive-rules:max_rules=5"}, "must not exceed max_rules"),
    ],
)
def test_nonsense_is_refused(choices, message):
    with pytest.raises(QueryError, match=message):
        engine_of(["AB"]).recommend(0, **choices)
