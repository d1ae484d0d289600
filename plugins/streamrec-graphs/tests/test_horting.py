import os
from fractions import Fraction
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest

from streamrec import Recommender

CHAIN = {
    "a": {1: 1, 2: 2, 3: 3},
    "b": {1: 2, 2: 3, 3: 4, 4: 1, 5: 2, 6: 4},
    "c": {4: 5, 5: 4, 6: 2, "j": 2},
}
USER_KNN = {
    "by": "user",
    "similarity": "pearson:center=overall",
    "selector": "top-k:k=40",
    "combiner": "mean-centered",
}
# Nearest to no shift, or to the plain mirror, first.
TRANSFORMS = [(s, t + 3 - 3 * s) for s in (1, -1) for t in sorted(range(-4, 5), key=abs)]


def engine_of(ratings, convert=lambda stars: stars, **settings):
    engine = Recommender(**settings)
    rows = [(u, i, convert(stars)) for u, own in ratings.items() for i, stars in own.items()]
    engine.rate_many(*zip(*rows, strict=True))
    return engine


def predictors(ratings, user, common, share, tolerance):
    own = ratings[user]
    for other, theirs in ratings.items():
        shared = own.keys() & theirs.keys()
        if other != user and len(shared) >= max(3, min(common, share * len(own))):
            errors = [sum(abs(own[i] - s * theirs[i] - t) for i in shared) for s, t in TRANSFORMS]
            if (error := Fraction(min(errors), len(shared))) <= tolerance:
                yield other, error, *TRANSFORMS[errors.index(min(errors))]


def plain(ratings, edges, user, depth):
    """item -> (rating, the depth of its raters)"""
    level, seen, found = {user: (0, 1, 0)}, {user}, {}
    for steps in range(1, depth + 1):
        reached = {}
        for via, (error, s, t) in sorted(level.items()):
            for other, more, sign, shift in edges[via]:
                if other not in seen and error + more < reached.get(other, [np.inf])[0]:
                    reached[other] = error + more, s * sign, s * shift + t
        level = reached
        seen |= level.keys()
        for item in {item for other in level for item in ratings[other]} - found.keys():
            told = [
                s * ratings[u][item] + t for u, (_, s, t) in level.items() if item in ratings[u]
            ]
            found[item] = fmean(told), steps
    return found


@pytest.mark.parametrize(
    "convert", [lambda x: x, lambda x: x / 2, lambda x: 5 * x - 15, lambda x: x / 7 + 0.013]
)
def test_transforms_compose_along_the_path(convert):
    found = engine_of(CHAIN, convert).predict("a", "j", model="horting:common=3,damping=0")
    assert (found.rating, found.source) == (pytest.approx(convert(3)), "model")


def test_neither_knn_nor_one_step_reaches_the_item():
    engine = engine_of(CHAIN)
    assert engine.predict("a", "j", **USER_KNN).source == "baseline"
    assert engine.predict("a", "j", model="horting:common=3,depth=1").source == "baseline"


def test_the_explanation_is_the_path():
    engine = engine_of(CHAIN)
    (reason,) = engine.predict("a", "j", model="horting:common=3,damping=0", explain=True).because
    assert (reason.weight, reason.text) == (3, "the user c gave it 2 → 4 for b → 3 for this user")


def test_few_paths_count_for_less_than_many():
    shared = {1: 1, 2: 2, 3: 3}
    fans = {f"fan{k}": shared | {"known": 4} for k in range(10)}
    engine = engine_of({"a": shared, "b": shared | {"obscure": 5}, **fans})
    found = engine.recommend("a", model="horting", explain=True).items
    assert [each.item for each in found] == ["known", "obscure"]
    known, obscure = engine.predict_many(["a"] * 2, ["known", "obscure"], model="baseline")
    expected = [(40 + 20 * known) / 30, (5 + 20 * obscure) / 21]
    assert [each.score for each in found] == pytest.approx(expected)
    assert {each.text: each.weight for each in found[1].because} == pytest.approx(
        {
            f"what is usual for this user and item, {obscure:.3g}": 20 * obscure / 21,
            "the user b gave it 5 → 5 for this user": 5 / 21,
        }
    )
    assert engine.recommend("a", model="horting:damping=0").items[0].item == "obscure"


def test_a_longer_path_counts_for_less():
    engine = engine_of(CHAIN)
    usual = engine.predict("a", "j", model="baseline").rating
    found = engine.predict("a", "j", model="horting:damping=1", explain=True)
    assert found.rating == pytest.approx((0.1 * 3 + usual) / 1.1)
    assert sorted(each.weight for each in found.because) == pytest.approx([0.3 / 1.1, usual / 1.1])


