"""What a new user meets first: a run with no compiled kernel, and a data frame with text ids."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import pandas as pd

from benchmarks.suite import peers
from benchmarks.suite.case import COSINE, Case
from benchmarks.suite.measuring import Lines, alternately, require, timed, versus
from benchmarks.suite.servers import STREAMREC, run
from streamrec import Recommender

EXAMPLE = Path(__file__).parents[2] / "examples/ratings.csv"
ID_TYPES = ("int64", "object", "string[pyarrow]", "category", "polars")


def first_run(case: Case) -> Lines:
    """The README's first commands, with an empty kernel cache and then with a full one."""
    first, later = [], []
    for _ in range(case.repeats):
        with TemporaryDirectory(dir=".") as folder:
            ask = partial(run, STREAMREC, "recommend", "ann", cwd=folder)
            run(STREAMREC, "ingest", EXAMPLE, cwd=folder)
            with patch.dict(os.environ, NUMBA_CACHE_DIR=str(Path(folder, "numba").resolve())):
                cold, cold_answer = timed(ask)
            warm, warm_answer = timed(ask)
        require(cold_answer == warm_answer, "the answers differ")
        first.append(cold)
        later.append(warm)
    work = "`streamrec recommend` on the README's ratings, with no kernel compiled"
    yield versus(work, median(first), "with all compiled", median(later), 1 / 3)


def frames(case: Case) -> Lines:
    """All cosine lists from a data frame, for each usual type of id column."""
    peer = peers.contenders(case)[0]
    for id_type in ID_TYPES:
        frame, as_pandas = _with_ids(case.frame, id_type)
        sides = {
            "ours": partial(_lists, frame),
            "theirs": lambda as_pandas=as_pandas: peers.BUILDERS[peer](as_pandas()),
        }
        alternately(sides, 1)
        seconds, _ = alternately(sides, case.repeats)
        work = f"All top-100 cosine lists, ids as {id_type}"
        yield versus(work, seconds["ours"], peer, seconds["theirs"], case.target(2))


def _with_ids(frame: pd.DataFrame, id_type: str) -> tuple[Any, Callable[[], pd.DataFrame]]:
    """The frame for streamrec, and how the peer gets to its own."""
    if id_type == "int64":
        return frame, lambda: frame
    text = frame.assign(**{side: side[0] + frame[side].astype(str) for side in ("user", "item")})
    if id_type == "polars":
        import polars

        table = polars.from_pandas(text)
        return table, partial(table.to_pandas, use_pyarrow_extension_array=True)
    typed = text.astype({"user": id_type, "item": id_type})
    return typed, lambda: typed


def _lists(frame: Any) -> dict[str, Any]:
    engine = Recommender()
    engine.rate_many(frame["user"], frame["item"], frame["rating"], frame["timestamp"])
    return engine.similar_many(frame["item"].unique(), peers.K, **COSINE)
