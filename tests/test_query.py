"""The declared options: how they are read, a pipeline's defaults, and that none is ignored."""

import subprocess
import sys
import warnings

import numpy as np
import pytest
from pydantic_core import to_jsonable_python

from streamrec import Client, Recommender, query
from streamrec.api.replies import REPLIES
from streamrec.engine.query.answers import SHORT_QUERIES
from streamrec.engine.query.batches import LONG_QUERIES
from streamrec.engine.shards.recommender import ShardedRecommender
from streamrec.errors import QueryError, SettingsError
from streamrec.query.options import LIST_OPTIONS, N
from streamrec.settings import load_settings

ARGUMENTS = {
    query.RECOMMEND: ["0"],
    query.TRENDING: [],
    query.SIMILAR: ["1"],
    query.PREDICT: ["0", "2"],
    query.RECOMMEND_MANY: [["0", "1"]],
    query.PREDICT_MANY: [["0", "0", "nobody"], ["2", "1", "2"]],
    query.SIMILAR_MANY: [["1", "2"]],
}
# For each option, a value that changes any answer of which the option is a part.
TELLING = {
    "n": 2,
    "offset": 1,
    "categories": "Odd",
    "exclude_categories": "Odd",
    "candidates": ["3", "4", "29"],
    "exclude": [str(item) for item in range(3, 25)],
    "filter": "price < 10",
    "vars": {"limit": 10},
    "boost": {"price > 20": 50},
    "pin": {"29": 1},
    "max_per": {"category": 1},
    "explore": 0.5,
    "fields": "price",
    "events": "rate",
    "exclude_seen": "view",
    "keep_seen": True,
    "diversity": 0.9,
    "explain": True,
    "pipeline": "other",
    "similarity": "jaccard",
    "selector": "top-k:k=1",
    "combiner": "weighted-average",
    "by": "user",
    "history": 1,
    "model": "baseline",
    "blend": {"popular": 5},
    "fallback": "baseline:damping=0",
    "reranker": "diversity:strength=0.9",
}
# These have tests of their own: two say whom a list is for, `vars` needs a filter, and the
# last is a permission.
NOT_COMPARED = {"user", "items", "vars", "max_staleness"}
NO_EVIDENCE = {"selector": "threshold:min=1", "blend": {}}
OTHER = {"other": {"similarity": "cosine", "n": 3}}


def shop(pipelines=OTHER):
    rng, recommender = np.random.default_rng(0), Recommender(pipelines=pipelines)
    users, items = np.nonzero(rng.random((40, 29)) < 0.3)
    times = rng.integers(0, 10**6, len(users))
    recommender.rate_many(users, items, rng.integers(1, 6, len(users)), times)
    recommender.track_many(users[::3], (items[::3] + 1) % 29, "view", times[::3])
    for item in range(30):
        recommender.upsert_item(item, categories="Odd" if item % 2 else "Even", price=item)
    return recommender


@pytest.fixture(scope="module")
def engine():
    return shop()


def ask(engine, kind, **options):
    """The answer as plain data, and apart from it all that was said about it."""
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        answer = getattr(engine, kind.name)(*ARGUMENTS[kind], **options)
    plain = to_jsonable_python(answer, fallback=np.ndarray.tolist)
    note = plain.pop("note", None) if isinstance(plain, dict) else None
    return plain, " ".join([note or "", *(str(each.message) for each in warned)])


@pytest.mark.parametrize("kind", ARGUMENTS, ids=lambda kind: kind.name)
def test_no_option_that_a_query_accepts_is_ignored(engine, kind):
    for name in kind.options.keys() - kind.required - NOT_COMPARED:
        if (kind, name) == (query.TRENDING, "fallback"):
            continue  # the trending model scores every item, so no fallback is ever needed
        if "similar" in kind.name and name == "fallback":
            continue  # it serves only items without neighbours
        if (kind.pipeline, name) == ("predict", "blend") or (
            name == "model" and "similar" in kind.name
        ):
            with pytest.raises(QueryError, match=r"gives ratings|has no neighbours"):
                ask(engine, kind, **{name: TELLING[name]})
            continue
        shared = NO_EVIDENCE if name == "fallback" else {}
        usual, _ = ask(engine, kind, **shared)
        answer, said = ask(engine, kind, **shared, **{name: TELLING[name]})
        if name in kind.unused:
            assert (answer, f"`{name}` cannot change this answer" in said) == (usual, True), name
        else:
            assert answer != usual, name


@pytest.mark.parametrize("kind", ARGUMENTS, ids=lambda kind: kind.name)
def test_an_option_of_another_query_is_refused(engine, kind):
    for name in TELLING.keys() - kind.options.keys():
        with pytest.raises(QueryError, match=f"unknown option '{name}'"):
            ask(engine, kind, **{name: TELLING[name]})


def test_history_is_pointed_out_where_a_model_answers():
    engine = shop({"top": {"model": "popular"}})
    assert "`history` cannot change" in engine.recommend(0, pipeline="top", history=2).note
    assert engine.recommend(0, history=20).note is None


