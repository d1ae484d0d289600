"""On behaviour, whole orders are asked and then learned, and repeats are told from new items."""

import pytest

from streamrec.errors import QueryError
from streamrec.evaluation import Dataset, GivenN, Holdout, KFold, Replay, TimeSplit, evaluate
from streamrec.events import Batch
from tests.builtin import shop

DATA = Dataset.of([Batch.of(shop.events())])


def orders(rows):
    return {DATA.events.event(row).order for row in rows} - {""}


@pytest.mark.parametrize("protocol", [Replay(), Holdout(), KFold(folds=2), TimeSplit()], ids=type)
def test_no_protocol_divides_an_order(protocol):
    for fold in protocol.divide(DATA):
        tested = set(range(len(DATA))) - set(fold.train)
        assert orders(tested)
        assert orders(tested).isdisjoint(orders(fold.train))


def test_given_n_takes_each_item_of_a_user_once():
    (fold,) = GivenN(given=3, train_users=10).divide(DATA)
    known = DATA.pairs[[*fold.train, *fold.stream]]
    assert len(set(known)) == len(known)


def test_a_question_holds_a_whole_order_none_of_which_is_known():
    lines = [("A", 1, "x"), ("B", 2, "y"), ("A", 3, "y"), ("C", 3, "y"), ("C", 4, "y")]
    events = [shop.event("purchase", "ann", item, time, order=order) for item, time, order in lines]
    data = Dataset.of([Batch.of(events)])
    (fold,) = Replay(test_share=0.8).divide(data)
    assert (len(fold.train), fold.steps.tolist()) == (1, [[0, 0, 0, 1]])
    assert [data.all_items[item] for item in fold.questions.liked] == ["A", "B", "C"]
    assert fold.repeats.tolist() == [True, False, False]


def test_repeats_and_new_items_are_apart_and_counting_stands_beside():
    result = evaluate(DATA, protocol=Replay(queries=80), target="purchase")
    assert {"default", "for-you", "best-sellers", "most-bought"} <= {
        row.name for row in result.rows
    }
    assert result["default"].metrics["ndcg_repeats"].value == 0
    assert result["most-bought"].metrics["ndcg_repeats"].value > 0.5
    assert result["for-you"].against_first["ndcg"].low > 0
    assert result.describe().startswith(f"{len(DATA):,} events")


def test_a_target_picks_the_right_answers():
    (fold,) = Replay().divide(DATA.with_target("purchase"))
    assert {DATA.events.event(row).type for row in fold.questions.rows} == {"purchase"}
    assert "view" in {DATA.events.event(row).type for row in fold.stream}
    with pytest.raises(QueryError, match="purchase"):
        DATA.with_target("purchse")
