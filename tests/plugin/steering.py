"""Steers and watches the model of `unruly.py`."""

import time
from contextlib import suppress
from pathlib import Path

import pytest

# Twenty ratings: each of five users lacks one of five items.
ROWS = [(f"u{u}", f"i{i}", 1 + (u + i) % 5, 100 + i) for u in range(5) for i in range(5) if u != i]

needs_proc = pytest.mark.skipif(not Path("/proc/self").exists(), reason="it reads /proc")


def order(what):
    Path("orders.new").write_text(what)
    Path("orders.new").replace("orders")


def until(condition):
    """The first true value of `condition()`. The limit only keeps a failure from hanging."""
    limit = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < limit, "it never happened"
        time.sleep(0.02)
    return value


def fitting_processes():
    """Those that the model noted and that still run."""
    running = []
    for noted in Path().glob("pids/*"):
        with suppress(FileNotFoundError, ProcessLookupError):
            # An orphan that has ended lingers as a zombie where nothing reaps it.
            if Path("/proc", noted.name, "stat").read_text().rpartition(") ")[2][0] != "Z":
                running.append(int(noted.name))
    return running


def fitted_size(answer):
    """How many ratings the fit that answered had seen; None if the fallback answered."""
    best = answer.items[0]
    return int(best.score) if best.source == "model" else None
