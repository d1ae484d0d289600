"""`streamrec plugins new`: a package with one working component, to start from."""

import re
import shutil
from pathlib import Path
from string import Template
from typing import Annotated, Literal

import typer

from streamrec.cli import output
from streamrec.cli.flags import Json
from streamrec.errors import FileError, PluginError

Kind = Literal["similarity", "selector", "combiner", "model", "reranker"]

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*")
_MAX_NAME = 40
_TEMPLATES = Path(__file__).with_name("templates")


def new(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="The component's name, and the new folder's.")
    ],
    kind: Annotated[
        Kind,
        typer.Option(metavar="KIND", help="similarity, selector, combiner, model or reranker."),
    ],
    as_json: Json = False,
) -> None:
    """Start a plugin: write a package in ./NAME, with a working component and its tests."""
    if not _NAME.fullmatch(name) or len(name) > _MAX_NAME:
        raise PluginError(
            f"{name!r} cannot name a plugin; use up to {_MAX_NAME} letters and digits, beginning "
            "with a letter, and single dashes between words, as in my-overlap"
        )
    folder, words = Path(name), re.split("[-_]", name.lower())
    if folder.exists() or folder.is_symlink():
        raise FileError(f"./{name} exists already; choose another name, or move it away")
    module, distribution = "_".join(["streamrec", *words]), "-".join(["streamrec", *words])
    _refuse_taken(kind, name, distribution)
    values = {
        "name": name,
        "kind": kind,
        "module": module,
        "distribution": distribution,
        "cls": "".join(word.capitalize() for word in [*words, kind]),
    }
    files = {
        "pyproject.toml": _filled(["pyproject"], values),
        "README.md": _filled(["readme"], values),
        f"{module}/__init__.py": _filled([kind], values),
        f"{module}/py.typed": "",
        f"tests/test_{module}.py": _filled(["tests", f"{kind}_test"], values),
    }
    _write(folder, files)
    if as_json:
        output.print_json({"folder": name, "distribution": distribution, "files": list(files)})
        return
    output.say(f"Wrote the {kind} {name} in {name}/{module}/__init__.py. Next:")
    output.say(f"  pip install --editable './{name}[test]'")
    output.say(f"  pytest {name}")
    output.say(f"  streamrec recommend USER --{kind} {name}")


def _refuse_taken(kind: Kind, name: str, distribution: str) -> None:
    """A package that would clash with an installed one, or replace it, is no use."""
    from streamrec.plugin.registry import Registry

    with output.stdout_diverted():
        installed = Registry().describe().components
    for each in installed:
        if (each.kind, each.name) == (kind, name) or each.distribution == distribution:
            raise PluginError(
                f"the name {name!r} is taken by the installed {each.distribution}; choose another"
            )


def _filled(templates: list[str], values: dict[str, str]) -> str:
    texts = ((_TEMPLATES / f"{each}.txt").read_text(encoding="utf-8") for each in templates)
    return Template("\n\n".join(texts)).substitute(values)


def _write(folder: Path, files: dict[str, str]) -> None:
    folder.mkdir()
    try:
        for path, text in files.items():
            (folder / path).parent.mkdir(exist_ok=True)
            (folder / path).write_text(text, encoding="utf-8")
    except BaseException:
        shutil.rmtree(folder)
        raise
