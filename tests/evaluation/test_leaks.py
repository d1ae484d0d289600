"""No held-out rating reaches a model: seen from inside one, and from the answers."""

from dataclasses import replace

import numpy as np
import pytest

from streamrec import Recommender
from streamrec.errors import StreamrecError
from streamrec.evaluation import Dataset, GivenN, Holdout, KFold, Replay, TimeSplit, evaluate
from streamrec.events import Batch
from tests.evaluation import spy

DATA = spy.small()
GIVEN = GivenN(given=4, train_users=30)


def run(data, protocol, choices, metrics="all", **settings):
    """The fold and the answers of each of the pipeline's jobs."""
    done = []

    def recording(work, jobs):
        for job in jobs:
            outcome = work(job)
            if job.pipeline.name == "it":
                done.append((job.fold, outcome))
            yield outcome

    spy.FITS.clear()
    spy.QUERIES.clear()
    evaluate(
        data,
        {"it": choices},
        protocol=protocol,
        metrics=metrics,
        plugins=[spy],
        map=recording,
        **settings,
    )
    return done


@pytest.mark.parametrize("model", ["spy", "live-spy"])
@pytest.mark.parametrize("protocol", [Holdout(), KFold(folds=3), TimeSplit()], ids=type)
def test_a_model_sees_the_training_rows_and_no_others(protocol, model):
    earlier = replace(DATA.events, times=DATA.times - 1, ratings=6 - DATA.ratings)
    with_repeats = Dataset.of([Batch.join([earlier, DATA.events, DATA.events])])
    done = run(with_repeats, protocol, {"model": model})
    assert [set(spy.pairs(with_repeats, fold.train)) for fold, _ in done] == spy.FITS
    for (fold, _), seen in zip(done, spy.FITS, strict=True):
        assert len(fold.predicted) == len(DATA) - len(seen) > 0
        assert seen.isdisjoint(spy.pairs(with_repeats, fold.predicted))


@pytest.mark.parametrize("protocol", [Holdout(), TimeSplit(), GIVEN], ids=type)
def test_held_out_ratings_move_no_prediction_not_even_through_the_scale(protocol):
    ((fold, answers),) = run(DATA, protocol, {}, "rating")
    ratings = DATA.ratings.copy()
    ratings[fold.predicted] = -3 * ratings[fold.predicted]
    ((_, again),) = run(Dataset.of([replace(DATA.events, ratings=ratings)]), protocol, {}, "rating")
    assert np.ptp(answers.ratings) > 1
    assert again.ratings.tolist() == answers.ratings.tolist()


def test_before_an_event_a_replay_holds_exactly_the_earlier_ones():
    ((fold, _),) = run(DATA, Replay(queries=40), {"model": "live-spy"}, "ranking")
    order = [*fold.train, *fold.stream]
    assert (np.diff(DATA.times[order]) >= 0).all()
    expected = [set(spy.pairs(DATA, order[: order.index(row)])) for row in fold.questions.rows]
    assert len(expected) == 40
    assert [seen for seen, _, _ in spy.QUERIES[1:]] == expected


def test_a_fitted_model_refits_along_a_replay():
    run(DATA, Replay(), {"model": "spy"})
    assert [len(seen) // 60 for seen in spy.FITS] == [20, 21, 22, 23, 24]


@pytest.mark.parametrize("choices", [{}, {"similarity": "pearson", "by": "user"}], ids=str)
@pytest.mark.parametrize("protocol", [GIVEN, Replay(queries=15)], ids=type)
def test_each_answer_is_that_of_a_fresh_engine_with_only_what_may_be_known(protocol, choices):
    ((fold, answers),) = run(DATA, protocol, choices)
    order, items = [*fold.train, *fold.stream], DATA.events.items.names

    def engine_for(row):
        if protocol is GIVEN:
            known = [*fold.train, *fold.stream[DATA.users[fold.stream] == DATA.users[row]]]
        else:
            known = order[: order.index(row)]
        engine = Recommender()
        engine.apply(DATA.events.take(np.array(known)))
        return engine

    for at in np.linspace(0, len(fold.predicted) - 1, 8, dtype=int):
        (pair,) = spy.pairs(DATA, [row := fold.predicted[at]])
        assert answers.ratings[at] == engine_for(row).predict(*pair, **choices).rating
    for at in np.linspace(0, len(fold.questions.rows) - 1, 8, dtype=int):
        ((user, _),) = spy.pairs(DATA, [row := fold.questions.rows[at]])
        expected = [found.item for found in engine_for(row).recommend(user, **choices).items]
        assert [items[item] for item in answers.lists[at] if item >= 0] == expected


def test_given_n_fits_once_on_the_training_users_and_folds_the_others_in():
    ((fold, _),) = run(DATA, GIVEN, {"model": "spy"}, "rating")
    assert [set(spy.pairs(DATA, fold.train))] == spy.FITS
    trained = {item for _, item in spy.FITS[0]}
    revealed = [{item for _, item in spy.pairs(DATA, rows)} for rows in fold.stream.reshape(-1, 4)]
    assert [set(profile) for _, profile, _ in spy.QUERIES[1:]] == [r & trained for r in revealed]


def test_given_n_fits_a_blended_model_before_any_user_is_revealed():
    # The training users have rated all items, so only a test user's query reaches the blend.
    users, items = np.repeat(np.arange(6), 5), np.tile(np.arange(5), 6)
    data = Dataset.from_columns(users, items)
    choices = {"model": "popular", "blend": {"spy": 1.0}}
    ((fold, _),) = run(data, GivenN(given=2, train_users=3), choices)
    assert [set(spy.pairs(data, fold.train))] == spy.FITS


def test_given_n_fits_the_parts_of_a_hybrid_beforehand_or_refuses():
    pipelines = {"secret": {"model": "spy"}}
    ((fold, _),) = run(DATA, GIVEN, {"model": "switch:to=secret"}, pipelines=pipelines)
    assert [set(spy.pairs(DATA, fold.train))] == spy.FITS
    with pytest.raises(StreamrecError, match="let one test user inform the others"):
        run(DATA, GIVEN, {"model": "switch"}, pipelines=pipelines)
