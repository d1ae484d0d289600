import json
import socket
from pathlib import Path

import pytest

from streamrec import Client
from streamrec.client.queries import ClientQueries
from streamrec.results import Recommendation, Recommendations

RATINGS = [("u1", "A", 5), ("u2", "A", 5), ("u2", "B", 4), ("u3", "A", 4), ("u3", "C", 1)]


@pytest.fixture
def rated():
    with Client() as client:
        client.rate_many(*zip(*RATINGS, strict=True), [1_700_000_000] * len(RATINGS))


def items(run):
    return [entry["item"] for entry in run.json()["items"]]


def history(user, **settings):
    with Client(**settings) as client:
        return [(entry.item, entry.rating) for entry in client.history(user)]


@pytest.mark.usefixtures("rated")
class TestWithRatings:
    def test_each_write_shows_in_the_next_answer(self, cli):
        assert items(cli("recommend", "u1", "--json")) == ["B", "C"]
        cli("rate", "u1", "B", 3)
        assert items(cli("recommend", "u1", "--json")) == ["C"]
        cli("unrate", "u1", "B")
        assert items(cli("recommend", "u1", "--json")) == ["B", "C"]
        cli("forget", "u2")
        assert items(cli("recommend", "u1", "--json")) == ["C"]

    def test_an_older_timestamp_loses(self, cli):
        assert cli("rate", "u1", "A", 1, "--timestamp", "2001-01-01").status == 0
        assert cli("unrate", "u1", "A", "--timestamp", "2001-01-01").status == 0
        assert history("u1") == [("A", 5)]

    def test_tables(self, cli):
        assert cli("similar", "A", "--similarity", "jaccard:shrink=0").out.splitlines() == [
            "#  id  similarity  support",
            "1  B       0.3333        1",
            "2  C       0.3333        1",
        ]
        run = cli("predict", "u1", "B", "--similarity", "cosine", "--combiner", "weighted-average")
        assert run.out.splitlines() == [
            "user  item  rating  source",
            "u1    B     5.0000  neighbors",
        ]
        header, first = cli("recommend", "u1", "-n1").out.splitlines()
        assert header.split() == ["#", "item", "score", "source"]
        assert first.split()[:2] == ["1", "B"]

    def test_selectors_chain(self, cli):
        query = ["similar", "u1", "--by", "user", "--similarity", "jaccard:shrink=0", "--json"]
        top, strong = ["--selector", "top-k:k=1"], ["--selector", "threshold:min=0.6"]
        (nearest,) = cli(*query, *top).json()["neighbors"]
        assert (nearest["id"], nearest["similarity"], nearest["support"]) == ("u2", 0.5, 1)
        assert cli(*query, *strong, *top).json()["neighbors"] == []

    def test_a_blend_can_be_set_or_dropped(self, cli):
        def score(*flags):
            return cli("recommend", "u1", "--json", *flags).json()["items"][0]["score"]

        assert score("--blend", "trending:half_life=2=5") > score() > score("--blend", "none")

    def test_a_fallback_says_so(self, cli):
        run = cli("recommend", "stranger")
        assert run.status == 0
        assert "trending" in run.out
        assert run.err.startswith("note: ")
        run = cli("predict", "stranger", "A", "--json")
        assert run.json()["source"] == "baseline"
        assert run.err.startswith("note: ")

    def test_an_empty_list_says_so(self, cli):
        cli("rate", "u2", "C", 2)
        for run in cli("recommend", "u2"), cli("similar", "nothing"):
            assert (run.status, run.out) == (0, "")
            assert run.err

    @pytest.mark.parametrize(
        ("flags", "hint"),
        [
            (["--similarity", "cosin"], "did you mean 'cosine'?"),
            (["--selector", "top-k:k=0"], "option k"),
            (["--pipeline", "mine"], "unknown pipeline 'mine'"),
            (["--blend", "trending"], "trending=3"),
            (["--blend", "0.3"], "trending=3"),
            (["-n", "-1"], "from 1 to"),
            (["--memory", "lots"], "memory"),
            (["--config", "missing.toml"], "missing.toml"),
        ],
    )
    def test_a_bad_query_is_one_line(self, cli, flags, hint):
        assert hint in cli("recommend", "u1", *flags).error()

    def test_status(self, cli):
        expected = {"ratings": 5, "users": 3, "items": 3, "lag": 0, "rejected": 0}
        assert cli("status", "--json").json().items() >= expected.items()
        lines = [line.split() for line in cli("status").out.splitlines()]
        assert all([name, str(value)] in lines for name, value in expected.items())

    @pytest.mark.parametrize("flags", [[], ["--json"]])
    def test_status_fails_on_a_problem(self, cli, flags, monkeypatch):
        with Client() as client:
            state = client.status()
        state.problems.append("entries are missing")
        monkeypatch.setattr(ClientQueries, "status", lambda self: state)
        run = cli("status", *flags)
        assert run.status == 1
        assert "entries are missing" in run.out


