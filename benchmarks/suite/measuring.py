"""Clocks, memory gauges, and the lines of the table of comparisons."""

import ctypes
import gc
import re
import signal
import time
from collections.abc import Callable, Iterator, Mapping
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

T = TypeVar("T")
Line = list[str]
Lines = Iterator[Line]
Sides = Mapping[str, Callable[[], Any]]

COMPARISON = ("Set", "Work", "streamrec", "Peer", "Its figure", "Ratio", "Target", "Met", "Notes")


def timed(work: Callable[[], T]) -> tuple[float, T]:
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def alternately(sides: Sides, repeats: int) -> tuple[dict[str, float], dict[str, Any]]:
    """Run the sides in turn. Returns each one's median seconds, and its last result."""
    times: dict[str, list[float]] = {name: [] for name in sides}
    results: dict[str, Any] = {}
    for _ in range(repeats):
        for name, work in sides.items():
            results.pop(name, None)
            gc.collect()
            seconds, results[name] = timed(work)
            times[name].append(seconds)
    return {name: median(each) for name, each in times.items()}, results


def isolated(work: Callable[[], T], limit: int) -> T | str:
    """The result of `work` in a forked process, or why there is none."""
    context = get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def run() -> None:
        signal.alarm(limit)
        try:
            sender.send(work())
        except Exception as error:
            sender.send(reason(error))

    process = context.Process(target=run)
    process.start()
    sender.close()
    try:
        result: T | str = receiver.recv()
    except EOFError:
        process.join()
        late = process.exitcode == -signal.SIGALRM
        return f"stopped after {limit} s" if late else f"ended with status {process.exitcode}"
    process.join()
    return result


def reason(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"[:160]


def peak_memory(process: int | str = "self") -> int:
    """The most resident bytes so far, as Linux counts them."""
    status = Path(f"/proc/{process}/status").read_text()
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])


def with_memory(work: Callable[[], T]) -> tuple[float, int, T]:
    """As `timed`, and by how many bytes the resident memory grew at the peak."""
    ctypes.CDLL(None).malloc_trim(0)  # or freed memory would be used again unseen
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = peak_memory()
    seconds, result = timed(work)
    return seconds, peak_memory() - before, result


def duration(seconds: float) -> str:
    for unit, size in ("s", 1), ("ms", 1e-3):
        if seconds >= size:
            return f"{figure(seconds / size)} {unit}"
    return f"{figure(seconds * 1e6)} µs"


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.0f} MB"


def rate(seconds_each: float) -> str:
    return f"{1 / seconds_each:,.0f}/s"


def versus(
    work: str,
    ours: float,
    peer: str,
    theirs: float,
    target: float | None,
    note: str = "",
    show: Callable[[float], str] = duration,
) -> Line:
    """Two times. The ratio is how many times faster streamrec is."""
    ratio = theirs / ours
    goal = [f"≥ {target:.3g}×", verdict(ratio >= target)] if target else ["", ""]
    return [work, show(ours), peer, show(theirs), f"{figure(ratio)}×", *goal, note]


def bounded(
    work: str, value: float, most: float | None, show: Callable[[float], str], note: str = ""
) -> Line:
    """A figure that has a limit in place of a peer."""
    goal = [f"≤ {show(most)}", verdict(value <= most)] if most else ["", ""]
    return [work, show(value), "", "", "", *goal, note]


def verdict(met: bool) -> str:
    return "yes" if met else "**no**"


def require(holds: bool, otherwise: str) -> None:
    """A time for the wrong answer is worth nothing, so this fails the row."""
    if not holds:
        raise AssertionError(otherwise)
