"""The further checks for rerankers."""

from itertools import zip_longest

from streamrec.results import Recommendation
from streamrec.testing import samples
from streamrec.testing.bench import EVERYTHING, Bench, NonconformingError, on, same
from streamrec.testing.shared_checks import Check, streamed_equals_fresh

USERS = ("u0", "u1", "unknown")
PAGE = 3


def later_windows(bench: Bench) -> None:
    """The samples fit into one window of the usual size."""
    with on("a window of 3"):
        streamed_equals_fresh(bench.with_options(window=3))


def pages_agree(bench: Bench) -> None:
    engine, (choices,) = bench.engine(samples.star_ratings()), bench.pipelines
    for user in USERS:
        whole = engine.recommend(user, EVERYTHING, **choices).items
        offsets = range(0, len(whole) + 1, PAGE)
        pages = [engine.recommend(user, PAGE, offset=each, **choices).items for each in offsets]
        _require_same_list(user, whole, [found for page in pages for found in page], "page by page")


def explanations(bench: Bench) -> None:
    engine, (choices,) = bench.engine(samples.star_ratings()), bench.pipelines
    for user in USERS:
        whole = engine.recommend(user, EVERYTHING, **choices).items
        explained = engine.recommend(user, EVERYTHING, explain=True, **choices).items
        _require_same_list(user, whole, explained, "when explained")


def _require_same_list(
    user: str, whole: list[Recommendation], other: list[Recommendation], how: str
) -> None:
    for position, (a, b) in enumerate(zip_longest(whole, other), 1):
        if not (a and b and a.item == b.item and same(a.score, b.score)):
            first, second = (f"{x.item} at {x.score}" if x else "nothing" for x in (a, b))
            raise NonconformingError(
                f"position {position} for {user} holds {first}, but {second} {how}"
            )


CHECKS: dict[str, Check] = {
    "later windows": later_windows,
    "pages agree": pages_agree,
    "explanations": explanations,
}
