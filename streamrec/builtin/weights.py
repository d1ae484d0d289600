"""The ranker's linear model: its features, its weights, and the form in which the log holds them.

With x a signal's value from 0 to 1, as `Context.values` gives it, the signal has two
features: x and log(1 + x / KNEE) / log(1 + 1 / KNEE). Both run from 0 to 1. Each feature has three
weights, which add up: one for all candidates, one more for those that the user has met, and one
more while the user is in the middle of a session.
"""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any, Self

import numpy as np

from streamrec.builtin.signals import EXTRA, SIGNALS
from streamrec.plugin import Floats, Mask

VERSION = 1
KNEE = 0.03
ALWAYS, IF_SEEN, IF_BROWSING = range(3)
EXTRA_WEIGHT = 1.0
"""Of both features of an added signal, until its weights are learned."""


def features_of(values: Floats) -> Floats:
    """From values by signal and candidate: the features by form, signal and candidate."""
    features = np.empty((2, *values.shape))
    features[0] = values
    logs = np.log(values * (1 / KNEE) + 1, out=features[1])
    logs *= 1 / math.log(1 + 1 / KNEE)
    return features


@dataclass(frozen=True, eq=False)
class Weights:
    signals: tuple[str, ...]
    table: Floats
    """By condition (`ALWAYS` and so on), form of feature, and signal."""

    def scores(self, features: Floats, seen: Mask, is_browsing: bool) -> Floats:
        table = self.table.reshape(3, -1)
        always, if_seen, if_browsing = table @ features.reshape(table.shape[1], -1)
        scores: Floats = always + if_seen * seen + if_browsing * is_browsing
        return scores

    def parts(self, features: Floats, seen: bool, is_browsing: bool) -> Floats:
        """Each signal's part of one candidate's score, from its features by form and signal."""
        weights = np.tensordot([1.0, seen, is_browsing], self.table, 1)
        parts: Floats = (weights * features).sum(axis=0)
        return parts

    def for_signals(self, signals: Sequence[str]) -> Self:
        """With just these signals. One that is new has no weight, unless the user added it."""
        table = np.zeros((3, 2, len(signals)))
        for column, name in enumerate(signals):
            if name in self.signals:
                table[..., column] = self.table[..., self.signals.index(name)]
            elif name.startswith(EXTRA):
                table[ALWAYS, :, column] = EXTRA_WEIGHT
        return type(self)(tuple(signals), table)

    def document(self) -> dict[str, Any]:
        rows = np.round(self.table.reshape(6, -1).T, 3) + 0.0
        return {"version": VERSION, "signals": dict(zip(self.signals, rows.tolist(), strict=True))}

    @classmethod
    def parse(cls, document: Mapping[str, Any]) -> Self:
        signals = dict(document["signals"])
        table = np.array(list(signals.values()), np.float64).T.reshape(3, 2, len(signals))
        are_known = all(name in SIGNALS or name.startswith(EXTRA) for name in signals)
        if not (document["version"] == VERSION and are_known and np.abs(table).max() < 1e6):
            raise ValueError("these are no weights of this version")
        return cls(tuple(signals), np.ascontiguousarray(table))


@cache
def default_weights(for_behavior: bool) -> Weights:
    """benchmarks/quality_weights.py fits these on public logs, and writes the file."""
    stored = json.loads(files(__package__).joinpath("weights.json").read_text(encoding="utf-8"))
    return Weights.parse(stored["behavior" if for_behavior else "ratings"])
