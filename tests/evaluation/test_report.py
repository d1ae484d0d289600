from html.parser import HTMLParser
from pathlib import Path

import pytest

from streamrec.evaluation import Dataset, Holdout, Replay, evaluate, write_report
from streamrec.evaluation.plots import Axis
from tests.evaluation import spy

MARKUP = '</title></svg><script>alert("é")</script><img src=x>'


class Page(HTMLParser):
    def __init__(self, evaluation, source=""):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        write_report(evaluation, "report.html", source)
        self.feed(Path("report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.texts.append(data)


def test_names_stay_text_and_nothing_is_loaded():
    result = evaluate(spy.small(), {MARKUP: {}}, protocol=Replay(queries=30))
    page = Page(result, MARKUP)
    assert {MARKUP, f"Evaluation of {MARKUP}"} <= {*page.texts}
    assert not {"script", "img", "link", "iframe"} & {*page.tags}
    assert not {"src", "href"} & page.attributes
    assert not [text for text in page.texts if "url(" in text or "@import" in text]


def test_the_page_shows_the_figures_and_plots():
    result = evaluate(spy.small(), protocol=Replay(queries=30))
    page = Page(result)
    shown = {f"{each.value:.4f}" for row in result.rows for each in row.metrics.values()}
    titles = {"nDCG along the replay", "nDCG by history length", "RMSE along the replay"}
    assert shown | titles <= {*page.texts}


def test_one_query_that_nothing_gets_right_still_makes_a_page():
    data = Dataset.from_columns(["ann"] * 5, list("abcde"))
    assert Page(evaluate(data, protocol=Holdout())).tags.count("figure") == 1


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ([0, 0.128], ["0.00", "0.05", "0.10", "0.15"]),
        ([0, 0], ["0.0", "0.2"]),
        ([3, 3], ["3", "4"]),
    ],
)
def test_an_axis_has_round_ticks(values, labels):
    axis = Axis(values)
    assert [axis.label(tick) for tick in axis.ticks] == labels


@pytest.mark.parametrize(
    ("rows", "verdict", "bold"),
    [
        (["a"], "a has the best predicted ratings", 2),
        (["a", "twin"], "No pipeline clearly has the best predicted ratings", 0),
    ],
)
def test_a_verdict_comes_first_and_only_a_clear_lead_is_bold(rows, verdict, bold):
    compared = {name: {} for name in rows}
    result = evaluate(spy.small(8000, 150, 150), compared, protocol=Holdout(), metrics="rating")
    write_report(result, "report.html")
    page = Path("report.html").read_text(encoding="utf-8")
    assert f'</h1><p class="verdict">{verdict}' in page
    assert page.count("<td><b>") == bold
