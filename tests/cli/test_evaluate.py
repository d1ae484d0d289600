import sys
from pathlib import Path

import pytest

from streamrec import evaluation
from streamrec.events import Batch
from streamrec.files import write_ratings
from streamrec.query.options import CHOICES, RERANKER
from streamrec.synthetic import generate
from tests.builtin import shop

REFERENCES = ["popular", "trending", "baseline"]
HOLDOUT = ["ratings.csv", "--protocol", "holdout"]


@pytest.fixture(autouse=True)
def _ratings(_clean_surroundings):
    write_ratings("ratings.csv", [generate(1200, 50, 70)])


def metrics(result):
    return {row["name"]: row["metrics"] for row in result["rows"]}


def test_a_file_with_timestamps_is_replayed_and_nothing_is_stored(cli):
    run = cli("evaluate", "ratings.csv", "--queries", 25, "-n", 5, "--report", "r.html")
    head, lists, ratings = (part.splitlines() for part in run.out.split("\n\n"))
    assert head == ["1,200 ratings by 50 users of 70 items; a replay of the last 20%, seed 0"]
    assert lists[0] == "Top-5 lists (25)"
    assert [line.split()[0] for line in lists[2:]] == ["default", *REFERENCES]
    assert [line.split()[0] for line in ratings[2:]] == ["default", "baseline"]
    assert "popular has no RMSE" in run.err
    assert sorted(path.name for path in Path().iterdir()) == ["r.html", "ratings.csv"]


def test_the_log_gives_what_its_file_gives(cli):
    assert "ingest" in cli("evaluate").error()
    assert cli("ingest", "ratings.csv").status == 0
    logged = cli("evaluate", "--protocol", "holdout", "--json").json()
    assert metrics(logged) == metrics(cli("evaluate", *HOLDOUT, "--json").json())


def test_behaviour_and_the_catalog_reach_the_pipelines(cli, monkeypatch):
    given, evaluate = [], evaluation.evaluate

    def recording(data, *rest, **options):
        given.append((data.catalog, sorted(set(data.events.ratings.tolist()))))
        return evaluate(data, *rest, **options)

    monkeypatch.setattr(evaluation, "evaluate", recording)
    rows = [f"{k % 7},{k % 11},{'share' if k % 2 else 'view'}\n" for k in range(50)]
    Path("events.csv").write_text("".join(["user,item,event\n", *rows]))
    Path("items.dat").write_text("1::Alien::Horror\n")
    Path("users.csv").write_text("user,age\n1,30\n")
    flags = ["--event-types", "share=0.8", "--users", "users.csv", "--json"]
    cli("evaluate", "events.csv", "--items", "items.dat", *flags).json()
    cli("ingest", "events.csv", *flags[:2])
    cli("catalog", "items", "items.dat")
    cli("evaluate", *flags).json()
    (catalog, strengths), logged = given
    assert ([event.subject for event in catalog], strengths) == (["item", "user"], [0.1, 0.8])
    assert logged == (catalog, strengths)


def test_any_number_of_pipelines_from_the_settings_or_inline(cli):
    Path("streamrec.toml").write_text('[pipelines.mine]\nsimilarity = "pearson"\nby = "user"\n')

    def rows(*flags):
        return metrics(cli("evaluate", *HOLDOUT, "--json", *flags).json())

    configured = rows()
    assert list(configured) == ["default", "mine", *REFERENCES]
    assert rows("--pipeline", "default", "--pipeline", "mine") == configured
    inline = rows(
        *("--similarity", "pearson", "--similarity", "cosine", "--by", "user"),
        *("--model", "baseline:damping=50", "--compare", "--pipeline mine --selector all"),
    )
    names = ["pearson by=user", "cosine by=user", "baseline:damping=50", "mine all"]
    assert list(inline) == [*names, *REFERENCES]
    assert inline["pearson by=user"] == configured["mine"] != inline["cosine by=user"]


def test_every_choice_of_a_query_can_be_compared(cli):
    shown = cli("evaluate", "--help").out
    assert all(f"--{option.name} " in shown for option in (*CHOICES, RERANKER))


