"""Workers and commands as processes that can be killed."""

import multiprocessing
import os
import sys
import threading
from multiprocessing.connection import wait
from pathlib import Path

import pytest

from streamrec.cli import main
from streamrec.server.run import serve
from tests.support.stores import eager

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([__name__, "tests.support.warm"])
# Starting a process polls all the others, and two threads that poll one lose its exit status.
_POLLING = threading.Lock()


def start_worker(store):
    """One that takes snapshots and trims all the time."""
    return fork(_work, store)


def start_command(*words, output=os.devnull):
    return fork(_command, [str(word) for word in words], output)


def finish(process, kill_after=120):
    """The exit status of a process, which gets SIGKILL if it has not ended in so many seconds."""
    wait([process.sentinel], kill_after)
    with _POLLING:
        process.kill()
        process.join()
    return process.exitcode


def fork(target, *arguments):
    """Run `target` in a fork of a process that has imported streamrec and loaded its kernels."""
    process = _CONTEXT.Process(target=target, args=arguments, daemon=True)
    with _POLLING, pytest.MonkeyPatch.context() as patch:
        # The fork server imports by its own path, which need not hold the tests.
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
        process.start()
    return process


def _work(store):
    serve(eager(store))


def _command(words, output):
    sys.stdout = sys.stderr = Path(output).open("w", buffering=1)  # noqa: SIM115
    main(words)