def test_a_path_ends_within_the_scale():
    ratings = {
        "a": {1: 5, 2: 4, 3: 5},
        "b": {1: 2, 2: 1, 3: 2, "j": 5},
        "c": {1: 5, 2: 4, 3: 5, "j": 1},
    }
    engine = engine_of(ratings)
    found = engine.predict("a", "j", model="horting:damping=0", explain=True)
    assert (found.rating, sorted(each.weight for each in found.because)) == (3, [0.5, 2.5])
    assert engine.predict("a", "j", model="horting:damping=0,clip=false").rating == (8 + 1) / 2


def test_a_new_rating_changes_the_first_step_without_a_refit():
    engine = engine_of(CHAIN, refit_share=1e9)
    assert engine.predict("a", "j", model="horting:damping=0").rating == 3
    engine.rate_many(["a"] * 3, [1, 2, 3], [3, 4, 5])
    assert engine.predict("a", "j", model="horting:damping=0").rating == 5


def test_horting_is_asymmetric():
    few, many = {1: 1, 2: 3, 3: 5, "x": 4}, {1: 1, 2: 3, 3: 5} | dict.fromkeys("abcdef", 2)
    engine = engine_of({"few": few, "many": many})
    assert engine.predict("few", "a", model="horting:share=0.5").source == "model"
    assert engine.predict("many", "x", model="horting:share=0.5").source == "baseline"


@pytest.mark.parametrize(("common", "share", "tolerance"), [(4, 0.5, 0.5), (10, 0.4, 0.75)])
def test_predictions_equal_a_plain_search(common, share, tolerance):
    random = np.random.default_rng(0)
    ratings = {
        f"u{u}": {int(i): int(random.integers(1, 6)) for i in random.choice(30, 5 + u % 6)}
        for u in range(90)
    }
    engine, depths = engine_of(ratings), set()
    edges = {user: list(predictors(ratings, user, common, share, tolerance)) for user in ratings}
    model = f"horting:{common=},{share=},{tolerance=},damping=0,clip=false"
    for user in ratings:
        expected = plain(ratings, edges, user, 3)
        found = engine.predict_detailed([user] * 30, range(30), model=model)
        answered = {item: found.unclipped[item] for item in np.flatnonzero(~found.fell_back)}
        assert answered == pytest.approx({item: rating for item, (rating, _) in expected.items()})
        depths |= {depth for _, depth in expected.values()}
        for item, (_, depth) in list(expected.items())[-1:]:
            because = engine.predict(user, item, model=model, explain=True).because
            assert {each.text.count("→") for each in because if each.kind != "scale"} == {depth}
    assert depths == {1, 2, 3}


def test_bare_likes_are_left_to_the_fallback():
    engine = Recommender()
    engine.rate_many(list("aaabbbb"), list("xyzxyzw"), None)
    assert engine.recommend("a", model="horting").items[0].source == "trending"


@pytest.fixture(scope="module")
def movielens():
    path = Path(os.environ.get("RATINGS_DATA", "")) / "ml-100k" / "ratings.csv"
    if not path.is_file():
        pytest.skip("needs RATINGS_DATA, a folder that holds ml-100k/ratings.csv")
    return np.loadtxt(path, delimiter=",", skiprows=1, dtype=np.int64)


def measured(table, share, **choices):
    """Coverage and RMSE on the last fifth of a random order, learning `share` from its start."""
    draw, engine = np.random.default_rng(0).random(len(table)), Recommender()
    engine.rate_many(*table[draw < share].T)
    users, items, stars, _ = table[draw >= 0.8].T
    found = engine.predict_detailed(users, items, **choices)
    return 1 - found.fell_back.mean(), np.sqrt(np.mean((found.ratings - stars) ** 2))


def test_error_on_movielens(movielens):
    coverage, rmse = measured(movielens, 0.8, model="horting")
    assert coverage > 0.95
    assert rmse < 0.935
    assert rmse < measured(movielens, 0.8, model="horting:depth=1")[1] + 0.0005


def test_a_sparse_sample_is_covered_as_the_readme_says(movielens):
    readme = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
    methods = {
        "User kNN, Pearson, 40 neighbours": USER_KNN,
        "`horting`": {"model": "horting"},
        "`--by user`, for which one common item is enough": {"by": "user"},
        "`horting:min_overlap=2`": {"model": "horting:min_overlap=2"},
    }
    covered = []
    for name, choices in methods.items():
        coverage, rmse = measured(movielens, 0.1, **choices)
        assert f"| {name} | {coverage:.1%} | {rmse:.2f} |" in readme
        covered.append(coverage)
    assert covered[0] < covered[1]
    assert covered[2] < covered[3]
