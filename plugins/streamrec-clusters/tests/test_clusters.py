from itertools import product

import numpy as np
import pytest
from streamrec_clusters.kmeans import most_central, restart_empty
from streamrec_clusters.models import KMeans, KMedoids, Segments, TwoWayClusters
from streamrec_clusters.points import Points

from streamrec.plugin import FitRefused
from streamrec.testing import check_component
from tests.plugins import grouping, twin
from tests.plugins.grouping import Checkerboard, names
from tests.plugins.twin import TABLE_W, from_rows, loaded

MODELS = ["k-means", "k-medoids", "segments", "two-way-clusters"]
WAYS = ["center", "members", "soft"]
OPPOSED = {
    f"{side}{k}": row for side, row in [("a", [5, 1, 5, 1]), ("b", [1, 5, 1, 5])] for k in "123"
}


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (KMeans, {}),
        (KMeans, {"predict": "members", "clusters": 3, "shrink": 0, "negative": True}),
        (KMedoids, {}),
        (KMedoids, {"predict": "soft", "shrink": 0}),
        (Segments, {}),
        (TwoWayClusters, {}),
        (
            TwoWayClusters,
            {"items": "categories", "alternations": 1, "predict": "center", "shrink": 0},
        ),
    ],
)
def test_conforms(model, options):
    check_component(model, restarts=1, **options)


@pytest.mark.parametrize("model", MODELS)
def test_the_checkerboard_yields_two_pure_clusters(model):
    engine = Checkerboard().engine
    rows = engine.describe(f"{model}:clusters=2").rows[:2]
    assert [row["size"] for row in rows] == [40, 40]
    parities = [
        [
            {int(name) % 2 for name in names(row[f"{side} items"])}
            for side in ("typical", "disliked")
        ]
        for row in rows
    ]
    assert sorted(parities, key=str) == [[{0}, {1}], [{1}, {0}]]
    about = engine.describe(f"{model}:clusters=2", item=6).rows[:2]
    for row, (liked, _) in zip(about, parities, strict=True):
        assert row["stars above mean"] == pytest.approx(2 if liked == {0} else -2, abs=0.2)


@pytest.mark.parametrize(("model", "way"), list(product(["k-means", "k-medoids"], WAYS)))
def test_each_way_predicts_from_the_users_cluster(model, way):
    engine = loaded(from_rows(OPPOSED), refit_share=1e9)
    model = f"{model}:clusters=2,shrink=0,predict={way}"
    engine.describe(model)
    engine.rate_many(["new"] * 2, ["A", "B"], [4, 2])
    assert engine.predict_many(["new"] * 2, ["C", "D"], model=model) == pytest.approx([5, 1])


def test_soft_weights_follow_the_distances():
    engine = loaded(from_rows(OPPOSED), refit_share=1e9)
    model = "k-means:clusters=2,shrink=0,temperature=4"
    engine.describe(model)
    engine.rate_many(["midway", "midway", "near", "near"], ["A", "B"] * 2, [4, 4, 4, 2])
    assert engine.predict("midway", "C", model=model).rating == pytest.approx(4)
    weights = np.exp(-np.array([1, 9]) / 4)
    expected = 3 + np.average([2, -2], weights=weights)
    assert engine.predict("near", "C", model=model).rating == pytest.approx(expected)


@pytest.mark.parametrize(("negative", "expected"), [(True, 5.5194), (False, 5.3)])
def test_members_of_one_cluster_are_user_pearson(negative, expected):
    model = f"k-means:clusters=1,predict=members,shrink=0,negative={negative}"
    found = loaded(from_rows(TABLE_W)).predict_detailed(["U3"], ["B"], model=model)
    assert found.unclipped == pytest.approx([expected], abs=1e-4)


def test_a_center_averages_its_raters_and_shrinks_to_everyones():
    engine = loaded(from_rows(TABLE_W))
    # U1 and U2 rated B 1.8 above and 2.4 below their means.
    found = engine.predict("U3", "B", model="k-means:clusters=1,predict=center,shrink=0")
    assert found.rating == pytest.approx(3.5 - 0.6 / 2)
    found = engine.predict("U3", "B", model="k-means:clusters=1,predict=center,shrink=2")
    assert found.rating == pytest.approx(3.5 + (-0.6 + 2 * -0.6 / 4) / 4)


def test_a_medoid_is_the_member_with_the_least_total_distance():
    random = np.random.default_rng(0)
    known = random.random((30, 12)) < 0.6
    table, groups = random.normal(size=known.shape) * known, np.arange(30) % 3
    distance = [
        [np.mean((a - b)[own] ** 2) for b in table] for a, own in zip(table, known, strict=True)
    ]
    members = [np.flatnonzero(groups == cluster) for cluster in range(3)]
    expected = [own[np.array(distance)[np.ix_(own, own)].sum(0).argmin()] for own in members]
    points = Points(*np.nonzero(known), table[known], np.ones(known.sum()), 12)
    assert most_central(points, groups, 3).tolist() == expected


def test_a_medoid_is_a_real_user_of_its_cluster():
    for row in Checkerboard().engine.describe("k-medoids:clusters=2").rows:
        assert int(row["medoid"]) % 2 == int(names(row["typical items"])[0]) % 2


def test_an_empty_cluster_restarts_from_the_worst_fitted():
    groups = np.array([0, 0, 2, 2])
    assert restart_empty(groups, np.array([0.1, 0.9, 0.5, 0.2]), 3)
    assert groups.tolist() == [0, 1, 2, 2]


