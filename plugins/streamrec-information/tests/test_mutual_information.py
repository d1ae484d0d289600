import math
from collections import Counter
from fractions import Fraction
from functools import partial

import numpy as np
import pytest
from sklearn.metrics import mutual_info_score
from streamrec_information.neighbors import InformationPruning, MutualInformation

from streamrec.errors import QueryError
from streamrec.plugin import Scale
from streamrec.testing import check_component
from tests.engine.reference import best
from tests.plugins import twin
from tests.plugins.twin import TEXTBOOK, from_rows, loaded, similarities

UNCORRELATED = [[1, 5], [3, 1], [5, 5]]


def bits(x, y, binned):
    """The corrected estimate, from 8 co-raters on."""
    n, x, y = len(x), binned(x).tolist(), binned(y).tolist()
    xs, ys, cells = Counter(x), Counter(y), Counter(zip(x, y, strict=True))
    plain = sum(c / n * math.log2(c * n / (xs[a] * ys[b])) for (a, b), c in cells.items())
    chance = (len(xs) - 1) * (len(ys) - 1) / (2 * n * math.log(2))
    return round(max(plain - chance, 0), 9) if n >= 8 else 0


def binning(scale, bounds):
    low, high = bounds
    if scale == "continuous":
        return lambda r: np.minimum((5 * (r - low) / (high - low)).astype(int), 4)
    if scale == "counts":
        return lambda r: (5 * (np.log2(1 + r) - 1) / (12 - 1)).astype(int)
    return lambda r: r


def prune(candidates, binned, k=None, share=1, least=0):
    told = {name: bits(c.x, c.y, binned) for name, c in candidates.items()}
    order = [name for name, value in best(told) if value > 0]
    order += twin.nearest({name: c for name, c in candidates.items() if not told[name]}, None)
    return [name for name in order[: math.ceil(share * len(order))][:k] if told[name] >= least]


@pytest.mark.parametrize(
    ("component", "options"),
    [
        (MutualInformation, {}),
        (MutualInformation, {"shrink": 0, "min_support": 1}),
        (MutualInformation, {"signed": True, "bins": 2, "min_support": 2}),
        (InformationPruning, {}),
        (InformationPruning, {"k": 2, "min_support": 2}),
        (InformationPruning, {"share": 0.5, "min": 0.01, "min_support": 2}),
    ],
)
def test_conforms(component, options):
    check_component(component, **options)


@twin.everywhere
def test_the_similarity_equals_a_plain_calculation(scale, by, memory):
    def plain(ratings, bounds):
        binned = binning(scale, bounds)
        return {"similarity": lambda x, y: bits(x, y, binned) * len(x) / (len(x) + 10)}

    choices = {"similarity": "mutual-information:min_support=8"}
    twin.agree(scale, by, memory, choices, plain, silent=scale == "likes")


@twin.everywhere
def test_pruning_by_count_equals_a_plain_calculation(scale, by, memory):
    def plain(ratings, bounds):
        return {"select": partial(prune, binned=binning(scale, bounds), k=5)}

    twin.agree(scale, by, memory, {"selector": "mutual-information:k=5,min_support=8"}, plain)


@pytest.mark.parametrize(
    ("options", "limits"),
    [
        ("share=0.4", {"share": Fraction(2, 5)}),
        ("min=0.2", {"least": 0.2}),
        ("k=4,share=0.3,min=0.1", {"k": 4, "share": Fraction(3, 10), "least": 0.1}),
    ],
)
def test_pruning_by_share_and_threshold_equals_a_plain_calculation(options, limits):
    choices = {"selector": f"mutual-information:min_support=8,{options}"}
    parts = {"select": partial(prune, binned=np.array, **limits)}
    twin.agree("stars", "item", "1GB", choices, lambda *_: parts)


@pytest.mark.parametrize("source", ["generated", "ml-100k"])
def test_matches_scikit_learn(source):
    pairs = list(twin.sampled_pairs(source, f"mutual-information:{TEXTBOOK}"))
    assert sum(found > 0 for *_, found in pairs) > 200
    for x, y, found in pairs:
        assert found == pytest.approx(mutual_info_score(x, y) / math.log(2), abs=1e-8)


@pytest.mark.parametrize("repeats", [1, 20, 23_000])
def test_sees_a_relation_that_pearson_cannot(repeats):
    """The most repeats outgrow both the table of logarithms and 16-bit cells."""
    recommender = loaded(from_rows(UNCORRELATED * repeats))
    assert similarities(recommender, "A", similarity="pearson") == {"B": 0}
    found = similarities(recommender, "A", similarity=f"mutual-information:{TEXTBOOK}")
    assert found == {"B": pytest.approx(0.918, abs=5e-4)}


