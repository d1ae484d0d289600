"""Runs the jobs of `evaluate --cluster` and `tune --cluster` on Dask workers."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any

from distributed import KilledWorker

from streamrec.cluster.connection import connect, one_line
from streamrec.errors import SettingsError, StreamrecError
from streamrec.evaluation.dataset import Dataset
from streamrec.evaluation.jobs import Job, Outcome
from streamrec.evaluation.protocols import Fold


class Jobs:
    """Its `map` is for `evaluate` and `tune`, which may keep `slots` jobs busy at once."""

    def __init__(self, address: str) -> None:
        self._client = connect(address)
        self._sent: dict[int, tuple[object, Any]] = {}
        self.slots: int = sum(self._client.nthreads().values())
        if not self.slots:
            self.close()
            raise SettingsError(
                f"the Dask scheduler at {address} has no workers; start `dask worker {address}`"
            )

    def map(self, run: Callable[[Job], Outcome], jobs: Sequence[Job]) -> Iterator[Outcome]:
        try:
            tasks = [self._submit(run, job) for job in jobs]
            for task in tasks:
                yield task.result()
        except (OSError, CancelledError, KilledWorker, ImportError) as error:
            raise StreamrecError(
                f"the Dask cluster could not finish a job ({one_line(error)}); "
                "see the logs of its workers, and run the command again"
            ) from None

    def _submit(self, run: Callable[[Job], Outcome], job: Job) -> Any:
        rest = {name: part for name, part in vars(job).items() if name not in ("data", "fold")}
        shared = self._shared(job.data), self._shared(job.fold)
        return self._client.submit(_assembling(run, rest), *shared, pure=False)

    def _shared(self, part: object) -> Any:
        """The ratings and each fold are sent once, however many jobs use them."""
        if id(part) not in self._sent:
            (sent,) = self._client.scatter([part], hash=False, broadcast=True)
            self._sent[id(part)] = part, sent
        return self._sent[id(part)][1]

    def close(self) -> None:
        self._client.close()


def _assembling(
    run: Callable[[Job], Outcome], rest: dict[str, Any]
) -> Callable[[Dataset, Fold], Outcome]:
    def evaluate(data: Dataset, fold: Fold) -> Outcome:
        return run(Job(data, fold, **rest))

    return evaluate