def test_segments_ask_the_most_similar_profiles_that_cover_the_item():
    random = np.random.default_rng(2)
    table = np.clip(np.round(random.normal(3, 1, 14) + random.normal(0, 1, (17, 14))), 1, 5)
    table[random.random(table.shape) < 0.5] = np.nan
    engine = loaded({cell: r for cell, r in np.ndenumerate(table) if r > 0})
    for user in range(16):
        engine.upsert_user(user, town=f"town {user // 2}")
    segments = np.ma.masked_invalid(table[:16].reshape(8, 2, 14))
    profiles = segments.mean(1) - segments.mean((1, 2))[:, None]
    mean = np.nanmean(table[16])
    own = np.ma.masked_invalid(table[16]) - mean
    weights = []
    for profile in profiles:
        x, y = (each[~(own.mask | profile.mask)] for each in (own.data, profile.data))
        weights.append(x @ y / np.sqrt((x @ x) * (y @ y)) if len(x) > 1 else 0)
    assert sum(weight > 0 for weight in weights) > 4
    expected = []
    for column in profiles.T:
        asked = sorted(
            (w, d) for w, d in zip(weights, column.tolist(), strict=True) if w > 0 and d is not None
        )
        asked_weights, deviations = zip(*asked[-3:], strict=True)
        expected.append(mean + np.average(deviations, weights=asked_weights))
    model = "segments:attribute=town,shrink=0"
    found = engine.predict_detailed([16] * 14, list(range(14)), model=model)
    assert found.unclipped == pytest.approx(expected)
    assert [(row["cluster"], row["size"]) for row in engine.describe(model).rows] == [
        (f"town {k}", 2) for k in range(8)
    ]


def test_users_who_like_disjoint_items_of_one_cluster_end_up_together():
    # No item has two raters, so only the items' clusters connect the users.
    ratings = {
        (f"u{user}", f"{genre}-{user}-{k}"): 5 if user % 2 == (genre == "jazz") else 1
        for user, genre, k in product(range(8), ["jazz", "rock"], range(2))
    }
    engine = loaded(ratings)
    for _, item in ratings:
        engine.upsert_item(item, categories=[item[:4]])
    model = "two-way-clusters:items=categories,clusters=2,item_clusters=2,shrink=0"
    rows = engine.describe(model).rows
    assert [(row["of"], row["size"]) for row in rows] == [("users", 4)] * 2 + [("items", 16)] * 2
    assert all(len({name[:4] for name in names(row["typical items"])}) == 1 for row in rows)
    found = engine.predict_many(
        ["u1", "u1", "u2"], ["jazz-3-0", "rock-3-0", "jazz-3-0"], model=model + ",predict=center"
    )
    assert found[0] > 3 > found[1]
    assert found[0] > found[2]
    (own,) = [row for row in engine.describe(model, item="jazz-3-0").rows if row["of"] == "items"]
    assert rows[1 + own["cluster"]]["typical items"].startswith("jazz")


@pytest.mark.parametrize("alternations", [0, 2])
def test_two_way_clusters_find_both_sides_of_the_checkerboard(alternations):
    model = f"two-way-clusters:clusters=2,item_clusters=2,alternations={alternations}"
    board = Checkerboard()
    assert [row["size"] for row in board.engine.describe(model).rows] == [40, 40, 20, 20]
    assert board.error(model) < 0.5


@pytest.mark.parametrize("scale", grouping.SCALES)
@pytest.mark.parametrize("model", MODELS)
def test_finds_tastes_on_any_scale(model, scale):
    grouping.check_scale(f"{model}:clusters=4", scale)


@pytest.mark.parametrize("model", MODELS)
def test_a_fit_depends_on_the_seed_and_not_on_arrival(model):
    grouping.check_repeatable(f"{model}:clusters=5")


@pytest.mark.parametrize("way", WAYS)
def test_an_explanation_names_the_cluster_that_describe_shows(way):
    engine, model = Checkerboard().engine, f"k-means:clusters=2,predict={way}"
    rows = engine.describe(model).rows
    (own,) = [row for row in rows if int(names(row["typical items"])[0]) % 2]
    usual, opinion = engine.predict(1, 3, model=model, explain=True).because[:2]
    assert usual.weight == pytest.approx(np.mean([each.rating for each in engine.history(1)]))
    assert opinion.text.endswith(f"cluster {own['cluster']}")
    assert opinion.weight > 1


@pytest.mark.parametrize(
    ("model", "memory", "remedy"),
    [
        ("k-means", "1kB", "1,000 bytes; raise the setting `fit_memory`"),
        ("k-medoids:clusters=80", "500kB", "lower `clusters`"),
        ("two-way-clusters:item_clusters=40", "500kB", "lower `item_clusters`"),
        ("two-way-clusters:items=categories", "1GB", "use items=ratings"),
        ("segments:attribute=age", "1GB", "leave out `attribute`"),
    ],
)
def test_a_refusal_names_the_remedy(model, memory, remedy):
    with pytest.raises(FitRefused, match=remedy):
        Checkerboard(fit_memory=memory).error(model)


@pytest.mark.parametrize("model", MODELS)
def test_beats_item_means_on_movielens(model):
    grouping.check_movielens(model)


def test_the_readme_is_true():
    twin.run_readme(__file__)
