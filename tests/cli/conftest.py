import json
from typing import NamedTuple

import pytest

from streamrec.cli import main


class Run(NamedTuple):
    status: int
    out: str
    err: str

    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def error(self):
        """The message of a run that failed as it should: non-zero, with one line and no result."""
        assert self.status != 0
        assert self.out == ""
        (line,) = self.err.splitlines()
        assert line.startswith("error: ")
        return line


@pytest.fixture
def cli(capsys):
    """Run `streamrec` with the given words, in this process."""

    def run(*words):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([str(word) for word in words])
        return Run(ended.value.code, *capsys.readouterr())

    return run
