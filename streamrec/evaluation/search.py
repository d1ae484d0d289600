"""Which pipeline to try next. This is all that touches Optuna."""

import logging
import random
from typing import Any

from streamrec.errors import StreamrecError
from streamrec.evaluation.space import Space
from streamrec.settings import PipelineSpec

try:
    import optuna
except ImportError:
    raise StreamrecError(
        "tuning needs Optuna; install streamrec with its `tune` extra, or `pip install optuna`"
    ) from None

TURNS = ("numbers", "any", "numbers", "all")
"""What the sampler may change, in turn: a few numbers, a few parameters of any kind, or all."""
LOOSENED = 2

if optuna.logging.get_verbosity() == logging.INFO:
    optuna.logging.set_verbosity(logging.WARNING)


class Searcher:
    """Tries each component as it comes, and then lets Optuna's TPE sampler choose.

    A few dozen trials that vary everything at once seldom beat good defaults, so most trials
    keep the best pipeline so far, and leave the sampler only a few of its parameters.
    """

    def __init__(self, space: Space, seed: int) -> None:
        self._space, self._random = space, random.Random(seed)
        self._openings = list(space.openings())
        sampler = optuna.samplers.TPESampler(
            seed=seed % 2**32, n_startup_trials=1, multivariate=False
        )
        self._study = optuna.create_study(sampler=sampler)
        self._asked: list[optuna.Trial] = []
        self._losses: dict[int, float] = {}

    @property
    def openings(self) -> int:
        return len(self._openings)

    def ask(self) -> PipelineSpec:
        self._study.enqueue_trial(self._fixed(len(self._asked)))
        self._asked.append(self._study.ask())
        return self._space.suggest(self._asked[-1])

    def tell(self, number: int, loss: float | None) -> None:
        """How the pipeline that was asked for at this turn did. Lower is better; None failed."""
        if loss is None:
            self._study.tell(self._asked[number], state=optuna.trial.TrialState.PRUNED)
        else:
            self._study.tell(self._asked[number], loss)
            self._losses[number] = loss

    def _fixed(self, number: int) -> dict[str, Any]:
        if number < self.openings:
            return self._openings[number]
        turn = TURNS[(number - self.openings) % len(TURNS)]
        if turn == "all" or not self._losses:
            return {}
        best = self._asked[min(self._losses, key=self._losses.__getitem__)]
        open_keys = [
            key
            for key, span in best.distributions.items()
            if not span.single()
            and (turn == "any" or isinstance(span, optuna.distributions.FloatDistribution))
        ]
        loose = self._random.sample(open_keys, min(LOOSENED, len(open_keys)))
        fixed = self._openings[0] | best.params
        return {key: value for key, value in fixed.items() if key not in loose}
