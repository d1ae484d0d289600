import numpy as np
import pytest
from streamrec_knowledge import Content
from streamrec_knowledge.tfidf import TfidfVectorizer, terms

from streamrec import Recommender
from streamrec.errors import QueryError
from streamrec.plugin import Record
from streamrec.testing import check_component
from tests.plugins import twin

TEXTS = {
    "alien": "space ship monster",
    "notting": "wedding romance london",
    "moon": "space station space",
    "bride": "wedding party",
    "heat": "bank robbery",
}


def films(**settings):
    r = Recommender(**settings)
    for item, text in TEXTS.items():
        r.upsert_item(item, text=text)
    return r


def scores(r, user="ann"):
    found = r.recommend(user, 100, model="content").items
    return {each.item: each.score for each in found if each.source == "model"}


def test_conforms():
    check_component(Content)


def test_scores_are_cosines_of_tf_idf_vectors_with_the_centred_profile():
    r = films()
    r.rate_many(["ann"] * 2, ["alien", "notting"], [5, 2])
    words = sorted({word for text in TEXTS.values() for word in text.split()})
    tf = np.array([[text.split().count(word) for word in words] for text in TEXTS.values()])
    vectors = tf * np.log(5 / (tf > 0).sum(axis=0))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    profile = 1.5 * vectors[0] - 1.5 * vectors[1]
    moon, bride, heat = vectors[2:] @ profile / np.linalg.norm(profile)
    assert list(scores(r)) == ["moon", "heat", "bride"]
    assert scores(r) == pytest.approx({"moon": moon, "bride": bride, "heat": heat}, abs=1e-8)


@pytest.mark.parametrize("field", ["text", "title", "description"])
def test_a_new_item_counts_at_once_however_many_ratings_there_are(field):
    r = films()
    r.rate_many([*range(500), "ann", "ann"], ["heat"] * 500 + ["alien", "notting"], [4] * 501 + [1])
    assert next(iter(scores(r))) == "moon"
    r.upsert_item("new", **{field: "A MONSTER, on a ship!"})
    assert next(iter(scores(r))) == "new"
    r.upsert_item("new", **{field: "Romance in London"})
    assert scores(r)["new"] < 0
    r.delete_item("new")
    assert "new" not in scores(r)


def test_equal_ratings_are_measured_from_the_middle_of_the_scale():
    r = films(scale=(1, 5))
    r.rate_many(["ann", "bob", "cat"], ["alien"] * 3, [5, 1, 3])
    assert next(iter(scores(r))) == "moon"
    assert scores(r, "bob") == scores(r, "cat") == {}


def test_weak_behaviour_and_low_counts_are_no_dislikes():
    r = films()
    r.rate("bob", "heat", 2)
    r.track_many(["ann"] * 2, ["alien", "notting"], ["purchase", "view"])
    assert scores(r)["moon"] > 0 < scores(r)["bride"]
    r = films()
    r.rate_many(["ann"] * 2, ["alien", "notting"], [9000, 1])
    r.rate_many(range(60), ["heat"] * 60, np.arange(1, 61) ** 2)
    assert scores(r)["moon"] > 0 < scores(r)["bride"]


def test_terms_come_from_every_field():
    record = Record("Café", ("Film > Noir",), "東京 हिन्दी", {"year": 1950, "cast": "Al|Bo"})
    assert set(terms(record)) == {
        *("café", "東", "京", "हिन्दी", "film", "noir", "al", "bo"),
        *("category: Film", "category: Film > Noir", "year: 1950", "cast: Al", "cast: Bo"),
    }


def test_only_changed_records_are_read_again(monkeypatch):
    r, read = films(), []
    r.rate("ann", "alien", 5)
    scores(r)
    change = TfidfVectorizer.change
    monkeypatch.setattr(
        TfidfVectorizer, "change", lambda *given: (read.append(given[2]), change(*given))
    )
    r.rate("ann", "unlisted", 5)
    r.upsert_item("heat", text="space heist")
    assert scores(r)["heat"] > 0
    assert read == [Record(text="space heist")]


def test_many_edits_leave_what_a_fresh_build_has():
    edited, fresh = films(), films()
    for r in (edited, fresh):
        r.rate("ann", "alien", 5)
    for turn in range(30):
        edited.upsert_item("heat", text=" ".join(f"w{turn}x{k}" for k in range(100)))
        scores(edited)
    edited.upsert_item("heat", text=TEXTS["heat"])
    assert scores(edited) == scores(fresh)
    assert edited.describe("content").rows == fresh.describe("content").rows


def test_explains_and_describes_by_terms():
    r = films()
    r.rate_many(["ann"] * 2, ["alien", "notting"], [5, 2])
    best, _, worst = r.recommend("ann", model="content", explain=True).items
    assert [(each.id, each.text) for each in best.because + worst.because] == [
        ("alien", "liked alien, which shares space"),
        ("notting", "thought less of notting, which shares wedding"),
    ]
    assert [row["term"] for row in r.describe("content", item="moon").rows] == ["space", "station"]
    assert r.describe("content").rows[0]["term"] == "space"


def test_without_a_catalog_the_fallback_answers():
    r = Recommender()
    r.rate_many(["ann", "bob"], ["a", "b"], [5, 5])
    assert r.recommend("ann", model="content").items[0].source == "trending"


def test_too_large_a_catalog_is_refused():
    r = films(fit_memory=100)
    r.rate("ann", "alien", 5)
    with pytest.raises(QueryError, match="fit_memory"):
        scores(r)


def test_the_readme_is_true():
    twin.run_readme(__file__)
