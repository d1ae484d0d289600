"""Plugins as an operator meets them: through the command line, and in a running worker."""

import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

from streamrec import Client
from streamrec.errors import PluginError, QueryError
from streamrec.log.partitions import open_log
from streamrec.server.run import BackgroundWorker
from streamrec.settings import load_settings
from streamrec.worker.loop import Worker
from tests.plugin.sources import OVERLAP, UNRULY
from tests.plugin.steering import ROWS, fitted_size, fitting_processes, needs_proc, order, until
from tests.plugin.unruly import POISON

STEERED = '[pipelines.recommend]\nmodel = "steered"\n'


def configure(text):
    Path("streamrec.toml").write_text(f"port = 0\nrefit_share = 0.4\n{text}")


@pytest.fixture
def client(site):
    site.add("unruly", UNRULY)
    configure("")
    with Client() as client:
        client.rate_many(*zip(*ROWS, strict=True))
        yield client


@pytest.fixture
def start_worker(site):
    """Starts `streamrec worker`, which logs to worker.log."""
    workers = []

    def start():
        with Path("worker.log").open("w") as log:
            command = [sys.executable, "-m", "streamrec", "worker"]
            workers.append(subprocess.Popen(command, env=site.environment, stderr=log))
        until(lambda: "ready:" in logged() or workers[-1].poll() is not None)
        return workers[-1]

    yield start
    for worker in workers:
        worker.kill()
        worker.wait()


def logged():
    return Path("worker.log").read_text()


def add(client, user):
    """Ten ratings, which are enough for a refit."""
    client.rate_many([f"{user}{k}" for k in range(10)], ["i0"] * 10, [3] * 10)


def test_a_worker_fits_refits_and_survives_failed_fits(client, cli):
    configure(STEERED)
    order("wait")
    with BackgroundWorker(load_settings()):
        until(lambda: Path("pids").exists())  # nobody has asked yet
        client.rate("new", "i1", 2)
        answer = client.recommend("new")
        assert (answer.items[0].source, answer.stale) == ("trending", False)
        assert "first fit of steered is not ready" in answer.note
        assert "not fitted yet; fitting now" in cli("status").out

        order("print")
        assert until(lambda: fitted_size(client.recommend("new"))) == 20
        assert client.recommend("new").items[0].score == 20.2
        client.rate("new", "i2", 5)
        answer = client.recommend("new")
        assert answer.items[0].score == 20.35
        assert answer.fit_age > 0

        order("segfault")
        add(client, "a")
        assert "signal 11" in until(lambda: client.status().models[0].error)
        assert fitted_size(client.recommend("new")) == 20
        assert "the last fit failed: model 'steered' failed" in cli("status").out

        order("")
        client.forget("a0")
        until(lambda: fitted_size(client.recommend("new")) == 31)
        assert client.status().models[0].error is None


def test_a_worker_that_is_still_loading_fits_nothing_in_its_own_process(client):
    settings = load_settings()
    with closing(open_log(settings)) as log:
        engine = Worker(log, settings, ("127.0.0.1", 0)).engine
        with closing(engine):
            engine.rate_many(*zip(*ROWS, strict=True))
            assert "not ready" in engine.recommend("u0", model="steered").note


def test_a_worker_goes_on_when_components_fail(client, cli):
    featured = {"similarity": "featured:how=raise"}
    with BackgroundWorker(load_settings()) as running:
        until(lambda: client.status().worker == running.url)
        assert client.similar("i0", **featured).neighbors
        client.rate("u0", "i0", POISON)
        client.rate("u1", "i1", 4)
        with pytest.raises(PluginError, match="feature 'Picky' failed: KeyError"):
            client.similar("i0", **featured)
        for kind in ("similarity", "selector", "combiner"):
            refusal = cli("predict", "u2", "i2", f"--{kind}", "bad:how=exit").error()
            assert refusal == f"error: {kind} 'bad' failed: SystemExit: 4"
        client.unrate("u0", "i0")
        assert client.similar("i0", **featured).neighbors
        status = client.status()
        assert (status.ratings, status.rejected, status.worker) == (21, 0, running.url)


