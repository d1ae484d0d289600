"""`track` with an interaction's details, `update-item`, and one user's export."""

import json

from streamrec import Client
from streamrec.catalog import Record


def test_track_keeps_the_details_and_export_gives_one_users(cli):
    cli("track", "other", "A", "view")
    details = "--order", "007", "--value", 19.9, "--recommendation", "r1", "--timestamp", 5
    assert cli("track", "u", "A", "purchase", *details, "--json").json()["order"] == "007"
    assert "value" in cli("track", "u", "A", "purchase", "--value", "inf").error()
    assert json.loads(cli("export", "--user", "u", "-").out) == {
        "type": "purchase",
        "user": "u",
        "item": "A",
        "timestamp": 5,
        "order": "007",
        "value": 19.9,
        "recommendation": "r1",
    }


def test_update_item_changes_and_removes_only_the_named_fields(cli):
    with Client() as client:
        client.upsert_item("A", text="A pot.", stock=3, price=2.5, brand="Acme")
        assert cli("update-item", "A", "stock=0", "price=", "title=1.50").status == 0
        assert client.record("A") == Record("1.50", (), "A pot.", {"stock": 0, "brand": "Acme"})
    assert "price=9.5" in cli("update-item", "A", "stock").error()
