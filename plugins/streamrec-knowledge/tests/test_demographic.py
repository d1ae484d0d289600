import csv
import os
from pathlib import Path

import numpy as np
import pytest
from streamrec_knowledge import Demographic

from streamrec import Recommender
from streamrec.testing import check_component


@pytest.fixture
def r():
    """Ten young users who like a and b, and ten old ones who like c and d."""
    r = Recommender()
    for k in range(10):
        stars = [5, 4 if k < 7 else 3, 4 if k < 4 else 2, 1]
        r.upsert_user(f"young{k}", age=20 + k, job="student", country="NZ")
        r.rate_many([f"young{k}"] * 4, list("abcd"), stars)
        r.upsert_user(f"old{k}", age=60 + k, job="retired", country="NZ")
        r.rate_many([f"old{k}"] * 4, list("dcba"), stars)
    return r


def listed(r, user, model="demographic"):
    found = r.recommend(user, model=model).items
    return "".join(each.item for each in found if each.source == "model")


def test_conforms():
    check_component(Demographic)


@pytest.mark.parametrize(
    ("young", "old"),
    [
        ({"job": "student"}, {"job": "Retired"}),
        ({"age": 18}, {"age": "71"}),
        ({"age": 25, "country": "NZ", "email": "x@example.org"}, {"job": "pilot|retired"}),
    ],
)
def test_new_users_of_opposed_groups_get_opposite_lists_at_once(r, young, old):
    assert listed(r, "kid") == ""
    r.upsert_user("kid", **young)
    r.upsert_user("gran", **old)
    assert (listed(r, "kid"), listed(r, "gran")) == ("abcd", "dcba")
    r.upsert_user("kid", **old)
    assert listed(r, "kid") == "dcba"
    r.delete_user("kid")
    assert listed(r, "kid") == ""


def test_a_rating_is_the_group_s_mean_damped_toward_the_item_s(r):
    r.upsert_user("kid", job="student")
    found = r.predict("kid", "a", model="demographic", explain=True)
    assert found.rating == pytest.approx((10 * 5 + 10 * 3) / (10 + 10))
    assert [(each.weight, each.text) for each in found.because] == [
        (3, "its mean rating"),
        (1, "10 ratings by users with job student"),
    ]
    r.rate("kid", "b", 1)
    assert r.predict("kid", "a", model="demographic").rating < 4


def test_an_item_with_one_top_rating_does_not_lead_the_list(r):
    r.rate("young0", "obscure", 5)
    r.upsert_user("kid", job="student")
    best = r.recommend("kid", model="demographic", explain=True).items[0]
    assert (best.item, best.score) == ("a", 0.75)
    assert best.because[0].text == "10 of 10 users with job student like it"


def test_missing_attributes_never_match(r):
    r.rate("anonymous", "a", 5)
    r.upsert_user("blank", title="No attributes")
    r.upsert_user("unique", hobby="chess")
    assert listed(r, "blank") == listed(r, "unique") == listed(r, "anonymous") == ""


def test_options_choose_the_attributes_and_how_they_match(r):
    r.upsert_user("mature", age=59, job="student")
    assert listed(r, "mature", "demographic:attributes=job") == "abcd"
    assert listed(r, "mature", "demographic:attributes=age") == "dcba"
    assert listed(r, "mature", "demographic:attributes=age,codes=age") == ""
    best = r.recommend("mature", model="demographic:attributes=job,max_group=4", explain=True)
    assert "4 of 4 users with job student like it" in [each.text for each in best.items[0].because]


def test_describes_what_each_group_likes(r):
    rows = r.describe("demographic:attributes=job").rows
    assert [(row["group"], row["users"], row["item"], row["liked"]) for row in rows] == [
        ("job retired", 10, "d", 0.75),
        ("job student", 10, "a", 0.75),
    ]


def test_error_on_movielens():
    folder = Path(os.environ.get("RATINGS_DATA", "")) / "ml-100k"
    if not (folder / "users.csv").is_file():
        pytest.skip("needs RATINGS_DATA, a folder that holds ml-100k/ratings.csv and users.csv")
    table = np.loadtxt(folder / "ratings.csv", int, delimiter=",", skiprows=1)
    known, r = np.random.default_rng(0).random(len(table)) < 0.8, Recommender()
    r.rate_many(*table[known].T)
    for row in csv.DictReader((folder / "users.csv").read_text().splitlines()):
        r.upsert_user(row.pop("user"), **row)
    users, items, ratings, _ = table[~known].T
    found = r.predict_detailed(users, items, model="demographic")
    assert np.sqrt(np.mean((found.ratings - ratings) ** 2)) < 1.02
    assert found.fell_back.mean() < 0.05
