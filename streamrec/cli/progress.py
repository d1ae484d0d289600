"""A progress bar on stderr, for work that turns out to be long."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from streamrec.cli.output import printable

if TYPE_CHECKING:
    from rich.progress import Progress

# Called with a description, the work done so far and, where it is known, the total.
Report = Callable[[str, int, int | None], None]

# Quicker work shows no bar, and so does not pay for importing one.
_DELAY_SECONDS = 0.2


class _Bar:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._timer = threading.Timer(_DELAY_SECONDS, self._open)
        self._latest: tuple[str, int, int | None] | None = None
        self._display: Progress | None = None

    def report(self, description: str, done: int, total: int | None) -> None:
        with self._lock:
            if self._latest is None:
                self._timer.start()
            self._latest = (printable(description), done, total)
            self._draw()

    def close(self) -> None:
        self._timer.cancel()
        if self._timer.is_alive():
            self._timer.join()
        if self._display:
            self._display.stop()

    def _open(self) -> None:
        from rich import progress
        from rich.console import Console

        with self._lock:
            self._display = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                progress.TaskProgressColumn(),
                progress.TimeElapsedColumn(),
                console=Console(stderr=True),
                transient=True,
                redirect_stdout=False,
            )
            self._draw()
            self._display.start()

    def _draw(self) -> None:
        if self._display is None or self._latest is None:
            return
        description, done, total = self._latest
        tasks = self._display.tasks
        if tasks and tasks[0].description == description:
            self._display.update(tasks[0].id, completed=done, total=total)
            return
        for finished in tasks:
            self._display.remove_task(finished.id)
        self._display.add_task(description, completed=done, total=total)


@contextmanager
def progress_bar() -> Iterator[Report]:
    """Give a function to report progress to. Only a terminal gets a bar, and it leaves no trace."""
    if not sys.stderr.isatty():
        yield lambda description, done, total: None
        return
    bar = _Bar()
    try:
        yield bar.report
    finally:
        bar.close()
