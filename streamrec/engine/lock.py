"""The engine's lock."""

from threading import Lock


class FairLock:
    """A lock whose holder cannot take it again ahead of a waiter, so a busy writer starves none."""

    def __init__(self) -> None:
        self._turn, self._held = Lock(), Lock()

    def __enter__(self) -> None:
        with self._turn:
            self._held.acquire()

    def __exit__(self, *_: object) -> None:
        self._held.release()
