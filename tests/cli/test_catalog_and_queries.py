"""Behaviour, the catalog and a product page's queries, from the command line."""

import json
import os
import re
import sys
from decimal import Decimal
from pathlib import Path

import pytest

from streamrec import Client
from streamrec.builtin.models import Popular
from streamrec.cli.explanations import reason_lines
from streamrec.cli.output import stdout_diverted
from streamrec.engine import Recommender
from streamrec.results import Description, Reason
from streamrec.synthetic import generate

ITEMS = """\
sku,name,category,price
kettle,Steel kettle,Home > Kitchen,25
teapot,Clay teapot,Home > Kitchen,19.5
lamp,Desk lamp,Home > Light,40
novel,A long novel,Books,8
"""
BASKETS = "ann,kettle\nbob,kettle,teapot,novel\ncat,kettle,teapot\ndan,teapot,lamp\n"


@pytest.fixture
def shop(cli):
    Path("items.csv").write_text(ITEMS)
    assert cli("catalog", "items", "items.csv").status == 0
    bought = [(u, i) for u, *items in (row.split(",") for row in BASKETS.split()) for i in items]
    with Client() as client:
        client.track_many(*zip(*bought, strict=True), "purchase", [1_700_000_000] * len(bought))


def listed(cli, words):
    answer = cli(*words.split(), "--json").json()
    return [each.get("item") or each["id"] for each in answer.get("items", answer.get("neighbors"))]


def strengths(cli, user, *flags):
    found = cli("history", user, "--json", *flags).json()["ratings"]
    return {each["item"]: each["strength"] for each in found}


