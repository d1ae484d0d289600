"""The shop guide's commands run, in order, and print what the page shows.

After a change of their output, `python -m tests.test_shop_guide` writes it into the page.
"""

import csv
import json
import re
import shutil
import subprocess
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from streamrec import Client
from tests.cli.reference import output_of
from tests.support.serving import serving

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/guides/shop.md"


def blocks(text, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", text)


def replayed(text):
    """The page, with what its commands print in the current folder."""
    shutil.copytree(ROOT / "examples", "examples")
    Path("streamrec.toml").write_text(*blocks(text, "toml"))

    def replay(transcript):
        commands = re.findall(r"^\$ (.*)", transcript[0], re.MULTILINE)
        printed = "".join(f"$ {command}\n{output_of(command)}" for command in commands)
        return printed.replace(str(Path.cwd()), "...")

    return re.sub(r"(?s)(?<=```console\n).*?(?=```)", replay, text)


def test_the_guide_runs(monkeypatch):
    text = PAGE.read_text(encoding="utf-8")
    assert blocks(text, "toml") == [(ROOT / "examples/shop.toml").read_text(encoding="utf-8")]
    assert replayed(text) == text
    with Path("lists.csv").open(encoding="utf-8") as file:
        first = {row["user"]: row["title"] for row in csv.DictReader(file) if row["rank"] == "1"}
    assert {user for user in first if first[user] != "Campfire recipes"} == {"cleo", "hana"}

    monkeypatch.setenv("no_proxy", "*")
    with serving(port=0, api_key="owner-secret", read_key="reader-secret") as http:
        http.get("/v1/status?fresh=true").raise_for_status()
        script = "".join(blocks(text, "sh")[1:]).replace("curl -s", "curl -sf -w '\\n'")
        script = script.replace("localhost:8377", str(http.base_url).rstrip("/"))
        done = subprocess.run(["bash", "-ec", script], capture_output=True, check=True)
    cart, found, receipt = map(json.loads, done.stdout.splitlines())
    assert [entry["fields"]["price"] <= 15 for entry in cart["items"]] == [True] * 3
    assert [entry["item"] for entry in found["items"]] == ["history", "teapot"]
    assert receipt["accepted"] == 2
    with Client() as client:
        stove = client.record("stove")
    assert (stove.title, stove.attributes["stock"]) == ("Camping stove", 5)


if __name__ == "__main__":
    with TemporaryDirectory() as folder, chdir(folder):
        PAGE.write_text(replayed(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