@pytest.mark.parametrize("option", [N, *LIST_OPTIONS], ids=lambda option: option.name)
def test_a_pipelines_default_is_the_option_given(engine, option):
    given = {option.name: TELLING[option.name]}
    named, usual, bare = shop({"widget": given}), shop({"recommend": given}), shop({"widget": {}})
    for kind in ARGUMENTS:
        expected = given if option.name in kind.options.keys() - kind.unused else {}
        assert ask(named, kind) == ask(engine, kind)
        if kind.pipeline == "recommend":
            assert ask(usual, kind) == ask(engine, kind, **expected), kind.name
        answer, said = ask(bare, kind, pipeline="widget", **expected)
        if kind is query.SIMILAR and not expected:
            said = f"the pipeline's `{option.name}` cannot change this answer"
        assert ask(named, kind, pipeline="widget") == (answer, said), kind.name


def test_a_query_replaces_its_pipelines_defaults(engine):
    widget = shop({"recommend": {"n": 2, "categories": "Odd", "keep_seen": True}})
    assert widget.recommend(0, 7, categories=[], keep_seen=False) == engine.recommend(0, 7)
    even = engine.recommend(0, 2, categories="Even", keep_seen=True)
    assert widget.recommend(0, categories="Even", keep_seen=None) == even


def test_a_pipelines_filters_do_not_apply_to_users(engine):
    widget = shop({"recommend": {"n": 3, "categories": "Odd"}})
    assert widget.similar(0, by="user") == engine.similar(0, 3, by="user")


def test_a_batch_explains_as_single_queries_do(engine):
    singly = [
        found.because for user in (0, 1) for found in engine.recommend(user, explain=True).items
    ]
    assert engine.recommend_many([0, 1], explain=True)["because"].tolist() == singly


def test_a_batch_of_neighbours_is_filtered_and_paged_as_single_queries_are(engine):
    page = {"n": 3, "offset": 2, "categories": "Odd"}
    singly = [found.id for item in (4, 1, 4) for found in engine.similar(item, **page).neighbors]
    assert engine.similar_many([4, "nothing", 1, 4], **page)["neighbor"].tolist() == singly
    assert len(singly) == 9


@pytest.mark.parametrize(
    ("name", "forms", "checked"),
    [
        ("n", [3, "3", 3.0, np.int64(3)], 3),
        ("keep_seen", [True, "true", "1", np.True_], True),
        ("keep_seen", [False, "False", 0], False),
        ("diversity", [0.5, "0.5", np.float32(0.5)], 0.5),
        ("exclude", [7, "7", [7, "7"], {7}, np.array([7]), range(7, 8)], ["7"]),
        ("categories", ["A>B|C", ["A > B", "C"]], ("A > B", "C")),
        ("selector", ["all", ["all"]], ("all",)),
        ("reranker", ["none", []], ()),
        ("blend", [{"popular": 1}, '{"popular": 1}', {"popular": "1"}], {"popular": 1.0}),
    ],
)
def test_a_value_reads_the_same_from_python_json_and_text(name, forms, checked):
    for form in *forms, checked:
        assert query.RECOMMEND.options[name].parse(form) == checked


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("n", [0, 10_001, True, 2.5, "ten", [1], 10**400]),
        ("keep_seen", [2, "maybe", []]),
        ("diversity", [-0.1, float("nan"), True]),
        ("by", ["shop", ["user"]]),
        ("selector", [5, {"all": 1}, ["all"] * 1001]),
        ("blend", ["x", [1], {"popular": 0}, {1: 1}, "[" * 10**5]),
    ],
)
def test_a_bad_value_is_refused_in_one_short_line(name, values):
    for value in values:
        with pytest.raises(QueryError, match=rf"\A{name} must be .{{,200}}\Z"):
            query.RECOMMEND.options[name].parse(value)


@pytest.mark.parametrize(
    ("pipelines", "message"),
    [
        ({"mine": {"diversity": 2}}, "pipelines.mine.diversity: diversity must be"),
        ({"predict": {"categories": "A"}}, "leave out its `categories`"),
    ],
)
def test_a_bad_default_is_refused_at_the_start(pipelines, message):
    with pytest.raises(SettingsError, match=message):
        load_settings(pipelines=pipelines)


def test_every_query_has_one_method_an_answer_and_a_reply():
    for kind in query.QUERIES:
        methods = {getattr(cls, kind.name) for cls in (Recommender, ShardedRecommender, Client)}
        assert len(methods) == 1
        assert kind in SHORT_QUERIES | LONG_QUERIES or kind is query.REPORT  # `_ask` has that one
        assert kind in REPLIES


def test_the_declarations_need_only_the_standard_library():
    script = (
        "import sys; before = set(sys.modules); import streamrec.query;"
        "print(*{m.partition('.')[0] for m in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == [
        "streamrec"
    ]
