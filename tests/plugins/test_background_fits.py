"""A configured model of each bundled package, on a worker that reads Redis."""

from pathlib import Path

import numpy as np
import pytest

from streamrec import Client
from streamrec.server.run import BackgroundWorker
from streamrec.settings import load_settings
from tests.plugin.steering import until

MODELS = {
    "factors": "lsi:rank=2",
    "clusters": "k-means:clusters=2",
    "mixtures": "fmm:restarts=2",
    "orders": "learned-order",
    "knowledge": "taxonomy",
    "rules": "rules:confidence=0.3",
    "graphs": "belief-network",
    "hybrid": "hybrid:parts=factors+ease",
}


def test_each_is_fitted_in_the_background_and_then_folds_in_a_newcomer(redis_url):
    for package in MODELS:
        pytest.importorskip(f"streamrec_{package}")
    pipelines = [f'[pipelines.{name}]\nmodel = "{model}"' for name, model in MODELS.items()]
    Path("streamrec.toml").write_text(
        "\n".join(["port = 0", f'redis_url = "{redis_url}"', *pipelines])
    )
    users, items = np.nonzero(np.random.default_rng(0).random((200, 20)) < 0.8)
    with Client() as client:
        for item in range(20):
            client.upsert_item(item, categories=[f"kind {item % 2}"])
        client.rate_many(users, items, np.where(users % 2 == items % 2, 5, 1))

    with BackgroundWorker(load_settings()), Client() as client:

        def settled():
            return [fit for fit in client.status().models if fit.age is not None or fit.error]

        # One at a time, so that each fit has the whole wait. The hybrid's own is `ease`.
        for count in range(len(MODELS)):
            until(lambda count=count: len(settled()) > count)
        assert [fit.error for fit in settled()] == [None] * len(MODELS)

        client.rate_many(["new"] * 6, range(6), [1, 5] * 3)
        for name in MODELS:
            answer = client.recommend("new", 3, pipeline=name)
            assert {(each.source, int(each.item) % 2) for each in answer.items} == {("model", 1)}
            assert (answer.fit_age > 0, answer.note, answer.stale) == (True, None, False)
