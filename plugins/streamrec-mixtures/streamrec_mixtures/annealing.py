"""Annealed EM: b starts at 1, and falls whenever held-out ratings stop gaining."""

from dataclasses import dataclass
from typing import NamedTuple

from streamrec.plugin import Floats
from streamrec_mixtures.em import Tables
from streamrec_mixtures.observations import Sample

PATIENCE = 5
"""Steps without a gain that end a stage."""
PLATEAU = 40
"""The same for a random start, whose error may stall, or even rise, before tastes emerge."""
LEAST_GAIN = 3e-4
"""The share of the error by which it must fall to count as a gain."""
LOWEST_B = 0.5


class Stage(NamedTuple):
    tables: Tables
    b: float
    error: float


@dataclass(frozen=True)
class Annealer:
    training: Sample
    validation: Sample
    values: Floats
    smoothing: float
    item_smoothing: float
    iterations: int

    def run_em(self, tables: Tables, b: float) -> Stage:
        """The best tables that EM at this b passes through."""
        best, last_gain, waited = None, float("inf"), 0
        for _ in range(self.iterations):
            tables = tables.step(self.training, b, self.smoothing, self.item_smoothing)
            error = tables.error(self.validation, self.values)
            if best is None or error < best.error:
                best = Stage(tables, b, error)
            last_gain, waited = (
                (error, 0) if error < last_gain * (1 - LEAST_GAIN) else (last_gain, waited + 1)
            )
            if waited == (PLATEAU if b == 1 else PATIENCE):
                break
        assert best is not None
        return best

    def cool(self, best: Stage, cooling: float) -> Stage:
        """Go on from the best tables with a lower b, for as long as that helps."""
        while cooling < 1 and (b := best.b * cooling) >= LOWEST_B:
            if (cooler := self.run_em(best.tables, b)).error >= best.error:
                break
            best = cooler
        return best
