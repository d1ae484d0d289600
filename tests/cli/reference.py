"""The parts of the docs that the commands write: their help, and the output in transcripts.

`make docs` runs this module.
"""

import os
import re
import shlex
import shutil
from contextlib import chdir, redirect_stdout
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from typer.main import get_command

from streamrec.cli.app import build_app, main

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", "docs/reference/cli.md"]
MARK = "<!-- `make docs` writes the rest of this page from --help. -->\n"


def sections(command, name, parent, seen):
    """Each command's help, less the groups of flags that an earlier one has shown."""
    settings = command.context_settings | {"terminal_width": 100}
    context = command.context_class(command, info_name=name, parent=parent, **settings)
    blocks = []
    for block in command.get_help(context).split("\n\n"):
        title = block.partition("\n")[0]
        shared = title in ("Settings:", "Pipeline:", "List:", "Reading:")
        blocks.append(f"{title} as for `{seen[block]}`" if shared and block in seen else block)
        seen.setdefault(block, context.command_path)
    text = "\n\n".join(blocks)
    yield f"\n### {context.command_path}\n\n```text\n{text}\n```\n"
    for child_name, child in getattr(command, "commands", {}).items():
        yield from sections(child, child_name, context, seen)


def output_of(command):
    """What a `streamrec` command prints. It runs in this process, which saves the start-up."""
    program, *words = shlex.split(command)
    assert program == "streamrec"
    with redirect_stdout(StringIO()) as printed:
        try:
            main(words)
        except SystemExit as ended:
            assert ended.code == 0, command
    return printed.getvalue()


def replay(transcript):
    """Run a transcript's commands in a new folder, and give them back with their output."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("STREAMREC_")}
    replayed = ""
    with (
        TemporaryDirectory() as temporary,
        chdir(temporary),
        patch.dict(os.environ, environment, clear=True),
    ):
        folder = Path(temporary).resolve()
        shutil.copytree(ROOT / "examples", folder / "examples")
        for command in re.findall(r"^\$ (.*)", transcript, re.MULTILINE):
            replayed += f"$ {command}\n{output_of(command).replace(str(folder), '...')}"
    return replayed


def current(page):
    text, mark, _ = (ROOT / page).read_text(encoding="utf-8").partition(MARK)
    text = re.sub(r"(?s)(?<=```console\n).*?(?=```)", lambda block: replay(block[0]), text)
    reference = sections(get_command(build_app()), "streamrec", None, {}) if mark else []
    return text + mark + "".join(reference)


if __name__ == "__main__":
    for page in PAGES:
        (ROOT / page).write_text(current(page), encoding="utf-8")
