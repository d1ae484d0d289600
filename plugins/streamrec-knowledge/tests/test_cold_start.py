import pytest

from streamrec import Client
from streamrec.server.run import BackgroundWorker
from streamrec.settings import load_settings


@pytest.fixture
def client(tmp_path):
    """Of a worker that has far more ratings than the few changes which a test makes."""
    settings = {"data_dir": tmp_path / "store", "host": "127.0.0.1", "port": 0}
    with Client(**settings) as client:
        for item, text in {
            "alien": "space monster",
            "bride": "wedding party",
            "x": "x-ray",
        }.items():
            client.upsert_item(item, text=text)
        for user in range(4):
            client.upsert_user(user, age=20 + user % 2 * 40 + user)
            client.rate_many([user] * 2, ["alien", "bride"], [1, 5] if user % 2 else [5, 1])
        client.rate_many(range(4, 1000), ["x"] * 996, [3] * 996)
    with BackgroundWorker(load_settings(**settings)), Client(**settings) as client:
        assert client.status().worker
        yield client


def best(client, user, model):
    found = client.recommend(user, model=model).items[0]
    return found.item if found.source == "model" else None


def test_a_new_item_with_only_a_description_is_recommended_at_once(client):
    assert best(client, 0, "content") is None
    client.upsert_item("moon", text="Alone in space")
    client.upsert_item("vows", text="A wedding in June")
    assert [best(client, user, "content") for user in (0, 1)] == ["moon", "vows"]


def test_a_new_user_with_only_attributes_is_served_at_once(client):
    assert best(client, "kid", "demographic") is None
    client.upsert_user("kid", age=19)
    client.upsert_user("gran", age=65)
    assert [best(client, user, "demographic") for user in ("kid", "gran")] == ["alien", "bride"]
