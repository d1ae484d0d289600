"""Fits a model in a process of its own, so that a slow or crashing fit harms nothing else.

The job goes to the child's standard input, and the outcome comes back on its standard output.
"""

import os
import pickle
import subprocess
import sys
from contextlib import suppress
from threading import Thread

from streamrec.engine.frozen import Frozen
from streamrec.engine.guard import describe, guarded
from streamrec.errors import PluginError, StreamrecError
from streamrec.plugin import Fit, Model
from streamrec.plugin.registry import one_line

_CHILD = f"from {__name__} import serve; serve()"


class FitProcess:
    """One fit under way. When it ends, `outcome` is the fit or the error."""

    def __init__(self, model: Model, frozen: Frozen) -> None:
        self.outcome: Fit | StreamrecError | None = None
        self._child: subprocess.Popen[bytes] | None = None
        self._cancelled = False
        self._thread = Thread(target=self._run, args=(model, frozen), daemon=True)
        self._thread.start()

    def cancel(self) -> None:
        self._cancelled = True
        if self._child:
            self._child.kill()
        self._thread.join()

    def _run(self, model: Model, frozen: Frozen) -> None:
        try:
            with subprocess.Popen(
                # -P: a file in the working directory must not pass for a module.
                [sys.executable, "-P", "-c", _CHILD],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                start_new_session=True,
            ) as child:
                self._child = child
                assert child.stdin and child.stdout
                if self._cancelled:
                    child.kill()
                with suppress(BrokenPipeError):
                    pickle.dump((model, frozen), child.stdin, pickle.HIGHEST_PROTOCOL)
                    child.stdin.flush()
                del frozen
                reply = child.stdout.read()
            if child.returncode:
                raise ChildProcessError(f"its process ended with status {child.returncode}")
            self.outcome = pickle.loads(reply)
        except Exception as error:
            self.outcome = PluginError(f"{describe(model)} failed: {one_line(error)}")


def serve() -> None:
    """The child's whole life."""
    with os.fdopen(os.dup(1), "wb") as reply:
        os.dup2(2, 1)  # what a model prints must not end up in the reply
        if hasattr(os, "nice"):
            os.nice(10)
        model, frozen = pickle.load(sys.stdin.buffer)
        Thread(target=_exit_with_parent, daemon=True).start()
        try:
            reply.write(guarded(model, pickle.dumps, frozen.fit(model), pickle.HIGHEST_PROTOCOL))
        except StreamrecError as error:
            reply.write(pickle.dumps(error))
        reply.flush()
        os._exit(0)


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)
