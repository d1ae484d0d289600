import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(name, *arguments):
    command = [sys.executable, EXAMPLES / name, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


def test_every_example_is_listed_and_has_a_test():
    listing = (EXAMPLES / "README.md").read_text(encoding="utf-8")
    for script in EXAMPLES.glob("*.py"):
        assert f"({script.name})" in listing
        assert f"test_{script.stem}" in globals()


def test_in_process():
    lines = run("in_process.py")
    assert "Space: " in lines[0] and "Space: " in lines[1]
    assert "Cooking: " in lines[4] and "Cooking: " in lines[5]


def test_custom_similarity():
    # Everyone who rated Gattaca or Solaris also rated Alien, as did four of Arrival's five raters.
    assert run("custom_similarity.py") == [
        "1.00  Gattaca (3 co-raters)",
        "1.00  Solaris (3 co-raters)",
        "0.80  Arrival (4 co-raters)",
    ]


def test_redis_producer(redis_url):
    lines = run("redis_producer.py", redis_url)
    assert len(lines) == 3
    assert lines[0].endswith("Arrival")
