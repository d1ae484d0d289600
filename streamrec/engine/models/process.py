"""Fits a model on a copy of the ratings, for `Fits`: here, or in a subprocess.

A subprocess keeps a slow or crashing fit from harming anything else. The job goes to the child's
standard input, and the outcome comes back on its standard output. The child leads a process group,
so that whatever a model starts ends with it.
"""

import io
import os
import pickle
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from threading import TIMEOUT_MAX, Lock, Thread, Timer
from typing import Any

from streamrec.catalog import CatalogEvent
from streamrec.deadlines import Deadline
from streamrec.engine.data import DataView, sides_of
from streamrec.engine.plugin_calls import describe, guarded
from streamrec.engine.ratings.matrix import Ratings
from streamrec.errors import DeadlineError, PluginError, StreamrecError
from streamrec.events import Batch, Ids
from streamrec.plugin import Data, Fit, Model
from streamrec.plugin.registry import one_line

# -P: a file in the working directory must not pass for a module. -u: a crash loses no output.
_CHILD = [sys.executable, "-P", "-u", "-c", f"from {__name__} import serve; serve()"]


@dataclass(frozen=True)
class RatingsCopy:
    """The ratings as events. Users and items keep their numbers, so a fit suits the live ones."""

    events: Batch
    catalog: list[CatalogEvent]
    scale: tuple[float, float] | None
    memory: int

    @classmethod
    def of(cls, ratings: Ratings, data: Data) -> "RatingsCopy":
        events = ratings.dump(ratings.users.numbers)
        users, items = (Ids(list(ids.names), ids.codes) for ids in (events.users, events.items))
        catalog = [event for side in ratings.catalogs.values() for event in side.dump()]
        return cls(
            replace(events, users=users, items=items),
            catalog,
            ratings.scale_tracker.declared,
            data.memory,
        )

    def restored(self) -> Ratings:
        ratings = Ratings(self.scale)
        ratings.apply(self.events)
        ratings.apply_catalog(self.catalog)
        ratings.revalue_unstated()
        return ratings

    def fit(
        self, model: Model, timeout: float, report: Callable[[int, int], None] = lambda *_: None
    ) -> Fit:
        ratings = self.restored()
        data = DataView(ratings, sides_of(ratings), self.memory, report)
        return Deadline(timeout, _too_slow(model, timeout)).run(lambda: checked_fit(model, data))


def checked_fit(model: Model, data: Data) -> Fit:
    fit = guarded(model, model.fit, data)
    if not callable(getattr(fit, "score", None)):
        raise PluginError(f"{describe(model)} returned a {type(fit).__name__} that has no `score`")
    return fit


def _too_slow(model: Model, seconds: float) -> str:
    return (
        f"{describe(model)} needs more than fit_timeout ({seconds:g} s) to fit; "
        "choose cheaper options, or raise fit_timeout"
    )


class FitProcess:
    """One fit under way. When it ends, `outcome` is the fit or the error."""

    def __init__(self, model: Model, copy: RatingsCopy, timeout: float) -> None:
        self.outcome: Fit | StreamrecError | None = None
        self._model, self._copy, self._timeout = model, [copy], timeout
        self._child: subprocess.Popen[bytes] | None = None
        self._ended = self._timed_out = False
        self._lock = Lock()
        self._thread = Thread(target=self._run, daemon=True)
        self._thread.start()

    def cancel(self) -> None:
        self._end()
        self._thread.join()

    def _run(self) -> None:
        timer = Timer(min(self._timeout, TIMEOUT_MAX), self._time_out)
        timer.daemon = True
        timer.start()
        try:
            outcome = self._fit()
        except StreamrecError as error:
            outcome = error
        except (Exception, SystemExit) as error:
            outcome = PluginError(f"{describe(self._model)} failed: {one_line(error)}")
        timer.cancel()
        if self._timed_out:
            outcome = DeadlineError(_too_slow(self._model, self._timeout))
        self.outcome = outcome

    def _time_out(self) -> None:
        self._timed_out = True
        self._end()

    def _fit(self) -> Any:
        if type(self._model).__module__ == "__main__":
            raise ImportError(
                "another process cannot import it; move it from the script to a module"
            )
        model = packed(self._model, self._model)
        with self._lock:
            if self._ended:
                return None
            child = self._child = subprocess.Popen(
                _CHILD,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                start_new_session=True,
            )
        assert child.stdin and child.stdout
        reply = b""
        with suppress(BrokenPipeError), child:
            try:
                # Popped, so that this process holds no copy of the ratings during the fit.
                pickle.dump(
                    (os.getpid(), self._timeout, model, self._copy.pop()),
                    child.stdin,
                    pickle.HIGHEST_PROTOCOL,
                )
                child.stdin.flush()
                reply = child.stdout.read()
            finally:
                self._end()
        if child.returncode or not reply:
            raise PluginError(f"{describe(self._model)} failed: {_how_it_ended(child.returncode)}")
        return pickle.loads(reply)

    def _end(self) -> None:
        """Kill the group once, before its leader is reaped and its number can be reused."""
        with self._lock:
            child, self._child, self._ended = self._child, None, True
            if child and sys.platform == "win32":
                child.kill()
            elif child:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(child.pid, signal.SIGKILL)


def packed(model: Model, value: object) -> bytes:
    """A model or its fit, pickled for another process."""
    buffer = io.BytesIO()
    try:
        _Pickler(buffer, pickle.HIGHEST_PROTOCOL).dump(value)
    except Exception as error:
        what = describe(model) if value is model else f"the fit of {describe(model)}"
        raise PluginError(f"{what} cannot be pickled: {one_line(error)}") from error
    return buffer.getvalue()


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, DataView):
            raise TypeError("it keeps the `Data`; keep the arrays that it needs instead")
        return NotImplemented


def _how_it_ended(status: int) -> str:
    if status >= 0:
        return f"its process exited with status {status} before the fit was done"
    hint = ", as when memory runs out" if -status == signal.SIGKILL else ""
    return f"its process was ended by signal {-status} ({signal.strsignal(-status)}){hint}"


def serve() -> None:
    """The child's whole life."""
    reply = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a model prints must not end up in the reply
    if sys.platform != "win32":
        os.nice(10)
        # The reply ends when its last writer is gone, so a forked helper must not be one.
        os.register_at_fork(after_in_child=reply.close)
    try:
        reply.write(_outcome())
        reply.flush()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _outcome() -> bytes:
    parent, timeout, sent, copy = pickle.load(sys.stdin.buffer)
    Thread(target=_exit_with_parent, args=[parent], daemon=True).start()
    model = pickle.loads(sent)
    try:
        return packed(model, copy.fit(model, timeout))
    except StreamrecError as error:
        return pickle.dumps(error)


def _exit_with_parent(parent: int) -> None:
    if sys.platform == "win32":
        import _winapi

        # There, a pending read of standard input blocks the loading of scipy's libraries.
        handle = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, parent)
        _winapi.WaitForSingleObject(handle, _winapi.INFINITE)
    else:
        os.read(0, 1)
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(1)
