"""`filter`, `boost`, `pin` and `max_per` equal a plain calculation over the full ranking."""

import json
import operator
import random
from collections import Counter

import numpy as np
import pytest

from streamrec.engine import Recommender
from streamrec.engine.query.fused import model_top
from streamrec.errors import QueryError

ITEMS = 700
BRANDS = ["Acme", "Bolt", "Cr\xe8me", 'O"Hara', "007"]
COLORS = ["red", "green", "blue"]
AISLES = ["Home", "Home > Bath", "Home > Kitchen", "Books"]
ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
VARIABLES = {"limit": 30, "liked": ["Acme", "Nobody"], "typed": "12.5", "nothing": None}
USER = {"budget": 20, "color": "red"}


def random_record(rng):
    record = {
        "price": rng.randrange(100) / 2,
        "was": rng.randrange(100) / 2,
        "stock": rng.randrange(3),
        "brand": rng.choice(BRANDS),
        "colors": rng.sample(COLORS, rng.randint(1, 2)),
        "sale": rng.random() < 0.3,
        "categories": rng.sample(AISLES, rng.randint(1, 2)),
    }
    return {name: value if rng.random() < 0.9 else None for name, value in record.items()}


def send(engine, item, record, rng):
    """Half of the numbers and truths go as text, as XADD sends them."""
    as_text = {k: str(v) for k, v in record.items() if isinstance(v, int | float)}
    engine.update_item(item, **(record | as_text if rng.random() < 0.5 else record))


def random_comparison(rng):
    """Its text, and a function of a record. Each lacks nothing unless it is `lenient`."""
    sign, number = rng.choice(list(ORDERS)), rng.randrange(100) / 2
    brand, color, aisle = rng.choice(BRANDS), rng.choice(COLORS), rng.choice(AISLES)
    some, order = rng.sample(BRANDS, rng.randrange(4)), ORDERS[sign]
    name = rng.choice(["price", "brand", "colors"])

    def in_aisle(r):
        return any(each.startswith(aisle) for each in r["categories"] or ())

    text, needed, holds = rng.choice(
        [
            (f"price {sign} {number}", ["price"], lambda r: order(r["price"], number)),
            (f"limit {sign} price", ["price"], lambda r: order(30, r["price"])),
            (f"price {sign} typed", ["price"], lambda r: order(r["price"], 12.5)),
            (f"price {sign} user.budget", ["price"], lambda r: order(r["price"], 20)),
            (f"price {sign} was", ["price", "was"], lambda r: order(r["price"], r["was"])),
            ("price != was", ["price", "was"], lambda r: r["price"] != r["was"]),
            (f"5 < price <= {number}", ["price"], lambda r: 5 < r["price"] <= number),
            ("stock != 0", ["stock"], lambda r: r["stock"] != 0),
            ("stock in [0, 2]", ["stock"], lambda r: r["stock"] != 1),
            (f"brand == {json.dumps(brand)}", ["brand"], lambda r: r["brand"] == brand),
            (f'item["brand"] != {json.dumps(brand)}', ["brand"], lambda r: r["brand"] != brand),
            (f"brand in {json.dumps(some)}", ["brand"], lambda r: r["brand"] in some),
            (f"brand not in {json.dumps(some)}", ["brand"], lambda r: r["brand"] not in some),
            ("brand in liked", ["brand"], lambda r: r["brand"] == "Acme"),
            (f"'{color}' in colors", ["colors"], lambda r: color in r["colors"]),
            ("user.color not in colors", ["colors"], lambda r: "red" not in r["colors"]),
            ("sale", ["sale"], lambda r: r["sale"]),
            ("sale == false", ["sale"], lambda r: not r["sale"]),
            (f"'{aisle}' in categories", [], in_aisle),
            (f"'{aisle}' not in categories", [], lambda r: not in_aisle(r)),
            (f"{name} == null", [], lambda r: r[name] is None),
            (f"nothing != {name}", [], lambda r: r[name] is not None),
            (f"user.budget {sign} {number}", [], lambda r: order(20, number)),
            ("brand != user.unheard_of", [], lambda r: False),
        ]
    )
    return text, lambda r: all(r[each] is not None for each in needed) and holds(r)


def random_expression(rng, depth=2):
    kind = rng.choice(["and", "or", "not", "one", "one"]) if depth else "one"
    if kind == "one":
        return random_comparison(rng)
    text, holds = random_expression(rng, depth - 1)
    if kind == "not":
        return f"not ({text})", lambda r: not holds(r)
    other, also = random_expression(rng, depth - 1)
    join = all if kind == "and" else any
    return f"({text}) {kind} ({other})", lambda r: join([holds(r), also(r)])