@needs_proc
def test_sighup_swaps_valid_pipelines_and_sigterm_ends_the_fit(client, site, start_worker):
    site.add("broken", "import not_there")
    worker = start_worker()
    assert client.recommend("u0").items[0].source == "neighbors"

    def edit(text, outcome):
        before = logged().count(outcome)
        configure(text)
        worker.send_signal(signal.SIGHUP)
        until(lambda: logged().count(outcome) > before)

    edit('[pipelines.recommend]\nmodel = "popular"', "reloaded the pipelines")
    popular = client.recommend("u0")
    assert (popular.items[0].source, popular.items[0].score) == ("model", 4)
    for invalid, reason in {
        "[pipelines.recommend": "cannot read the settings",
        '[pipelines.recommend]\nmodle = "trending"': "did you mean 'model'",
        '[pipelines.recommend]\nmodel = "broken"': "model 'broken' is not available",
        '[pipelines.other]\n[pipelines.predict]\ncombiner = "sum"': "cannot predict",
    }.items():
        edit(invalid, "kept the old pipelines")
        assert reason in logged().splitlines()[-1]
        assert client.recommend("u0") == popular
    with pytest.raises(QueryError, match="unknown pipeline 'other'"):
        client.recommend("u0", pipeline="other")

    order("fork and wait")
    edit(STEERED, "reloaded the pipelines")
    until(lambda: len(fitting_processes()) == 2)
    worker.terminate()
    assert worker.wait(60) == 0
    until(lambda: not fitting_processes())
    assert logged().count("skipping plugin 'broken'") == 1
    assert "Traceback" not in logged()


@needs_proc
def test_a_killed_worker_leaves_no_fit_behind(client, start_worker):
    configure(STEERED)
    order("fork and wait")
    worker = start_worker()
    until(lambda: len(fitting_processes()) == 2)
    worker.kill()
    until(lambda: not fitting_processes())


def test_a_worker_refuses_to_start_on_a_broken_choice(client, site):
    site.add("broken", OVERLAP + "STREAMREC_API = 0")
    configure('[pipelines.predict]\nsimilarity = "overlap"')
    done = site.run("streamrec", "worker")
    assert done.returncode == 1
    assert "acme-broken): written for plugin API 0" in done.stderr.splitlines()[-1]


def test_the_command_lists_components_and_failures_with_one_warning(site):
    site.add("good", OVERLAP + "print('chatter')", version="2.5")
    site.add("broken", "raise RuntimeError('no\\x1b[2J\\nluck')")
    done = site.run("streamrec", "plugins")
    assert done.returncode == 0
    assert "similarity overlap (acme-good 2.5)\n    Shared raters.\n" in done.stdout
    assert "times=1.0" in done.stdout
    reason = r"failed to load: RuntimeError: no\x1b[2J luck"
    assert done.stdout.endswith(f"failed broken (acme-broken)\n    {reason}\n")
    warning = f"warning: skipping plugin 'broken' (acme-broken): {reason}"
    assert done.stderr.splitlines() == [warning, "chatter"]


def test_a_plugin_is_blocked_by_flag_variable_or_file(site, cli, monkeypatch):
    def is_listed(*flags):
        return "acme-good" in json.dumps(cli("plugins", "--json", *flags).json())

    site.add("good", OVERLAP)
    assert is_listed()
    assert not is_listed("--blocked-plugins", "other,good")
    configure('blocked_plugins = ["acme-good"]')
    assert not is_listed()
    configure("")
    monkeypatch.setenv("STREAMREC_BLOCKED_PLUGINS", "good")
    assert not is_listed()


def test_a_command_without_a_worker_fits_behind_a_progress_bar(client, site):
    order("slow")
    screen, terminal = pty.openpty()
    words = [sys.executable, "-m", "streamrec", "recommend", "u0", "--model", "steered", "--json"]
    environment = site.environment | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(words, env=environment, stdout=subprocess.PIPE, stderr=terminal) as run:
        os.close(terminal)
        shown = b""
        with suppress(OSError), open(screen, "rb", buffering=0) as output:  # noqa: PTH123
            # Reading fails once the command has ended.
            while more := output.read(4096):
                shown += more
        answer = json.loads(run.stdout.read())
    assert b"Fitting steered" in shown
    assert [(each["item"], each["score"]) for each in answer["items"]] == [("i0", 20.35)]
