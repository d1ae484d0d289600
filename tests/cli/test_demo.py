import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples/ratings.csv"


@pytest.fixture(autouse=True)
def scratch(tmp_path_factory, monkeypatch):
    """Every demo, however it ends, must leave the temporary folder empty."""
    folder = tmp_path_factory.mktemp("scratch")
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", None)
    yield folder
    assert not list(folder.iterdir())


def lists(text):
    """The items of each table."""
    tables = [re.findall(r"^  \d  (.+?)  +\d", part, re.MULTILINE) for part in text.split("\n\n")]
    return [table for table in tables if table]


def suggestions(text):
    return [line.strip() for line in text.partition("Try next:\n")[2].splitlines()]


def follow(cli, commands):
    """Paste commands into a shell, and run the words that it makes of them in this process."""
    script = "\n".join(['streamrec() { printf "%s\\0" "$@"; echo; }', *commands])
    for line in subprocess.check_output(["bash", "-ec", script], text=True).splitlines():
        run = cli(*line.split("\0")[:-1])
        assert run.status == 0, run.err
    return run.out


def test_the_list_follows_the_ratings(cli):
    run = cli("demo")
    assert (run.status, run.err) == (0, "")
    assert "synthetic" in run.out
    assert "compiles" in run.out
    assert not list(Path.cwd().iterdir())

    first, second, third = re.findall("“(.*)”", run.out)
    _, after_first, after_second, after_third, taken_back = lists(run.out)
    taste, other_taste = first.partition(":")[0], third.partition(":")[0]
    assert taste != other_taste
    assert after_first[0].startswith(taste)
    assert second == after_first[0] and second not in after_second
    assert after_third[0].startswith(other_taste)
    assert taken_back == after_second

    assert "Solaris" in follow(cli, suggestions(run.out)[:4]).splitlines()[-1]


def test_the_users_own_store_and_port_are_left_alone(cli, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        monkeypatch.setenv("STREAMREC_REDIS_URL", f"redis://127.0.0.1:{port}")
        Path("streamrec.toml").write_text(f'port = {port}\ndata_dir = "mine"\nscale = [8, 9]')
        run = cli("demo", EXAMPLE)
        taken.setblocking(False)
        with pytest.raises(BlockingIOError):
            taken.accept()
    assert run.status == 0
    assert "34 ratings by 8 users of 9 items" in run.out
    assert [path.name for path in Path.cwd().iterdir()] == ["streamrec.toml"]
    assert "STREAMREC_REDIS_URL" in os.environ


def test_the_commands_to_try_next_work_whatever_the_names(cli):
    Path("my file.csv").write_text("user,item,rating\na,--it's $HOME,5\nb,--it's $HOME,4\nb,x,5\n")
    commands = suggestions(cli("demo", "my file.csv").out)
    assert commands.pop().startswith("streamrec worker")
    assert follow(cli, commands).splitlines()[-1].split()[:2] == ["1", "x"]


@pytest.mark.parametrize(
    "text",
    [
        "user,item,rating\nnewcomer,A,3\n",
        "user,item\na,A\nb,A\nb,B\nc,B\nc,C\n",
        "user,item,rating\na,A,-3\nb,A,-1\nb,B,-2\n",
    ],
)
def test_small_and_unusual_files(cli, text):
    Path("ratings.csv").write_text(text)
    run = cli("demo", "ratings.csv")
    assert (run.status, run.err) == (0, "")
    assert "the same list" in run.out


def test_bad_rows_are_reported(cli):
    Path("ratings.csv").write_text("user,item,rating\na,A,3\nb,A,five\nb,B,4\n")
    assert "skipped 1 bad row; the first, on line 3" in cli("demo", "ratings.csv").err


def test_a_missing_file_is_one_line(cli):
    assert "nowhere.csv" in cli("demo", "nowhere.csv").error()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_demo_is_quiet(stop, scratch):
    command = [sys.executable, "-m", "streamrec", "demo", EXAMPLE, "--pause", "60"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as demo:
        assert any(line.startswith(b"Streamed") for line in demo.stdout)
        assert list(scratch.iterdir())
        demo.send_signal(stop)
        _, err = demo.communicate(timeout=30)
    assert (demo.returncode, err) == (130, b"")