def expected(ranking, records, passes, boosts, pins, caps):
    """The whole list as (item, score), with no score for a pinned item."""
    scores = {item: score for item, score in ranking if passes(records[item])}
    for item in scores:
        factor = np.prod([factor for holds, factor in boosts if holds(records[item])])
        scores[item] = np.floor(scores[item] * factor * 1e9 + 0.5137) / 1e9

    def values(item):
        for name in caps:
            given = records[item][name.replace("category", "categories")] or []
            yield from ((name, each) for each in (given if isinstance(given, list) else [given]))

    pins = {item: place for item, place in pins.items() if item in scores}
    counts, listed = Counter(value for item in pins for value in values(item)), []
    for item in sorted(scores.keys() - pins.keys(), key=lambda item: (-scores[item], item)):
        if all(counts[value] < caps[value[0]] for value in values(item)):
            counts.update(values(item))
            listed.append((item, pytest.approx(scores[item], rel=1e-9, abs=2e-9)))
    for item in sorted(pins, key=pins.get):
        listed.insert(pins[item] - 1, (item, None))
    return listed


def shop(rng):
    numbers, engine = np.random.default_rng(rng.randrange(100)), Recommender()
    items = (ITEMS * numbers.random(2500) ** 2).astype(int)
    engine.rate_many(numbers.integers(0, 300, 2500), items, None, numbers.integers(0, 10**6, 2500))
    records = {str(item): random_record(rng) for item in range(ITEMS)}
    for item, record in records.items():
        send(engine, item, record | {"title": "A thing"}, rng)
    for user in "0", "1", "2", "new":
        engine.upsert_user(user, **USER)
    engine.hide("3")
    return engine, records


@pytest.mark.parametrize(
    ("top_k", "choices"),
    [(256, {}), (4, {"selector": "top-k:k=8"}), (256, {"model": "baseline"})],
    ids=["default", "few-neighbours", "over-all-items"],
)
def test_random_rules_equal_a_plain_calculation(monkeypatch, top_k, choices):
    monkeypatch.setattr(model_top, "TOP_K", top_k)
    rng = random.Random(top_k + len(choices))
    engine, records = shop(rng)
    lengths = []
    for _ in range(150):
        changed = rng.choice(list(records))
        records[changed] = random_record(rng)
        send(engine, changed, records[changed], rng)
        user = rng.choice(["0", "1", "2", "new"])
        ranking = [(r.item, r.score) for r in engine.recommend(user, ITEMS, **choices).items]
        text, passes = random_expression(rng)
        boosts = dict(random_expression(rng, 1) for _ in range(rng.randrange(3)))
        factors = {text: rng.choice([0.25, 2, 64]) for text in boosts}
        pinned = rng.sample([*map(str, range(40)), "unknown"], rng.choice([0, 0, 3]))
        pins = dict(zip(pinned, rng.sample(range(1, 15), 3), strict=False))
        capped = rng.sample(["brand", "colors", "category"], rng.choice([0, 0, 1, 2]))
        caps = {name: rng.randint(1, 4) for name in capped}
        weighed = [(boosts[each], factors[each]) for each in boosts]
        whole = expected(ranking, records, passes, weighed, pins, caps)

        options = {"filter": text, "vars": VARIABLES, "boost": factors, "pin": pins} | choices
        n, offset, explain = rng.choice([1, 10, 40]), rng.choice([0, 0, 7]), rng.random() < 0.2
        found = engine.recommend(user, n, offset=offset, max_per=caps, explain=explain, **options)
        listed = [(r.item, None if r.source == "pin" else r.score) for r in found.items]
        assert listed == whole[offset : offset + n], (options, caps)
        for result in found.items if explain else ():
            total = sum(part.weight for part in result.because)
            assert total == pytest.approx(result.score, abs=2e-9)  # a score has nine decimals
        batch = engine.recommend_many([user], n, offset=offset, max_per=caps, **options)
        assert batch["item"].tolist() == [item for item, _ in listed]
        lengths.append(len(listed))
    assert sum(length >= 10 for length in lengths) > 50


@pytest.fixture(scope="module")
def engine():
    return shop(random.Random(0))[0]