@pytest.mark.usefixtures("shop")
class TestInAShop:
    def test_each_option_shapes_the_list(self, cli):
        Path("ids").write_text("\ufefflamp\r\n\r\n", newline="")
        Path("no-ids").touch()
        expected = {
            "recommend ann": ["teapot", "novel", "lamp"],
            "recommend ann -n 1 --offset 1": ["novel"],
            "recommend ann --categories Home": ["teapot", "lamp"],
            "recommend ann --exclude-categories Home": ["novel"],
            "recommend ann --exclude teapot --exclude lamp": ["novel"],
            "recommend ann --candidates novel --candidates-file ids": ["novel", "lamp"],
            "recommend ann --candidates-file no-ids": [],
            "recommend ann --keep-seen --candidates kettle": ["kettle"],
            "recommend --item kettle --item teapot --category Books": ["novel"],
            "similar kettle --exclude teapot": ["novel"],
            "similar kettle --categories Home": ["teapot"],
            "trending --categories Books": ["novel"],
            "trending -n 2": ["kettle", "teapot"],
        }
        assert {words: listed(cli, words) for words in expected} == expected
        assert listed(cli, "trending -n 2 --diversity 1") != expected["trending -n 2"]

    def test_titles_show_everywhere(self, cli):
        cli("rate", "eve", "lamp", 4)  # a prediction needs a rating
        commands = ["recommend ann", "predict ann teapot", "similar kettle", "trending"]
        for words in [*commands, "history dan", "recommend --item lamp"]:
            assert re.search(r"teapot +Clay teapot ", cli(*words.split()).out), words
        assert cli("recommend", "ann", "--offset", 1).out.splitlines()[1].startswith("2  novel")

    def test_a_title_stays_text(self, cli):
        cli("catalog", "set", "kettle", "--title", "[red]\x1b[2J\nhot" + "!" * 500)
        for words in "recommend ann --explain", "similar kettle", "trending", "catalog show kettle":
            out = cli(*words.split()).out
            assert r"[red]\x1b[2J hot" in out
            assert "\x1b" not in out

    def test_a_hidden_item_is_gone_at_once(self, cli):
        assert cli("catalog", "hide", "teapot", "lamp").status == 0
        for words in "recommend ann", "similar kettle", "trending", "recommend --item kettle":
            assert {"teapot", "lamp", "novel"}.intersection(listed(cli, words)) == {"novel"}
        cli("catalog", "unhide", "teapot")
        assert listed(cli, "recommend ann") == ["teapot", "novel"]
        assert cli("catalog", "hidden").out.splitlines()[1:] == ["lamp  Desk lamp"]

    def test_set_keeps_what_it_is_not_given(self, cli):
        def after(*flags):
            assert cli("catalog", "set", "novel", *flags).status == 0
            record = cli("catalog", "show", "novel", "--json").json()
            return record["title"], record["categories"], record["attributes"]

        added = after("--attribute", "zip=007", "--attribute", "type=true")
        assert added == ("A long novel", ["Books"], {"price": 8, "zip": "007", "type": True})
        assert after("--title", "", "--attribute", "zip=")[::2] == ("", {"price": 8, "type": True})
        assert after("--replace", "--category", "A>B") == ("", ["A > B"], {})
        cli("catalog", "delete", "novel")
        assert "no item 'novel'" in cli("catalog", "show", "novel").error()
        sizes = cli("--json", "catalog", "categories").json()["categories"]
        assert sizes == {"Home": 3, "Home > Kitchen": 2, "Home > Light": 1}

    def test_a_list_typed_with_commas_is_pointed_out(self, cli):
        assert "repeat --exclude" in cli("recommend", "ann", "--exclude", "teapot,lamp").err

    def test_a_backup_restores_everything(self, cli):
        cli("rate", "ann", "kettle", 9)
        cli("configure", "--scale", "1,5", "--event-types", "share=0.8")
        cli("catalog", "hide", "lamp")
        cli("catalog", "set", "ann", "--of", "user", "--attribute", "age=30")
        backup = cli("export", "-").out
        Path("backup").write_text(backup)
        assert cli("ingest", "backup", "--data-dir", "copy").status == 0
        again = cli("export", "-", "--data-dir", "copy").out
        assert sorted(again.splitlines()) == sorted(backup.splitlines())
        for part in '"scale":[1.0,5.0]', '"share":0.8', '"hide"', '"age":30', '"rating":9':
            assert part in again

        cli("rate", "u", "i", 1, "--data-dir", "other", "--scale", "0,10")
        assert "the log keeps the scale 0 to 10" in cli("ingest", "backup", "--data-dir=other").err
        recorded = cli("configure", "--data-dir", "other", "--json").json()
        assert (recorded["scale"], recorded["event_types"]["share"]) == ([0, 10], 0.8)

    def test_a_component_that_prints_spoils_no_result(self, cli, monkeypatch):
        original = Popular.fit

        def noisy(*arguments):
            print("chatter")
            return original(*arguments)

        monkeypatch.setattr(Popular, "fit", noisy)
        for words in ["recommend", "ann", "--model", "popular"], ["evaluate", "--test-share", 0.5]:
            run = cli(*words, "--json")
            assert run.json()
            assert "chatter" in run.err


def test_what_is_written_past_python_is_diverted_too(capfd, monkeypatch):
    with open(1, "w", closefd=False) as stdout, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stdout)
        print("before")
        with stdout_diverted():
            os.write(1, b"chatter\n")
        print("after")
    assert capfd.readouterr() == ("before\nafter\n", "chatter\n")


def test_loading_a_catalog_says_what_it_took(cli):
    Path("movies.dat").write_bytes("9::Café (1999)::Drama\n".encode("latin_1"))
    assert "Café (1999)" in cli("catalog", "items", "movies.dat", "--dry-run").out
    assert not Path(".streamrec").exists()
    assert cli("--namespace", "n", "catalog", "items", "movies.dat").out.startswith("Stored 1 item")
    assert "Café (1999)" in cli("catalog", "--namespace", "n", "show", "9").out

    Path("users.csv").write_text("user,age\nann,30\n,31\n")
    run = cli("catalog", "users", "users.csv")
    assert (run.status, run.out.splitlines()[-1]) == (1, "Attributes: age (number)")
    assert "line 3: user is empty" in run.err
    assert cli("catalog", "show", "ann", "--of=user", "--json").json()["attributes"] == {"age": 30}


