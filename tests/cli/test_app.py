import os
import subprocess
import sys
from dataclasses import fields

import pytest
from typer.main import get_command

from streamrec import query
from streamrec.cli.app import build_app
from streamrec.cli.flags import SettingsFlags
from streamrec.cli.reading import CatalogFlags, ReadFlags
from streamrec.files import CatalogOptions, ReadOptions
from streamrec.settings import Settings


def test_help_imports_nothing_heavy():
    # Without `words`, every command's flags are built.
    helps = [[], ["recommend"], ["demo"], ["plugins"], ["catalog", "items"]]
    script = f"""from streamrec import query
from streamrec.cli.app import build_app
for words in {helps}: build_app()([*words, "--help"], "streamrec", standalone_mode=False)
from streamrec.cli import main; main(["--help"])"""
    command = [sys.executable, "-X", "importtime", "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    heavy = {"numpy", "numba", "scipy", "redis", "pydantic", "uvicorn", "duckdb", "pluggy", "rich"}
    assert not imported & heavy
    assert done.stdout.startswith("Usage: streamrec")


def test_no_command_shows_the_commands(cli):
    run = cli()
    assert run.status == 0
    assert run.out == cli("--help").out
    assert "recommend" in run.out


def test_version(cli):
    assert cli("--version").out.startswith("streamrec 0.")


def test_every_setting_has_a_flag():
    flags = {field.name for field in fields(SettingsFlags)}
    assert flags ^ Settings.model_fields.keys() == {"config", "pipelines", "experiments"}
    for typed, options in (ReadFlags, ReadOptions), (CatalogFlags, CatalogOptions):
        assert vars(typed()).keys() == vars(options()).keys()


def test_every_option_of_a_query_is_a_flag_of_the_same_name():
    commands = get_command(build_app()).commands
    for kind in query.RECOMMEND, query.TRENDING, query.SIMILAR, query.PREDICT, query.DESCRIBE:
        flags = {flag for parameter in commands[kind.name].params for flag in parameter.opts}
        names = kind.options.keys() - {*kind.required, "user"}
        assert {f"--{name.replace('_', '-')}" for name in names} <= flags


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        (["recomend", "42"], "Did you mean 'recommend'"),
        (["recommend"], "streamrec recommend --help"),
        (["recommend", "42", "--simlarity", "cosine"], "--similarity"),
        (["recommend", "42", "--similarity"], "needs a value"),
        (["recommend", "42", "-n", "ten"], "valid integer"),
        (["recommend", "42", "--by", "shop"], "'user'"),
        (["recommend", "42", "43"], "43"),
        (["recommend", "42", "--all"], "with no USER or --item"),
        (["--redis-uri", "x", "status"], "--redis-url"),
    ],
)
def test_misuse_is_one_line_and_status_2(cli, words, hint):
    run = cli(*words)
    assert hint in run.error()
    assert run.status == 2


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "streamrec", "--version"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, b"")


def test_ctrl_c_is_quiet(cli, monkeypatch):
    def interrupted(self):
        raise KeyboardInterrupt

    monkeypatch.setattr(SettingsFlags, "load", interrupted)
    assert cli("worker") == (130, "", "")


def test_a_process_ends_without_searching_its_imports_for_cycles():
    script = (
        "import atexit, gc; atexit.register(lambda: print(gc.get_freeze_count()));"
        "from streamrec.cli import main; main()"
    )
    said = subprocess.check_output([sys.executable, "-c", script, "--version"], text=True)
    assert int(said.splitlines()[-1]) > 1000


def test_a_missing_file_is_named_first(cli):
    said = cli("recommend", "ann", "--candidates-file", "ids.txt").error()
    assert said == "error: ids.txt: No such file or directory"
