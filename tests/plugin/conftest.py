import sys

import pytest

from tests.cli.conftest import cli  # noqa: F401
from tests.plugin.installing import Site


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A place to install plugins, which this process sees too until the test ends."""
    site = Site(tmp_path / "site")
    monkeypatch.syspath_prepend(site.folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield site
    for name in [name for name in sys.modules if name.startswith("acme_")]:
        del sys.modules[name]
