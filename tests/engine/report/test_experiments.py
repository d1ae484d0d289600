"""Who gets which variant, and what a list says of who answered."""

from collections import Counter
from hashlib import blake2b

import pytest

from streamrec import Recommender
from streamrec.attribution import Origin, origin_of
from streamrec.errors import SettingsError

PIPELINES = {"hits": {"model": "popular", "n": 1}}
USERS = [f"u{k}" for k in range(400)]


def shop(**variants):
    r = Recommender(pipelines=PIPELINES, experiments={"home": {"variants": variants}})
    r.rate_many(["u1", "u2", "u2", "u3", "u3"], ["A", "A", "B", "A", "C"], [5, 5, 4, 5, 5])
    return r


def test_a_variant_follows_from_the_documented_hash_in_whatever_order_they_are_written():
    def expected(user):
        digest = blake2b(f"home\0{user}".encode(), digest_size=8).digest()
        return "hits" if int.from_bytes(digest) < 2**64 // 4 else "recommend"

    for r in shop(recommend=75, hits=25), shop(hits=1, recommend=3):
        given = [r.recommend(user, pipeline="home").pipeline for user in USERS]
        assert given == list(map(expected, USERS))
    assert 80 < Counter(given)["hits"] < 120


def test_a_variant_answers_as_its_pipeline_does_and_its_id_names_both():
    r = shop(recommend=1, hits=1)
    for user in USERS[:10]:
        answer = r.recommend(user, pipeline="home")
        alone = r.recommend(user, pipeline=answer.pipeline)
        assert answer.items == alone.items
        assert origin_of(answer.id) == Origin(answer.pipeline, "home")
        assert origin_of(alone.id) == Origin(answer.pipeline)


def test_every_list_has_an_id_and_a_guest_is_outside_the_experiment():
    r = shop(hits=1, recommend=1)
    ids = r.recommend("u1").id, r.trending().id, r.similar("A").recommendation
    assert [origin_of(id).pipeline for id in ids] == ["recommend", "trending", "similar"]
    assert origin_of(r.recommend_for(["A"], pipeline="home").id) == Origin("hits")


def test_a_batch_equals_single_queries():
    r, users = shop(recommend=1, hits=1), [*USERS[9::-1], "u2"]
    columns = r.recommend_many(users, pipeline="home")
    answers = [r.recommend(user, pipeline="home") for user in users]
    assert list(zip(*map(columns.get, ["user", "item", "pipeline", "id"]), strict=True)) == [
        (answer.user, row.item, answer.pipeline, answer.id)
        for answer in answers
        for row in answer.items
    ]


@pytest.mark.parametrize(
    ("experiments", "words"),
    [
        ({"home": {"variants": {"recommend": 1, "hitz": 1}}}, "did you mean 'hits'"),
        ({"hits": {"variants": {"recommend": 1, "hits": 1}}}, "has this name"),
        ({"home": {"variants": {"recommend": 1}}}, "at least 2"),
        ({"home": {"variants": {"recommend": 1, "hits": 0}}}, "greater than 0"),
        ({"home": {"variants": {"recommend": 1, "hits": 1}, "variant": 1}}, "'variants'"),
    ],
)
def test_an_invalid_experiment_is_refused_and_the_old_one_stays(experiments, words):
    r = shop(recommend=1, hits=1)
    with pytest.raises(SettingsError, match=words):
        r.set_pipelines(PIPELINES, experiments)
    assert origin_of(r.recommend("u1", pipeline="home").id).experiment == "home"


def test_an_ended_experiment_keeps_its_control_and_its_verdict():
    r = shop(recommend=1, hits=1)
    for number, user in enumerate(USERS):
        answer = r.recommend(user, pipeline="home")
        r.track(user, "A", "impression", recommendation=answer.id)
        if number % (2 if answer.pipeline == "hits" else 9) == 0:
            r.track(user, "A", "click", recommendation=answer.id)
    running = r.report("home")
    assert running.verdict.startswith("hits beats recommend")
    r.set_pipelines(PIPELINES, {})
    ended = r.report("home")
    assert (ended.verdict, ended.differences) == (running.verdict, running.differences)


def test_a_merged_guest_counts_once_for_the_variant_that_they_met_first():
    r = shop(recommend=1, hits=1)
    visitors = {r.recommend(user, pipeline="home").pipeline: user for user in USERS[10:30]}
    guest, user = visitors["hits"], visitors["recommend"]
    for time, who in enumerate([guest, user], 1000):
        r.track(who, "A", "click", time, recommendation=r.recommend(who, pipeline="home").id)
    r.track(user, "A", "purchase", 2000, value=5)
    r.merge(guest, into=user)
    assert [(v.pipeline, v.users, v.clicks, v.revenue) for v in r.report("home").variants] == [
        ("recommend", 0, 0, 0),
        ("hits", 1, 2, 5),
    ]
    assert [(v.pipeline, v.clicks) for v in r.report().variants] == [("hits", 1), ("recommend", 1)]
