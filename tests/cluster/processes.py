"""A Dask cluster and streamrec's commands, each a process of its own on loopback.

Whatever imports Dask is started by `Processes.start`, which pins its address first.
"""

import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx

from tests.cluster import loopback
from tests.support.processes import fork
from tests.support.servers import free_port, until
from tests.support.serving import PLAIN_HTTP

# Dask's HTTP servers stay on without the dashboard, and would listen on every interface.
PRIVATE = "--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"


class Forked:
    """The part of `Popen` that these tests use, for a fork that has the kernels loaded."""

    def __init__(self, words, out, log, environment):
        self._process = fork(_run, words, out, log, environment)
        self.kill, self.terminate = self._process.kill, self._process.terminate

    def poll(self):
        return self._process.exitcode

    def wait(self, seconds=60):
        self._process.join(seconds)
        assert self.poll() is not None, "the process has not ended"
        return self.poll()

    def send_signal(self, number):
        os.kill(self._process.pid, number)


def _run(words, out, log, environment):
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, file in (1, out), (2, log):
        os.dup2(os.open(file, os.O_WRONLY), descriptor)
    loopback.run(*words)


class Processes:
    def __init__(self, directory, may_fork=True):
        """A fork starts sooner, but shares its memory, which a benchmark wants to measure."""
        self._directory, self._started, self._may_fork = Path(directory), [], may_fork

    def start(self, module, *arguments, forked=False):
        """The process has the attributes `out` and `log`, the files of its two streams."""
        out, log = (self._directory / f"{len(self._started)}.{kind}" for kind in ("out", "log"))
        own = {k: v for k, v in os.environ.items() if not k.startswith(("STREAMREC_", "DASK_"))}
        words = [module, *map(str, arguments)]
        with out.open("w") as stdout, log.open("w") as stderr:
            if forked and self._may_fork:
                process = Forked(words, out, log, own)
            else:
                command = [sys.executable, "-P", loopback.__file__, *words]
                process = subprocess.Popen(command, stdout=stdout, stderr=stderr, env=own)
        process.out, process.log = out, log
        self._started.append(process)
        return process

    def streamrec(self, *arguments):
        """Run a command to its end."""
        process = self.start("streamrec", *arguments, forked=True)
        process.wait(300)
        return process

    def worker(self, *arguments):
        """`streamrec worker`, with a client as its attribute `http`. It may not be ready yet."""
        process = self.start("streamrec", "worker", "--port=0", *arguments, forked=True)
        url = logged(process, r"listening on (\S+)")[0]
        process.http = httpx.Client(base_url=url, timeout=600, **PLAIN_HTTP)
        return process

    def close(self):
        for process in reversed(self._started):
            process.kill()
            process.wait()
            with suppress(AttributeError):
                process.http.close()


class Dask:
    def __init__(self, processes):
        self._processes, self.port, self.workers = processes, free_port(), {}
        self.address = f"tcp://127.0.0.1:{self.port}"
        self.start_scheduler()

    def start_scheduler(self):
        self.scheduler = self._processes.start("dask", "scheduler", f"--port={self.port}", *PRIVATE)

    def grow_to(self, count):
        """Start Dask workers until there are as many, and wait for them to join."""
        options = "--no-nanny", "--nthreads=1", "--memory-limit=0", *PRIVATE
        self.workers = {at: each for at, each in self.workers.items() if each.poll() is None}
        new = [
            self._processes.start("dask", "worker", self.address, *options, forked=True)
            for _ in range(count - len(self.workers))
        ]
        for process in new:
            logged(process, "Registered to")
            self.workers[logged(process, r"Start worker at: +(\S+)")[0]] = process

    def holder(self, front, partition):
        """The process in which this front last started this partition."""
        pattern = rf"partition {partition} starts in the Dask worker (\S+)"
        return self.workers[logged(front, pattern)[-1]]

    def kill_holder(self, front, partition):
        holder = self.holder(front, partition)
        holder.kill()
        holder.wait()


def logged(process, pattern):
    """Wait for the process to log this, and return every match."""

    def matches():
        ended, log = process.poll() is not None, process.log.read_text()
        found = re.findall(pattern, log)
        assert found or not ended, log
        return found

    return until(matches, 300)


def stop(front):
    front.terminate()
    assert front.wait(60) == 0, front.log.read_text()