def test_a_given_correction_wins_over_the_default():
    recommender = loaded(from_rows(UNCORRELATED * 10))
    whole, chance = math.log2(3) - 2 / 3, 2 / (60 * math.log(2))
    for options, expected in {
        "": (whole - chance) * 30 / 40,
        "correction=false": whole * 30 / 40,
        "shrink=0,correction=true": whole - chance,
    }.items():
        found = similarities(recommender, "A", similarity=f"mutual-information:{options}")
        assert found == twin.near({"B": expected})


def test_the_correction_removes_most_of_what_independent_items_show():
    rows = np.random.default_rng(0).integers(1, 6, (60, 40)).tolist()
    recommender = loaded(from_rows(rows, [f"i{k}" for k in range(40)]))
    raw, corrected = (
        np.mean(list(similarities(recommender, "i0", similarity=similarity).values()))
        for similarity in ("mutual-information:correction=false", "mutual-information")
    )
    assert corrected < raw / 4


def test_signed_tells_opposites_from_likes():
    recommender = loaded(from_rows([[k, k, 6 - k] for k in range(1, 6)] * 4))
    similarity, whole = f"mutual-information:{TEXTBOOK}", math.log2(5)
    found = similarities(recommender, "A", similarity=similarity)
    assert found == twin.near({"B": whole, "C": whole})
    found = similarities(recommender, "A", similarity=f"{similarity},signed=true")
    assert found == twin.near({"B": whole, "C": -whole})


def test_few_co_raters_never_outrank_fifty_who_agree():
    rows = [[1 + k % 5, 1 + k % 5] for k in range(50)] + [[k, None, k] for k in range(1, 6)]
    found = loaded(from_rows(rows)).similar("A", similarity="mutual-information").neighbors
    assert [(neighbor.id, neighbor.support) for neighbor in found] == [("B", 50)]


def test_a_constant_item_tells_nothing():
    recommender = loaded(from_rows([[2.3, k] for k in range(1, 6)] * 5))
    assert recommender.similar("A", similarity="mutual-information:shrink=0").neighbors == []


def test_kept_histograms_follow_a_new_rating_level():
    ratings = from_rows([[k, k, 3, 3] for k in (2, 4)] * 10)
    live, similarity = loaded(ratings), f"mutual-information:{TEXTBOOK}"
    assert similarities(live, "A", similarity=similarity)["B"] == 1
    assert live.summary().memory_used
    twin.rate(live, {(f"new{k}", item): 2.5 for k in range(10) for item in "AB"})
    assert similarities(live, "A", similarity=similarity)["B"] == twin.near(math.log2(3))


def test_kept_histograms_outgrow_16_bit_cells():
    live, similarity = (
        loaded(from_rows([[1, 1]] * 65_526 + [[5, 5]] * 8)),
        "mutual-information:shrink=0",
    )
    assert similarities(live, "A", similarity=similarity)["B"] > 0
    twin.rate(live, {(f"new{k}", item): 1 for k in range(10) for item in "AB"})
    rare = 8 / 65_544
    entropy = -rare * math.log2(rare) - (1 - rare) * math.log2(1 - rare)
    assert similarities(live, "A", similarity=similarity)["B"] == pytest.approx(entropy, abs=1e-9)


def test_pruning_works_beside_the_windowed_default_and_in_a_chain():
    *_, (live, _) = twin.streamed("stars", "1GB")
    selectors = ["mutual-information:share=0.25", "top-k:k=3"]
    telling = {n.id for n in live.similar("i0", 100, selector=selectors[0]).neighbors}
    everything = live.similar("i0", 100, selector="all").neighbors
    assert len(telling) == math.ceil(len(everything) / 4)
    chained = live.similar("i0", 100, selector=selectors).neighbors
    assert chained == [n for n in everything if n.id in telling][:3]
    assert chained != everything[:3]


@pytest.mark.parametrize(
    ("scale", "bins", "expected"),
    [
        (Scale(1, 5, levels=(1, 2, 3, 4, 5)), None, 5),
        (Scale(0, 10, levels=tuple(range(11))), None, 11),
        (Scale(0, 10, levels=tuple(range(11))), 3, 3),
        (Scale(0, 20, levels=tuple(range(21))), None, 5),
        (Scale(-10, 10), None, 5),
        (Scale(1, 350_000, counts=True), None, 5),
        (Scale(4, 4, levels=(4,)), None, 1),
    ],
)
def test_histograms_stay_small(scale, bins, expected):
    assert MutualInformation(bins=bins).histogram(scale).bins == expected


@pytest.mark.parametrize("options", ["share=0", "share=2", "k=0", "min=-1", "bins=1", "bins=1000"])
def test_senseless_options_are_refused(options):
    with pytest.raises(QueryError, match=options.partition("=")[0]):
        loaded(from_rows(UNCORRELATED)).similar("A", selector=f"mutual-information:{options}")


def test_the_readme_is_true():
    twin.run_readme(__file__)
