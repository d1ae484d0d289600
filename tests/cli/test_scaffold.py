"""`streamrec plugins new` writes packages that install, work and pass their own tests."""

from pathlib import Path

import pytest

from streamrec import Recommender
from tests.plugin.installing import Site

# Names of each shape, and one that is also a name in the generated code.
NAMES = {
    "similarity": "my-overlap",
    "selector": "Top_5",
    "combiner": "field",
    "model": "x",
    "reranker": "long-tail",
}


def test_each_kind_installs_answers_and_passes_its_tests(cli, tmp_path, monkeypatch):
    for kind, name in NAMES.items():
        made = cli("plugins", "new", name, "--kind", kind)
        assert made.status == 0, made.err
        assert f"--{kind} {name}" in made.out
    site = Site(tmp_path / "site")
    site.install(*(f"./{name}" for name in NAMES.values()))

    tested = site.run("pytest", "-q", *(f"{name}/tests" for name in NAMES.values()))
    assert "10 passed" in tested.stdout, tested.stdout
    for check in (["check"], ["format", "--check"]):
        linted = site.run("ruff", *check, *NAMES.values())
        assert linted.returncode == 0, linted.stdout

    monkeypatch.syspath_prepend(site.folder)
    r = Recommender()
    r.rate_many(["ann", "bob", "bob"], ["Alien", "Alien", "Moon"], [5, 5, 4])
    listed = {(each.kind, each.name): each.distribution for each in r.plugins().components}
    for kind, name in NAMES.items():
        assert listed[kind, name] == f"streamrec-{name.lower().replace('_', '-')}"
        best = r.recommend("ann", **{kind: name}).items[0]
        assert (best.item, best.source) == ("Moon", "model" if kind == "model" else "neighbors")

    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    refusal = cli("plugins", "new", "my_overlap", "--kind", "model").error()
    assert "taken by the installed streamrec-my-overlap" in refusal


@pytest.mark.parametrize(
    "name",
    ["", "../up", "a/b", "two words", "9lives", "a--b", "a-", "café", "a:b", "a\n", "a" * 41],
)
def test_a_bad_name_writes_nothing(cli, name):
    assert "cannot name a plugin" in cli("plugins", "new", name, "--kind", "model").error()
    assert not list(Path.cwd().iterdir())


def test_a_built_in_name_is_refused(cli):
    refusal = cli("plugins", "new", "cosine", "--kind", "similarity").error()
    assert "taken by the installed streamrec;" in refusal
    assert not list(Path.cwd().iterdir())


@pytest.mark.parametrize("kind", [[], ["--kind", "metric"]])
def test_the_kind_must_be_one_of_the_five(cli, kind):
    assert "selector" in cli("plugins", "new", "mine", *kind).error()


def test_nothing_is_overwritten(cli):
    files = cli("plugins", "new", "mine", "--kind", "model", "--json").json()["files"]
    assert sorted(Path("mine", file) for file in files) == sorted(Path().glob("mine/**/*.*"))
    Path("mine/README.md").write_text("edited")
    Path("link").symlink_to("nowhere")
    for name in ("mine", "link"):
        assert "exists already" in cli("plugins", "new", name, "--kind", "selector").error()
    assert Path("mine/README.md").read_text() == "edited"
    assert not Path("nowhere").exists()
