"""Each package under plugins/ works as a wheel, beside the core's, in a clean environment."""

import json
import sys
import tomllib

import pytest

from tests.test_install import ROOT, run

pytestmark = pytest.mark.install

PROJECTS = sorted(path.parent for path in ROOT.glob("plugins/*/pyproject.toml"))
ASK_EVERY_COMPONENT = """
import json
from streamrec import Recommender
from streamrec.synthetic import generate

r = Recommender()
batch = generate(ratings=3000, users=100, items=60)
r.apply(batch)
for k, item in enumerate(batch.items.names):
    r.upsert_item(item, categories=f"kind {k % 3}")
for k, user in enumerate(batch.users.names):
    r.upsert_user(user, age=k % 50)
required = {"hybrid": ":parts=recommend+popular"}
beside = {"neighbor-rules": {"by": "user"}}
sources = {}
for each in r.plugins().components:
    if each.distribution != "streamrec":
        spec = each.name + required.get(each.name, "")
        choices = {each.kind: spec} | beside.get(each.name, {})
        answers = r.recommend_many(batch.users.tolist()[:10], **choices)
        sources[f"{each.kind} {each.name}"] = answers["source"].tolist()
print(json.dumps(sources))
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """What a clean environment with all the wheels lists, and who answered each query there."""
    wheels, environment = tmp_path_factory.mktemp("wheels"), tmp_path_factory.mktemp("clean")
    for project in (ROOT, *PROJECTS):
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", wheels, project)
    run(sys.executable, "-m", "venv", "--without-pip", environment)
    python = environment / "bin/python"
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYTHONPATH", raising=False)
        patch.chdir(environment)
        pip = [sys.executable, "-m", "pip", "--python", python]
        run(*pip, "install", "--no-compile", *wheels.glob("*.whl"))
        listed = json.loads(run(environment / "bin/streamrec", "plugins", "--json"))
        return listed, json.loads(run(python, "-I", "-c", ASK_EVERY_COMPONENT))


def test_there_are_plugins_and_none_fails_to_load(installed):
    listed, _ = installed
    assert PROJECTS
    assert listed["failed"] == []


@pytest.mark.parametrize("project", PROJECTS, ids=lambda project: project.name)
def test_each_component_of_a_wheel_answers(installed, project):
    listed, sources = installed
    name = tomllib.loads((project / "pyproject.toml").read_text("utf-8"))["project"]["name"]
    components = [each for each in listed["components"] if each["distribution"] == name]
    assert components
    for each in components:
        own = "model" if each["kind"] == "model" else "neighbors"
        assert own in sources[f"{each['kind']} {each['name']}"], f"{each['name']} only fell back"
