"""The pages for plugin authors are true."""

import doctest
import re
import shlex
from pathlib import Path

from streamrec.testing import (
    metric_checks,
    model_checks,
    reranker_checks,
    shared_checks,
    similarity_checks,
)

DOCS = Path(__file__).parents[2] / "docs"
# A block is a transcript, or else the file that the line before it names.
BLOCK = re.compile(r"(?:`([^`\n]+)`:\n\n)?^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
STEP = re.compile(r"^\$ (.*)\n((?:[^$].*\n)*)", re.MULTILINE)


def test_the_tutorial_can_be_followed(site, cli):
    commands = []
    for path, language, text in BLOCK.findall(
        (DOCS / "guides/plugin-tutorial.md").read_text("utf-8")
    ):
        if language != "console":
            Path(path).write_text(text)
            continue
        for command, shown in STEP.findall(text):
            words = shlex.split(command)
            commands.append(words[0])
            if words[:3] == ["pip", "install", "--editable"]:
                site.install(*words[3:])
                continue
            if words[0] == "streamrec":
                status, out, err = cli(*words[1:])
            else:
                done = site.run(*words)
                status, out, err = done.returncode, done.stdout, done.stderr
            assert status == 0, out + err
            assert doctest.OutputChecker().check_output(shown, out, doctest.ELLIPSIS), out
    assert set(commands) == {"streamrec", "pip", "pytest"}


def test_the_reference_lists_every_check():
    table = (
        (DOCS / "reference/plugins.md").read_text("utf-8").split("| Check |")[1].split("\n\n")[0]
    )
    listed = re.findall(r"^\| (.+?) \|", table, re.MULTILINE)
    modules = shared_checks, model_checks, reranker_checks, similarity_checks, metric_checks
    assert listed == list(dict.fromkeys(name for module in modules for name in module.CHECKS))
