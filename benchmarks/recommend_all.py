"""The memory that `recommend --all` takes, in the worker and in the command. Linux only.

python benchmarks/recommend_all.py --set 20m --cache DIR
"""

import argparse
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from suite import sets
from suite.measuring import peak_memory

from streamrec import Client

MB = 10**6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--set", choices=list(sets.GENERATED), default="20m")
    parser.add_argument("--cache", type=Path, required=True, help="keeps the generated set")
    given = parser.parse_args()
    with TemporaryDirectory() as folder:
        with Client(data_dir=folder) as client:
            frame = sets.load(given.set, None, given.cache)
            client.rate_many(*(frame[name] for name in sets.COLUMNS))
            del frame
        streamrec = [sys.executable, "-m", "streamrec", "--data-dir", folder]
        with subprocess.Popen(
            [*streamrec, "worker", "--port", "0"], stderr=subprocess.PIPE, text=True
        ) as worker:
            try:
                assert worker.stderr
                next(line for line in worker.stderr if "ready" in line)
                wait_until_warm(folder)
                measure(streamrec, worker.pid, Path(folder, "lists.parquet"))
            finally:
                worker.kill()


def wait_until_warm(folder: str) -> None:
    """An idle worker fills its `memory` with statistics, whatever it is asked later."""
    with Client(data_dir=folder) as client:
        before = -1
        while (used := client.status().memory_used) != before:
            before = used
            time.sleep(3)
    print(f"the idle worker's statistics take {used // MB} MB")


def measure(streamrec: list[str], worker: int, output: Path) -> None:
    Path(f"/proc/{worker}/clear_refs").write_text("5")  # resets the peak
    before, began, own = peak_memory(worker), time.perf_counter(), 0
    with subprocess.Popen([*streamrec, "recommend", "--all", "--output", output]) as command:
        # Its resource usage would include this process's memory, from before the exec.
        while not os.waitid(os.P_PID, command.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            with suppress(IndexError):  # it has just ended
                own = peak_memory(command.pid)
            time.sleep(0.02)
    print(f"{time.perf_counter() - began:.0f} s; the command's peak was {own // MB} MB")
    print(f"the worker held {before // MB} MB, and at its peak {peak_memory(worker) // MB} MB")


if __name__ == "__main__":
    main()