def test_a_row_may_hold_the_options_of_a_list(cli):
    Path("streamrec.toml").write_text("[pipelines.later]\noffset = 20\n")
    flags = "--pipeline", "default", "--pipeline", "later", "--compare", "--offset 20"
    rows = metrics(cli("evaluate", *HOLDOUT, "--json", *flags).json())
    assert rows["later"] == rows["offset=20"] != rows["default"]


@pytest.mark.parametrize(
    ("flags", "description"),
    [
        (["--folds", 2], "2-fold cross-validation"),
        (["--given", 5, "--train-users", 40], "Given-5 with 40 training users"),
        (["--protocol", "time", "--test-share", 0.1], "a split in time, holding out the last 10%"),
        (["--timestamp-column", "none"], "a random hold-out of 20%"),
    ],
)
def test_flags_choose_the_protocol(cli, flags, description):
    result = cli("evaluate", "ratings.csv", "--metrics", "rating", "--json", *flags).json()
    assert result["protocol"]["description"] == description
    assert list(result["queries"]) == ["predict"]


@pytest.mark.parametrize(
    ("flags", "hint"),
    [
        (["--protocol", "replay", "--folds", 3], "--protocol replay does not take --folds"),
        (["--given", 5, "--folds", 3], "no one protocol takes --folds and --given"),
        (["--test-share", 20], "test_share: input should be less than 1"),
        (["--similarity", "cosin"], "did you mean 'cosine'"),
        (["--compare", "--simlarity cosine"], "--similarity"),
        (["--compare", "cosine"], "takes a query's flags"),
        (["--compare", "--model 'popular"], "quotation"),
        (["--report", "ratings.csv"], "end its name in .html"),
        (["--report", "missing/r.html"], "no folder"),
        (["--scale", "2,5"], "outside the scale"),
    ],
)
def test_a_mistake_is_one_line(cli, flags, hint):
    assert hint in cli("evaluate", "ratings.csv", *flags).error()


def test_a_pipelines_name_does_not_drive_the_terminal(cli):
    Path("streamrec.toml").write_text('[pipelines."a\\u001b[2Jb"]\nmodel = "popular"\n')
    run = cli("evaluate", *HOLDOUT)
    assert r"a\x1b[2Jb" in run.out
    assert "\x1b" not in run.out + run.err


@pytest.mark.parametrize(("metric", "task"), [("ndcg", "recommend"), ("rmse", "predict")])
def test_the_block_that_tune_prints_loads_as_the_settings_file(cli, metric, task):
    words = ["tune", *HOLDOUT, "--metric", metric, "--similarity", "jaccard", "--trials", 12]
    run, result = cli(*words), cli(*words, "--json").json()
    block = run.out.partition("streamrec.toml:\n\n")[2]
    assert block == result["toml"]
    assert block.startswith(f'[pipelines.{task}]\nsimilarity = "jaccard')
    Path("streamrec.toml").write_text(block)
    pasted = metrics(cli("evaluate", *HOLDOUT, "--json").json())
    assert pasted["default"][metric] == metrics(result["test"])["tuned"][metric]


def test_tune_takes_a_pipeline_and_decides_by_the_tuned_metric(cli):
    write_ratings("orders.csv", [Batch.of(shop.events(visits=100))])
    words = ["--pipeline", "for-you", "--metric", "ndcg_new", "--protocol", "time", "--trials", 1]
    out = cli("tune", "orders.csv", *words).out
    assert "Tuned less current (nDCG, new): +0.0000" in out
    assert "[pipelines.for-you]" in out


def test_tune_without_optuna_says_how_to_get_it(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    monkeypatch.delitem(sys.modules, "streamrec.evaluation.search", raising=False)
    assert "`tune` extra" in cli("tune", "ratings.csv").error()


def test_a_flag_for_reading_is_not_ignored_on_the_log(cli):
    assert "need a FILE" in cli("evaluate", "--likes").error()
