"""streamrec works once installed away from its checkout. `make test-install` runs these."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.install

ROOT = Path(__file__).parents[1]


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """One clean environment for both sources, since its dependencies take longest."""
    folder = tmp_path_factory.mktemp("environment")
    run(sys.executable, "-m", "venv", folder)
    return folder


@pytest.fixture
def wheel(tmp_path_factory):
    """A wheel built from the source archive, as a release would be."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT)
    (built,) = folder.glob("*.whl")
    return built


@pytest.fixture
def git_url():
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", ["wheel", "git_url"])
def test_the_demo_runs_once_installed(source, environment, request, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    python = environment / "bin/python"
    run(python, "-m", "pip", "uninstall", "--yes", "streamrec")
    run(python, "-m", "pip", "install", "--no-compile", request.getfixturevalue(source))

    home = run(python, "-c", "import streamrec; print(streamrec.__file__)")
    assert Path(home.strip()).is_relative_to(environment)
    assert "the same list" in run(environment / "bin/streamrec", "demo")
    assert not list(Path.cwd().iterdir())