def test_behaviour_and_types_of_ones_own(cli):
    Path("events.csv").write_text("user,item,event\nu,A,view\nu,B,share\n")
    run = cli("ingest", "events.csv")
    assert (run.status, "--event-types" in run.err) == (1, True)
    assert "share=0.8" in cli("configure", "--event-types", "share=0.8").out
    assert "2 behaviour events" in cli("ingest", "events.csv").out
    cli("track", "u", "C", "dwell", "--seconds", 300)
    cli("track", "u", "D", "share")
    assert strengths(cli, "u") == {"A": 0.1, "B": 0.8, "C": 0.75, "D": 0.8}
    assert list(strengths(cli, "u", "-n", 1)) == ["D"]

    assert cli("configure", "--scale", "1,5", "--json").json()["event_types"]["share"] == 0.8
    assert cli("configure", "--event-types", "built-in", "--json").json()["scale"] == [1, 5]
    assert "unknown" in cli("track", "u", "E", "share").error()
    assert "seconds" in cli("track", "u", "E", "dwell").error()


def test_track_takes_only_behaviour(cli):
    cli("track", "u", "A", "view")
    assert "unknown" in cli("track", "u", "A", "forget").error()
    assert strengths(cli, "u") == {"A": 0.1}


def test_the_lines_of_an_explanation_add_up(cli):
    ratings = generate(1200, 50, 70)
    with Client() as client:
        client.append(ratings)
    user = ratings.event(0).user
    out = cli("recommend", user, "--explain").out
    results = re.findall(r"(\d\.\d{4})  neighbors\n((?: {5}.*\n)+)", out)
    assert len(results) == 10
    assert "smaller parts" in out
    out = cli("predict", user, ratings.event(600).item, "--explain").out
    (predicted,) = re.findall(r"(\d\.\d{4})  \w+\n((?: {5}.*\n)+)", out)
    for score, lines in [*results, predicted]:
        assert sum(Decimal(line.split()[0]) for line in lines.splitlines()) == Decimal(score)


def test_the_parts_of_a_tiny_score_are_not_all_zero():
    reasons = [Reason(1.1e-7, "rating", "b"), Reason(-3.2e-7, "rating", "a")]
    assert reason_lines(reasons, -2.1e-7, 3) == ["-0.00000032  a", "+0.00000011  b"]
    assert reason_lines([*reasons, Reason(7e-4, "rating", "c")], 7e-4, 3) == ["+0.0007  c"]


@pytest.mark.usefixtures("shop")
def test_describe_hands_on_its_filters_and_prints_a_table(cli, monkeypatch):
    assert "nothing to describe" in cli("describe", "popular").error()
    assert "lift=2" in cli("describe", "popular", "--at-least", "lift").error()
    asked = []

    def describe(self, request):
        asked.append(request.values)
        return Description(request["model"], [{"if": "\x1b[2J", "lift": 2.5}], more=True)

    monkeypatch.setattr(Recommender, "answer", describe)
    run = cli("describe", "rules", "-n1", "--item", "A", "--contains", "x", "--at-least", "lift=2")
    assert asked == [
        {"model": "rules", "n": 1, "item": "A", "contains": "x", "at_least": {"lift": 2}}
    ]
    assert run.out.splitlines() == ["if         lift", r"\x1b[2J  2.5000"]
    assert "see more with -n" in run.err
    assert json.loads(cli("describe", "rules", "--json").out)["rows"][0]["lift"] == 2.5


def test_a_flag_overrides_a_pipelines_default(cli):
    Path("streamrec.toml").write_text("[pipelines.recommend]\nkeep_seen = true\nn = 1\n")
    for user, item in ("ann", "A"), ("bob", "A"), ("bob", "B"):
        cli("rate", user, item, "5")

    def listed(*flags):
        return {each["item"] for each in cli("recommend", "ann", "--json", *flags).json()["items"]}

    assert len(listed()) == 1
    assert (listed("-n", "5"), listed("-n", "5", "--no-keep-seen")) == ({"A", "B"}, {"B"})


def test_set_keeps_what_another_writer_changed_meanwhile(cli, monkeypatch):
    read = Client.record

    def meanwhile(client, *arguments):
        record = read(client, *arguments)
        client.update_item("A", stock=0)
        return record

    with Client() as client:
        client.upsert_item("A", title="Pot", stock=5)
        monkeypatch.setattr(Client, "record", meanwhile)
        assert cli("catalog", "set", "A", "--title", "Pan").status == 0
        found = read(client, "A")
    assert (found.title, found.attributes) == ("Pan", {"stock": 0})
