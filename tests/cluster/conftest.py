from contextlib import closing

import pytest

from tests.cluster.processes import Processes


@pytest.fixture
def processes(tmp_path):
    with closing(Processes(tmp_path)) as processes:
        yield processes
