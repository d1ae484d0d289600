"""`similar` with boosts, pins and caps equals a plain calculation over the whole list."""

import random
from collections import Counter

import pytest

from streamrec.engine import Recommender
from streamrec.errors import QueryError

ITEMS = [f"i{k}" for k in range(30)]


def brand(item):
    return "abcd"[int(item[1:]) % 4]


def shop(**settings):
    r, rng = Recommender(**settings), random.Random(0)
    for k, item in enumerate([*ITEMS, "i30", "i31"]):  # the last two are new
        r.upsert_item(item, brand=brand(item), stock=k % 5)
    for user in range(40):
        r.track_many([user] * 5, rng.sample(ITEMS, 5), "purchase")
    return r


@pytest.mark.parametrize("seed", range(12))
def test_it_equals_a_plain_calculation_in_pages_and_batches(seed):
    r, rng = shop(), random.Random(seed)
    subject = rng.choice(ITEMS) if seed else "i31"
    factor, most = rng.choice([0.25, 4.0]), rng.randint(1, 3)
    pin = dict(zip(rng.sample([*ITEMS, subject], 3), rng.sample(range(1, 15), 3), strict=True))
    whole = r.similar(subject, 100, filter="stock > 0").neighbors
    scores = {n.id: n.similarity * (factor if brand(n.id) == "a" else 1) for n in whole}
    pins = {item: at for item, at in pin.items() if int(item[1:]) % 5 and item != subject}
    counts, expected = Counter(map(brand, pins)), []
    for item in sorted(scores, key=lambda item: -scores[item]):
        if item not in pins and counts[brand(item)] < most:
            counts[brand(item)] += 1
            expected.append(item)
    for item in sorted(pins, key=pins.get):
        expected.insert(pins[item] - 1, item)

    options = {"boost": {'brand == "a"': factor}, "pin": pin, "max_per": {"brand": most}}
    options["filter"] = "stock > 0"
    found = [
        n for at in (0, 4, 8, 12) for n in r.similar(subject, 4, offset=at, **options).neighbors
    ]
    assert [n.id for n in found] == expected
    assert [n.similarity for n in found] == pytest.approx(
        [scores.get(item, 0) for item in expected], abs=1e-8
    )
    batch = r.similar_many([subject, "unknown", subject], 3, offset=1, **options)
    assert batch["neighbor"].tolist() == 2 * expected[1:4]


def test_a_widget_shapes_the_list_and_names_what_it_cannot_use():
    r = shop(pipelines={"page": {"pin": {"i30": 1, "i31": 2, "typo": 3}, "explore": 0.5}})
    r.hide("i31")
    answer = r.similar("i1", 3, pipeline="page")
    assert [n.id for n in answer.neighbors] == [
        "i30",
        *(n.id for n in r.similar("i1", 2).neighbors),
    ]
    assert "'typo'" in answer.note
    assert "`explore` cannot change" in answer.note
    assert r.similar("unknown", pipeline="page").neighbors == []


def test_a_list_of_users_cannot_be_shaped():
    r = shop(pipelines={"page": {"pin": {"i30": 1}}})
    assert r.similar(1, by="user", pipeline="page").neighbors == r.similar(1, by="user").neighbors
    with pytest.raises(QueryError, match="`pin` shapes a list of items"):
        r.similar(1, by="user", pin={"2": 1})
