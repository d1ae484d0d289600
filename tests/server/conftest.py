from types import SimpleNamespace

import pytest

from streamrec.plugin import ItemScores, Model, hookimpl, registry


class Counts(ItemScores):
    def describe(self, labels, item):
        for number, count in enumerate(self.scores):
            if item in (None, number):
                yield {"item": labels.item(number), "ratings": int(count)}


class Tally(Model):
    """The number of ratings of each item, which it also describes."""

    name = "tally"
    gives = "score"
    live = True

    def fit(self, data):
        return Counts(data.items.count)


@pytest.fixture
def tally(monkeypatch):
    """Workers of this process have the model `tally`."""
    plugin = SimpleNamespace(streamrec_models=hookimpl(lambda: [Tally]))
    installed = [*registry._installed(), (registry.Origin("tally", "tally", ""), lambda: plugin)]
    monkeypatch.setattr(registry, "_installed", lambda: installed)
