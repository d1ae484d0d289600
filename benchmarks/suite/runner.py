"""Time streamrec beside its peers, and print Markdown tables row by row.

Each row runs on each set in a process of its own. The sides take turns, on the same number of
threads, and a figure is the median of the repeats. A ratio says how many times faster streamrec is.
Without --sets and --orders, each row runs on its usual sets, which --plan lists. Needs Linux and
redis-server. The exit status is 1 if a row failed; a missed target is no failure.
"""

import argparse
import compileall
import gc
import os
import platform
import signal
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import chdir, suppress
from functools import partial
from importlib.metadata import version
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from threadpoolctl import threadpool_limits

from benchmarks.suite import peers, sets
from benchmarks.suite.case import Case
from benchmarks.suite.measuring import isolated, reason
from benchmarks.suite.rows import ROWS
from streamrec.engine import compile_kernels
from streamrec.threads import THREADS

ROOT = Path(__file__).resolve().parents[2]
ORDERS = ("time", "shuffled")
_REPORTED = 3
_THREAD_VARIABLES = ("OMP", "OPENBLAS", "MKL", "LK")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.suite", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, help="has a folder for each real set; see the page on performance")
    add("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    add("--skip", nargs="+", choices=ROWS, default=[], metavar="ROW", help="rows to leave out")
    add("--sets", nargs="+", choices=[*sets.MOVIELENS, *sets.SHOPS, *sets.GENERATED])
    add("--orders", nargs="+", choices=ORDERS)
    add("--peers", nargs="+", choices=peers.NAMES, default=peers.INSTALLED)
    add("--repeats", type=int, help="by default 3, and 2 from two million ratings up")
    add("--limit", type=int, help="seconds for a row on a set; by default 180 to 420")
    add("--cache", type=Path, default=Path("build/bench"), help="where generated sets are kept")
    add("--plan", action="store_true", help="list what would run")
    add("--prepare", action="store_true", help="only generate the sets and compile the kernels")
    return parser.parse_args()


def plan(asked: argparse.Namespace) -> Iterator[tuple[str, str, bool]]:
    """Each row's name with a set, and whether that is shuffled."""
    for name, row in ROWS.items():
        has_peer = not row.needs or set(row.needs.split()) & set(asked.peers)
        if name not in asked.rows or name in asked.skip or not has_peer:
            continue
        usual = [(each.rstrip("*"), each.endswith("*")) for each in row.usual.split()]
        for set_name in asked.sets or dict(usual):
            orders = [order == "shuffled" for order in asked.orders or []]
            orders = orders or [shuffled for each, shuffled in usual if each == set_name]
            for shuffled in orders or [False]:
                yield name, set_name, shuffled


def show(cells: Sequence[str]) -> None:
    text = (" ".join(cell.replace("|", r"\|").split()) for cell in cells)
    print(f"| {' | '.join(text)} |", flush=True)


def show_failure(name: str, case: Case, why: str) -> None:
    show([str(case), f"**{name} failed**", *[""] * (len(ROWS[name].header) - 3), why])


def run_here(name: str, case: Case, log: Path) -> None:
    os.setsid()  # so that its servers can be ended with it
    with log.open("a") as file:
        os.dup2(file.fileno(), sys.stderr.fileno())
    print(f"--- {name} on {case}", file=sys.stderr, flush=True)
    gc.freeze()
    try:
        for line in ROWS[name].run(case):
            show([str(case), *line])
    except Exception as error:
        traceback.print_exc()
        show_failure(name, case, reason(error))
        sys.exit(_REPORTED)


def run_apart(name: str, case: Case, log: Path) -> bool:
    """Whether the row came to its end."""
    with TemporaryDirectory(dir=case.shared) as folder, chdir(folder):
        process = get_context("fork").Process(target=run_here, args=(name, case, log))
        process.start()
        group = process.pid
        assert group
        try:
            process.join(case.deadline - time.monotonic())
            status = process.exitcode
        finally:
            with suppress(ProcessLookupError):
                os.killpg(group, signal.SIGKILL)
            process.kill()
            process.join()
    if status not in (0, _REPORTED):
        show_failure(name, case, "out of time" if status is None else f"ended with {status}")
    return status == 0


def describe_machine() -> str:
    used = ["scikit-surprise" if name == "surprise" else name for name in peers.INSTALLED]
    packages = ["streamrec", "numpy", "numba", *used]
    return (
        f"{platform.machine()}, {THREADS} threads, {psutil.virtual_memory().total / 1e9:.0f} GB, "
        f"load {os.getloadavg()[0]:.1f} at the start; Python {platform.python_version()}, "
        + ", ".join(f"{name} {version(name)}" for name in packages)
    )


def main() -> None:
    asked = parse()
    jobs = list(plan(asked))
    if asked.plan:
        for name, set_name, shuffled in jobs:
            print(name, set_name, ORDERS[shuffled])
        return
    for name in [name for name in os.environ if name.startswith("STREAMREC_")]:
        del os.environ[name]
    os.environ.update({f"{library}_NUM_THREADS": str(THREADS) for library in _THREAD_VARIABLES})
    threadpool_limits(THREADS)  # for the libraries that are loaded already
    os.environ["PYTHONPATH"] = str(ROOT)
    data, cache = asked.data and asked.data.resolve(), asked.cache.resolve()
    cache.mkdir(parents=True, exist_ok=True)
    (log := cache / "log.txt").write_text("")
    for set_name in sets.GENERATED.keys() & {job[1] for job in jobs}:
        isolated(partial(sets.prepare, set_name, cache), 600)  # keeps this process small
    compile_kernels()
    # As pip does on installing. An editable install under PYTHONDONTWRITEBYTECODE never would.
    for package in ROOT / "streamrec", *ROOT.glob("plugins/*/streamrec_*"):
        compileall.compile_dir(package, quiet=1)
    if asked.prepare:
        return

    print(describe_machine(), flush=True)
    if missing := sorted({*peers.NAMES} - {*peers.INSTALLED}):
        print(f"Not installed, so their rows are left out: {', '.join(missing)}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the running row ends too
    header, failures = None, 0
    with TemporaryDirectory() as shared:
        for name, set_name, shuffled in jobs:
            row, began = ROWS[name], time.monotonic()
            if header != (header := row.header):
                print()
                show(row.header)
                show(["---"] * len(row.header))
            deadline = began + (asked.limit or row.limit)
            case = Case(
                set_name, shuffled, data, cache, Path(shared), asked.peers, asked.repeats, deadline
            )
            failures += not run_apart(name, case, log)
            with log.open("a") as file:
                print(f"--- {name} on {case} took {time.monotonic() - began:.0f} s", file=file)
    if failures:
        sys.exit(f"\n{failures} of {len(jobs)} rows failed; {log} has the details")
