"""Runs jobs in processes of this machine. A replay is mostly Python, so threads would not help."""

import os
import pickle
import signal
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing import get_context
from typing import Any

from streamrec.engine.models.fits import Progress
from streamrec.errors import PluginError, StreamrecError
from streamrec.evaluation.jobs import Job, Outcome, Outcomes, run_job

_PROGRESS_SECONDS = 0.2

_shares: Any = None
"""In a child: the shared array of how far each job has come."""


def run_in_processes(jobs: Sequence[Job], processes: int, progress: Progress) -> Outcomes:
    """The jobs' outcomes, in order."""
    try:
        pickle.dumps(jobs[0].engines.plugins)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise PluginError(
            f"`plugins` cannot be sent to other processes ({error}); install them, or use "
            "processes=1"
        ) from error
    context = get_context("spawn")
    shares, (lifeline, held) = context.RawArray("d", len(jobs)), context.Pipe(duplex=False)
    with ProcessPoolExecutor(processes, context, _start, (shares, lifeline)) as pool, held:
        try:
            with _sigint_blocked():
                futures = [pool.submit(_run, job, number) for number, job in enumerate(jobs)]
            for job, future in zip(jobs, futures, strict=True):
                while wait([future], _PROGRESS_SECONDS).not_done:
                    done = int(1000 * sum(shares))
                    progress(f"Evaluating {job.pipeline.name}", done, 1000 * len(jobs))
                yield future.result()
        except BrokenExecutor:
            raise StreamrecError(
                "an evaluating process ended abruptly, as when memory runs out; try --processes 1"
            ) from None


@contextmanager
def _sigint_blocked() -> Iterator[None]:
    """Children inherit this, so Ctrl-C cannot strike in their imports, before `_start` runs."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _start(shares: Any, lifeline: Any) -> None:
    """A child ends as soon as its parent lets go of the lifeline, by Ctrl-C or any other end."""

    def end_with_the_parent() -> None:
        with suppress(EOFError):
            lifeline.recv()
        os._exit(0)

    global _shares
    _shares = shares
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_the_parent, daemon=True).start()


def _run(job: Job, number: int) -> Outcome:
    return run_job(job, partial(_shares.__setitem__, number))
