import numpy as np
import pytest
from scipy.stats import rankdata, spearmanr
from streamrec_metrics.similarities import InverseDistance, MeanSquaredDifference, Spearman

from streamrec.testing import check_component
from tests.plugins import twin
from tests.plugins.twin import TABLE_W, TEXTBOOK, from_rows, loaded, similarities


def msd(x, y):
    return len(x) / (len(x) + 10) / (1 + np.mean((x - y) ** 2))


def inverse_distance(x, y):
    return len(x) / (len(x) + 10) / max(np.mean((x - y) ** 2), 1e-9) if len(x) >= 10 else None


def spearman(x, y):
    if len(set(x)) > 1 and len(set(y)) > 1:
        return len(x) / (len(x) + 10) * np.corrcoef(midranks(x), midranks(y))[0, 1]
    return None


def midranks(values):
    return (values[:, None] > values).sum(axis=1) + (values[:, None] == values).sum(axis=1) / 2


PLAIN = {"msd": msd, "inverse-distance": inverse_distance, "spearman": spearman}


@pytest.mark.parametrize("component", [MeanSquaredDifference, InverseDistance, Spearman])
@pytest.mark.parametrize("options", [{}, {"shrink": 0, "min_support": 1}])
def test_conforms(component, options):
    check_component(component, **options)


@twin.everywhere
@pytest.mark.parametrize("name", PLAIN)
def test_equals_a_plain_calculation(name, scale, by, memory):
    silent = (name, scale) == ("spearman", "likes")
    parts = {"similarity": PLAIN[name]}
    twin.agree(scale, by, memory, {"similarity": name}, lambda *_: parts, silent)


@pytest.mark.parametrize("source", ["generated", "ml-100k"])
def test_spearman_matches_scipy(source):
    pairs = list(twin.sampled_pairs(source, f"spearman:{TEXTBOOK}"))
    assert sum(found is not None for *_, found in pairs) > 200
    for x, y, found in pairs:
        varies = len(set(x)) > 1 and len(set(y)) > 1
        assert found == (pytest.approx(spearmanr(x, y).statistic, abs=1e-8) if varies else None)


@pytest.mark.parametrize("size", [3, 48, 49, 300])
@pytest.mark.parametrize("levels", [4, 60, 10**6])
def test_spearman_ranks_any_number_of_ratings_and_of_levels(size, levels):
    rows = np.random.default_rng(1).integers(levels, size=(size, 2)) / 7
    rows[:2] = [[0, 0], [1 / 7, 1 / 7]]
    found = similarities(loaded(from_rows(rows.tolist())), "A", similarity=f"spearman:{TEXTBOOK}")
    assert found["B"] == pytest.approx(np.corrcoef(rankdata(rows, axis=0).T)[0, 1], abs=1e-8)


def test_spearman_ranks_an_outlier_as_the_end_of_the_scale():
    rows = [[1 + k % 5, 1 + k % 5] for k in range(300)] + [[500, 1]]
    found = similarities(loaded(from_rows(rows)), "A", similarity=f"spearman:{TEXTBOOK}")
    assert found["B"] == pytest.approx(spearmanr(np.minimum(rows, 5)).statistic, abs=1e-8)


def test_inverse_distance_on_the_worked_example():
    recommender = loaded(from_rows(TABLE_W))
    choices = {"similarity": f"inverse-distance:{TEXTBOOK}", "by": "user"}
    assert similarities(recommender, "U3", **choices) == twin.near({"U1": 1 / 3, "U2": 1 / 18})
    for combiner, expected in {"mean-centered": 4.7, "weighted-average": 4.4286}.items():
        found = recommender.predict("U3", "B", combiner=combiner, **choices)
        assert found.rating == pytest.approx(expected, abs=5e-5)


def test_msd_on_the_worked_example():
    found = similarities(loaded(from_rows(TABLE_W)), "U3", similarity=f"msd:{TEXTBOOK}", by="user")
    assert found == twin.near({"U1": 1 / (1 + 3 / 4), "U2": 1 / (1 + 18 / 4)})


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("shrink=0,distance=mean", 4 / 3),
        ("shrink=4,distance=euclidean", 1 / 6),
        ("shrink=4", 2 / 3),
    ],
)
def test_a_given_distance_wins_over_the_default(options, expected):
    similarity = f"inverse-distance:min_support=1,{options}"
    found = similarities(loaded(from_rows(TABLE_W)), "U3", similarity=similarity, by="user")
    assert found["U1"] == twin.near(expected)


def test_exact_matches_share_all_the_weight():
    rows = {"me": [2.3, 4.1], "same": [2.3, 4.1, 1], "too": [2.3, 4.1, 2], "near": [2.4, 4.1, 5]}
    found = loaded(from_rows(rows)).predict(
        "me", "C", similarity=f"inverse-distance:{TEXTBOOK}", combiner="weighted-average", by="user"
    )
    assert found.rating == twin.near(1.5)


@pytest.mark.parametrize("name", PLAIN)
@pytest.mark.parametrize("few", [1, 2])
def test_a_chance_match_never_outranks_fifty_who_roughly_agree(name, few):
    rows = [[1 + k % 4, 1 + k % 4 + k % 3 // 2] for k in range(50)]
    rows += [[5, None, 5], [1, None, 1]][:few]
    first = loaded(from_rows(rows)).similar("A", similarity=name).neighbors[0]
    assert (first.id, first.support) == ("B", 50)


def test_a_constant_item_has_no_rank_correlation():
    recommender = loaded(from_rows([[2.3, k] for k in range(1, 6)]))
    assert similarities(recommender, "A", similarity=f"spearman:{TEXTBOOK}") == {}


def test_the_readme_is_true():
    twin.run_readme(__file__)
