"""What a row of the benchmark is given, and the engine as the rows use it."""

import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchmarks.suite import sets
from streamrec import Recommender
from streamrec.catalog import CatalogEvent
from streamrec.evaluation import splits
from streamrec.results import ComponentInfo

LARGE_FROM = 2_000_000
WARM_UP_RATINGS = 30_000
MAX_WARMING_SECONDS = 20
COSINE: dict[str, Any] = {"similarity": "cosine:shrink=0"}
# For the components that cannot run under their bare names.
_NEEDS: dict[str, dict[str, Any]] = {
    "hybrid": {"model": "hybrid:parts=predict+mf"},
    "neighbor-rules": {"by": "user"},
}


@dataclass
class Case:
    """One set in one order."""

    name: str
    shuffled: bool
    data: Path | None
    cache: Path
    shared: Path
    """A folder that lasts for one run, in which rows leave things for later rows."""
    peers: list[str]
    asked_repeats: int | None
    deadline: float
    """When the row will be stopped, by `time.monotonic`."""

    def __str__(self) -> str:
        return f"{self.name}, shuffled" if self.shuffled else self.name

    @cached_property
    def frame(self) -> pd.DataFrame:
        """Shuffled ratings keep their timestamps, so most of them arrive late."""
        frame = sets.load(self.name, self.data, self.cache)
        return frame.sample(frac=1, random_state=0, ignore_index=True) if self.shuffled else frame

    @cached_property
    def catalog(self) -> list[CatalogEvent]:
        return sets.catalog(self.name, self.data, self.frame)

    @property
    def is_large(self) -> bool:
        return len(self.frame) >= LARGE_FROM

    @property
    def repeats(self) -> int:
        return self.asked_repeats or (2 if self.is_large else 3)

    def target(self, usual: float, at_20m: float | None = None) -> float:
        """On a small set, the aim is only to be no slower than the peer."""
        if len(self.frame) < 500_000:
            return 1
        return at_20m if at_20m and self.name == "20m" else usual

    def cut(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The first 80% and the rest."""
        at = len(self.frame) * 4 // 5
        return self.frame[:at], self.frame[at:]

    def holdout(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """A random 80% and the rest."""
        train, test = splits.holdout(len(self.frame))
        return self.frame.iloc[train], self.frame.iloc[test]


def choosing(component: ComponentInfo) -> dict[str, Any]:
    """What a query gives in order to use the component."""
    return {component.kind: component.name} | _NEEDS.get(component.name, {})


def columns(frame: pd.DataFrame) -> list[NDArray[Any]]:
    return [frame[name].to_numpy() for name in sets.COLUMNS]


def pieces(frame: pd.DataFrame, size: int) -> list[pd.DataFrame]:
    return [frame[at : at + size] for at in range(0, len(frame) - size + 1, size)]


def some(ids: pd.Series, count: int) -> list[Any]:
    """Up to `count` distinct ids, each as likely as any other."""
    return list(np.random.default_rng(0).permutation(ids.unique())[:count].tolist())


def loaded(frame: pd.DataFrame) -> Recommender:
    engine = Recommender()
    engine.rate_many(*columns(frame))
    return engine


def warmed(frame: pd.DataFrame) -> Recommender:
    """An engine that has done what an idle worker does, and has answered some users."""
    engine, end = loaded(frame), time.monotonic() + MAX_WARMING_SECONDS
    while engine.warm() and time.monotonic() < end:
        pass
    engine.recommend_many(some(frame["user"], 1000))
    return engine
