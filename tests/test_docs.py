"""The docs are true: their examples run, and their tables match the code."""

import doctest
import re
from pathlib import Path

import pytest

from streamrec import Recommender
from streamrec.settings import PipelineSpec, Settings, load_settings
from tests.cli import reference

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", "examples/README.md"] + [
    page.relative_to(ROOT).as_posix() for page in sorted(ROOT.glob("docs/**/*.md"))
]


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", read(page), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "pycon")])
def test_python_examples_print_what_they_show(page):
    text = "\n".join(blocks(page, "pycon"))
    examples = doctest.DocTestParser().get_doctest(text, {}, page, page, 0)
    failed, tried = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples)
    assert tried
    assert not failed


@pytest.mark.parametrize("page", reference.PAGES)
def test_commands_print_what_the_page_shows(page):
    assert blocks(page, "console")
    assert read(page) == reference.current(page), "run `make docs`"


def test_the_sample_settings_load_and_answer():
    (sample,) = blocks("docs/reference/settings.md", "toml")
    Path("streamrec.toml").write_text(sample)
    settings = load_settings()
    recommender = Recommender.from_settings(settings)
    recommender.rate_many(["ann", "bob", "bob"], ["Alien", "Alien", "Moon"], [5, 5, 4])
    assert settings.namespace == "shop"
    assert 1 <= recommender.predict("ann", "Moon", pipeline="classic").rating <= 5
    assert recommender.recommend("nobody", pipeline="fresh").items[0].source == "popular"


def test_the_settings_page_has_a_row_for_every_key():
    rows = re.findall(r"^\| `(\w+)` \|", read("docs/reference/settings.md"), re.MULTILINE)
    assert sorted(rows) == sorted([*Settings.model_fields, *PipelineSpec.model_fields])


def test_the_readme_lists_every_page():
    readme = read("README.md")
    assert [page for page in PAGES[1:] if f"({page})" not in readme] == []


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", read(page), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [target for target in targets if not ((ROOT / page).parent / target).exists()] == []
