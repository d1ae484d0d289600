"""One machine needs no Dask."""

import subprocess
import sys

import pytest

SERVE = """
import sys
from streamrec import Client
from streamrec.server.run import BackgroundWorker
from streamrec.settings import load_settings
import streamrec.cli.app, streamrec.evaluation

for partitions in 1, 2:
    settings = {"namespace": f"of-{partitions}", "partitions": partitions}
    with BackgroundWorker(load_settings(port=0, **settings)), Client(**settings) as client:
        client.rate_many(["ann", "bob", "bob"], ["Alien", "Alien", "Moon"], [5, 5, 4])
        assert client.status().worker and client.recommend("ann").items[0].item == "Moon"
print(sorted({name.partition(".")[0] for name in sys.modules} & {"dask", "distributed"}))
"""
HIDE_DASK = "import sys; sys.modules['distributed'] = None; from streamrec.cli import main; main()"


def test_one_machine_imports_no_dask():
    assert subprocess.check_output([sys.executable, "-c", SERVE], text=True) == "[]\n"


@pytest.mark.parametrize("command", ["worker", "evaluate"])
def test_a_cluster_without_dask_names_the_extra(command):
    arguments = [sys.executable, "-c", HIDE_DASK, command, "--cluster=tcp://127.0.0.1:1"]
    ended = subprocess.run(arguments, capture_output=True, text=True)
    (line,) = ended.stderr.splitlines()
    assert ended.returncode
    assert "its `cluster` extra" in line