def test_a_stale_answer_says_so(cli, monkeypatch):
    answer = Recommendations("u", [Recommendation("A", 1.0, "neighbors")], stale=True, lag=1200)
    monkeypatch.setattr(ClientQueries, "recommend", lambda *_, **__: answer)
    run = cli("recommend", "u", "--json")
    assert run.json()["stale"]
    assert run.err.startswith("warning: this answer is stale")
    assert "1,200" in run.err


@pytest.mark.parametrize(
    "words",
    [
        "recommend u",
        "predict u i",
        "similar i",
        "status",
        "forget u",
        "trending",
        "history u",
        "catalog hide i",
        "export -",
    ],
)
def test_without_data_a_command_says_how_to_load_some(cli, words):
    assert "streamrec ingest" in cli(*words.split()).error()
    assert not list(Path.cwd().iterdir())


def test_a_write_names_its_store(cli):
    for words in ["rate", "u", "i", 1], ["unrate", "u", "i"], ["forget", "u"], ["configure"]:
        assert "elsewhere" in cli(*words, "--data-dir", "elsewhere").out
        assert "elsewhere" in cli(*words, "--data-dir", "elsewhere", "--json").json()["store"]


def test_settings_may_come_before_the_command(cli):
    cli("--data-dir", "status", "--namespace=a", "rate", "u", "i", 1)
    cli("--namespace", "b", "rate", "u", "j", 2, "--data-dir", "status", "--namespace", "a")
    assert sorted(history("u", data_dir="status", namespace="a")) == [("i", 1), ("j", 2)]
    assert cli("--json", "--namespace=a", "--data-dir=status", "status").json()["ratings"] == 2


def test_dashes_need_no_escaping(cli):
    assert cli("rate", "-5", "-nancy", "-2.5", "--scale", "-10,10").status == 0
    assert cli("rate", "--", "-5", "--json", "-1e0").status == 0
    assert sorted(history("-5")) == [("--json", -1), ("-nancy", -2.5)]


def test_ids_come_back_as_typed_and_never_drive_the_terminal(cli):
    names = ["007", "7", "034545104X", "[red]x[/]", ":smile:", "x" * 1000, "\x1b[2J\nx"]
    for name in names:
        assert "\x1b" not in cli("rate", "u", name, 5).out
    assert sorted(items(cli("recommend", "v", "--json"))) == sorted(names)
    table = cli("recommend", "v").out
    assert len(table.splitlines()) == 1 + len(names)
    assert all(f"  {name}  " in table for name in [*names[:-1], r"'\x1b[2J\nx'"])


@pytest.mark.parametrize("rating", ["five", "nan", "inf", "", "4,5"])
def test_a_bad_rating_stores_nothing(cli, rating):
    assert "rating" in cli("rate", "u", "i", rating).error()
    assert not list(Path.cwd().iterdir())


def test_configure_records_the_scale_for_every_command(cli):
    cli("rate", "u", "i", 3, "--scale", "1,5")
    assert "outside the scale" in cli("rate", "u", "i", 9).error()
    assert "streamrec configure" in cli("rate", "u", "i", 9, "--scale", "0,10").error()

    Path("streamrec.toml").write_text("scale = [0, 10]")
    assert "0 to 10" in cli("configure").out
    assert cli("rate", "u", "i", 9).status == 0

    assert cli("configure", "--scale", "inferred").status == 0
    Path("streamrec.toml").unlink()
    assert cli("configure", "--json").json()["scale"] is None
    assert cli("rate", "u", "i", 99).status == 0


def test_an_unreachable_redis_is_one_line_without_the_password(cli):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        line = cli("status", "--redis-url", f"redis://:hunter2@{address}").error()
    assert address in line
    assert "hunter2" not in line


def test_plugins_lists_components_and_failures_without_any_data(cli, monkeypatch):
    Path("site/broken-1.0.dist-info").mkdir(parents=True)
    Path("site/broken-1.0.dist-info/METADATA").write_text("Name: broken\nVersion: 1.0\n")
    Path("site/broken-1.0.dist-info/entry_points.txt").write_text("[streamrec]\nbad = bad_one\n")
    Path("site/bad_one.py").write_text("raise RuntimeError('out of cheese')")
    monkeypatch.syspath_prepend(Path("site").resolve())

    run = cli("plugins")
    assert run.status == 0
    assert "selector top-k (streamrec 0." in run.out
    assert "k=30" in run.out
    assert "failed bad (broken)" in run.out
    assert "out of cheese" in run.out

    found = json.loads(cli("plugins", "--json").out)
    top_k = {"kind": "selector", "name": "top-k", "distribution": "streamrec"}
    assert any(component.items() >= top_k.items() for component in found["components"])
    assert cli("plugins", "--json", "--blocked-plugins", "bad").json()["failed"] == []
    assert not Path(".streamrec").exists()
