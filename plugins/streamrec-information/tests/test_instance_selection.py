import math
from collections import defaultdict
from statistics import fmean

import numpy as np
import pytest
from streamrec_information.instances import InstanceSelection

from streamrec.plugin import FitRefused
from streamrec.testing import check_component
from tests.engine.reference import best
from tests.plugins import twin
from tests.plugins.twin import from_rows, loaded, similarities

SMALL = {"share": 0.5, "min_raters": 3, "min_support": 8, "k": 4}


class Plain:
    """The method, step by step. MI is the similarity's, which its own tests vouch for."""

    def __init__(self, ratings, model):
        self.model, self.users, self.items = model, defaultdict(dict), defaultdict(list)
        for (user, item), rating in ratings.items():
            self.users[user][item] = 1 if rating is None else rating
            self.items[item].append(user)
        recommender = loaded(ratings)
        similarity = f"mutual-information:shrink=0,correction=true,min_support={model.min_support}"
        self.bits = {
            item: dict(best(similarities(recommender, item, similarity=similarity), model.features))
            for item in self.items
        }

    def kept(self, item):
        strengths = {}
        for user in self.items[item]:
            told = [self.bits[item].get(other, 0) for other in self.users[user] if other != item]
            strengths[user] = sum(told) / (len(told) or 1 if self.model.strength == "mean" else 1)
        quota = max(math.ceil(self.model.share * len(strengths)), self.model.min_raters)
        return [user for user, _ in best(strengths, quota)]

    def predict(self, user, profile, item):
        weights = {u: self.correlation(profile, self.users[u], item) for u in self.kept(item)}
        chosen = best({u: w for u, w in weights.items() if w > 1e-9 and u != user}, self.model.k)
        if not chosen:
            return None
        total = sum(w * centered(self.users[u])[item] for u, w in chosen)
        return fmean(profile.values()) + total / (sum(w for _, w in chosen) + self.model.damping)

    def correlation(self, mine, theirs, item):
        shared = sorted(mine.keys() & theirs.keys() - {item})
        weights = np.array(
            [self.bits[item].get(i, 0) if self.model.weighting else 1 for i in shared]
        )
        x, y = (weights * [d[i] for i in shared] for d in (centered(mine), centered(theirs)))
        n, norm = np.count_nonzero(weights), math.sqrt((x @ x) * (y @ y))
        return x @ y / norm * n / (n + self.model.shrink) if n > 1 and norm > 1e-30 else 0


def centered(ratings):
    mean = fmean(ratings.values())
    return {item: rating - mean for item, rating in ratings.items()}


@pytest.mark.parametrize("options", [{}, SMALL | {"min_support": 2}, {"weighting": False}])
def test_conforms(options):
    check_component(InstanceSelection, **options)


@pytest.mark.parametrize(
    ("scale", "options"),
    [(scale, {}) for scale in twin.SCALES]
    + [
        ("stars", options)
        for options in (
            {"strength": "sum"},
            {"weighting": False},
            {"features": 3},
            {"share": 0.1, "min_raters": 6},
            {"share": 1, "k": 100, "shrink": 0, "damping": 0},
        )
    ],
)
def test_equals_a_plain_calculation(scale, options):
    model = InstanceSelection(**SMALL | options)
    *_, (live, ratings) = twin.streamed(scale, "1GB")
    plain, bounds, answers = Plain(ratings, model), live.summary().scale, 0
    items = sorted(plain.items)
    for user in sorted(plain.users)[::3]:
        expected = {item: plain.predict(user, plain.users[user], item) for item in items}
        known = {item: value for item, value in expected.items() if value is not None}
        if scale != "likes":  # which `predict` refuses
            got = live.predict_detailed([user] * len(items), items, model=str(model))
            assert got.fell_back.tolist() == [item not in known for item in items]
            assert got.ratings[~got.fell_back] == twin.near(np.clip(list(known.values()), *bounds))
        found = live.recommend(user, 100, model=str(model)).items
        unseen = {item: value for item, value in known.items() if item not in plain.users[user]}
        assert {f.item: f.score for f in found if f.source == "model"} == twin.near(unseen)
        answers += len(known)
    assert bool(answers) == (scale != "likes")


def test_a_newcomer_is_folded_in_without_a_refit():
    model = InstanceSelection(**SMALL)
    _, ratings = next(twin.streamed("stars", "1GB"))
    recommender, plain = loaded(ratings, refit_share=1), Plain(ratings, model)
    recommender.predict("u0", "i0", model=str(model))
    profile = {item: rating for item, rating in plain.users["u1"].items() if item != "i0"}
    twin.rate(recommender, {("new", item): rating for item, rating in profile.items()})
    found = recommender.predict("new", "i0", model=str(model))
    assert found.source == "model"
    assert found.rating == twin.near(np.clip(plain.predict("new", profile, "i0"), 1, 5))


def test_a_rater_whose_other_items_say_nothing_of_the_target_is_dropped_first():
    # B follows A. C and D are independent of it, and are all that "aloof" has rated besides.
    rows = {f"u{a}{c}{k}": [a, a, c, 6 - c] for a in (1, 5) for c in (1, 5) for k in range(4)}
    recommender = loaded(from_rows(rows | {"aloof": [3, None, 1, 5], "me": [None, None, 2, 4]}))
    model = "instance-selection:weighting=false,k=1,damping=0,min_raters="
    # "aloof" is the nearest of the 17 raters, and the only one to give A their mean rating.
    assert recommender.predict("me", "A", model=f"{model}17").rating == 3
    assert recommender.predict("me", "A", model=f"{model}16").rating in (2, 4)


def test_without_selection_or_weighting_it_is_resnicks_formula():
    model = "instance-selection:weighting=false,damping=0"
    recommender = loaded(from_rows(twin.TABLE_W), scale=(1, 6))
    assert recommender.predict("U3", "B", model=model).rating == twin.near(5.3)


def test_a_fit_beyond_its_memory_is_refused_with_the_remedy():
    _, ratings = next(twin.streamed("stars", "1GB"))
    with pytest.raises(FitRefused, match=r"needs at least.*`fit_memory`"):
        loaded(ratings, fit_memory="10kB").predict("u0", "i0", model="instance-selection")