@pytest.mark.parametrize(
    ("text", "place", "cause"),
    [
        ("stock > 0 and prise < 5", 15, "unknown attribute 'prise'; did you mean 'price'"),
        ("'\xe9\xe9' == brand or\n prise < 5", 19, "unknown attribute 'prise'"),
        ("brand == Acme", 10, "text needs quotes"),
        ("price < 'cheap'", 9, "needs a number"),
        ("price == 'cheap'", 10, "'price' holds numbers"),
        ("brand > 5", 1, "'brand' holds text"),
        ("brand", 1, "'brand' holds text"),
        ("price < null", 9, "not null"),
        ("price = 5", 7, "write == to compare"),
        ("price <", 8, "cannot be read"),
        ("price == [1, 2]", 10, "write `in`"),
        ("brand in 'Acme'", 10, "needs a list"),
        ("brand in ['Acme' 'Bolt']", 11, "commas"),
        ("stock > 0 # and price < 5", 11, "cannot be read"),
        ("price * 2 < 5", 1, "not allowed"),
        ("len(brand) > 2", 1, "not allowed"),
        ("brand.upper == 'A'", 1, "not allowed"),
        ("price < 1e999", 9, "too large"),
        ("not " * 21 + "sale", 85, "nested more than 20 deep"),
        ("(" * 300 + "sale" + ")" * 300, 201, "nested more than 20 deep"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_error_points_at_its_place(engine, text, place, cause):
    for name, value in ("filter", text), ("boost", {text: 2}):
        with pytest.raises(QueryError, match=f"^invalid {name}: at character {place} .*{cause}"):
            engine.recommend("0", **{name: value})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"filter": "sale or " * 300 + "sale"}, "at most 2000 characters"),
        ({"filter": "<".join(["was"] * 202)}, "at most 200 comparisons"),
        ({"filter": "was in [" + "a," * 11 + "]", "vars": {"a": range(1000)}}, "10000 values"),
        ({"filter": "stock > 0", "vars": {"stock": 1}}, "give the variable another name"),
        ({"filter": "price < limit", "vars": {"limit": "1 or true"}}, "needs a number"),
        ({"vars": {"limit": {"nested": 1}}}, "vars must be"),
        ({"vars": {"limit": 10**400}}, "vars must be"),
        ({"boost": {"sale": 0}}, "boost must be"),
        ({"pin": {"1": 1, "2": 1}}, "the same position"),
        ({"max_per": {"bland": 1}}, "did you mean 'brand'"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_options_are_refused(engine, options, cause):
    with pytest.raises(QueryError, match=cause):
        engine.recommend("0", **options)


def test_a_variable_stays_data(engine):
    for given in "' or true or '", "Acme|Bolt", "brand", 5:
        assert engine.recommend("0", filter="brand == b", vars={"b": given}).items == []


def test_the_parser_gives_only_clear_errors(engine):
    rng, outcomes = random.Random(0), Counter()
    pieces = [
        *"()[],.'\"\\-+*#:=<>!{}\n\0\ud800\xe9 019ejx_",
        "and",
        " or ",
        "not ",
        " in ",
        "null",
    ]
    pieces += [" if ", "lambda", "user", "item", "price", "liked", "categories", "9" * 400, " is "]
    for _ in range(4000):
        text = random_expression(rng, 1)[0]
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text) + 1)
            text = text[:at] + rng.choice(pieces) + text[at + rng.choice([0, 1, 5]) :]
        try:
            engine.recommend("0", 1, filter=text, vars=VARIABLES)
            outcomes["answered"] += 1
        except QueryError as error:
            outcomes[str(error).isprintable() and "at character " in str(error)] += 1
    assert outcomes.keys() == {"answered", True}


@pytest.mark.parametrize(
    ("stored", "passing", "failing"),
    [
        ("19.90", "x == 19.9", "x > 100"),
        (" 9 ", "x < 10", "x == 90"),
        (19.9, "x == '19.90'", "x == '19'"),
        ("007", "x == '007'", "x == '7'"),
        ("12E3", "x == '12E3'", "x == '120E2'"),
        (2**60 + 1, f"x == {2**60 + 1}", f"x == {2**60}"),
        ("True", "x == true", "not x"),
        ("2024-03-01", "x > '2024-02-29T23:00:00Z'", "x > '2024-03-01'"),
        ([38, 42], "42 in x and x > 40", "40 in x"),
        ("a|b", "x == 'a|b'", "x != 'a'"),
    ],
)
def test_a_value_has_its_type_however_it_arrived(stored, passing, failing):
    engine = Recommender()
    engine.rate("ann", "it", 5)
    engine.upsert_item("it", x=stored)
    assert [len(engine.trending(filter=text).items) for text in (passing, failing)] == [1, 0]
