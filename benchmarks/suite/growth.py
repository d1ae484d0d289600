"""How time and memory grow with the ratings, beside the co-rated pairs."""

from functools import partial

import pandas as pd

from benchmarks.suite.case import WARM_UP_RATINGS, Case, loaded, some
from benchmarks.suite.measuring import (
    Lines,
    duration,
    figure,
    isolated,
    megabytes,
    require,
    timed,
    with_memory,
)

HEADER = ("Set", "Ratings", "Co-rated pairs", "Loading", "All default lists", "Peak memory added")
_SHOWN = ("{:,.0f}".format, "{:,.0f}".format, duration, duration, megabytes)


def growth(case: Case) -> Lines:
    """A tenth of the users, a third and all. A pair counts once for each user who rated both."""
    users, first = case.frame["user"], list[float]()
    for share in 10, 3, 1:
        frame = case.frame[users.isin(some(users, users.nunique() // share))]
        found = isolated(partial(_measure, frame), 150)
        require(not isinstance(found, str), str(found))
        values = list(map(float, found))
        first = first or values
        yield [
            f"{show(value)} ({figure(value / max(base, 1e-9))}×)"
            for show, value, base in zip(_SHOWN, values, first, strict=True)
        ]


def _measure(frame: pd.DataFrame) -> list[float]:
    def build(frame: pd.DataFrame) -> tuple[float, float]:
        items = frame["item"].unique()
        loading, engine = timed(lambda: loaded(frame))
        return loading, timed(lambda: engine.similar_many(items))[0]

    build(frame[:WARM_UP_RATINGS])
    counts = frame["user"].value_counts()
    _, memory, times = with_memory(partial(build, frame))
    return [len(frame), (counts * (counts - 1) // 2).sum(), *times, memory]
