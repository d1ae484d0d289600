"""Asking two workers the same questions."""

import pytest

PREDICTORS = [{}, {"similarity": "pearson"}, {"similarity": "cosine"}, {"model": "baseline"}]


def questions(users, items):
    yield "trending", {}
    yield "categories", {}
    yield "recommend", {"user": "nobody"}
    yield "recommend", {"item": items[:2]}
    for user, item in zip(users, items, strict=True):
        yield "recommend", {"user": user, "explain": True}
        yield "recommend", {"user": user, "exclude": items, "diversity": 0.3}
        yield "recommend", {"user": user, "categories": "odd"}
        yield "similar", {"id": item}
        yield "history", {"user": user}
        for choices in PREDICTORS:
            yield "predict", {"user": user, "item": item, "explain": True, **choices}


def answers(http, users, items):
    """Every answer, as (question and path, value) pairs. None may be stale."""
    found = []
    for route, asked in questions(users, items):
        response = http.get(f"/v1/{route}", params=asked | {"fresh": True, "wait": 300})
        assert response.status_code == 200, response.text
        assert not response.json()["stale"]
        found += leaves(f"{route} {asked}", response.json())
    status = http.get("/v1/status").json()
    return found + [(name, status[name]) for name in ("ratings", "users", "items", "problems")]


def leaves(path, value):
    if isinstance(value, dict | list) and value:
        parts = sorted(value.items()) if isinstance(value, dict) else enumerate(value)
        return [leaf for key, part in parts for leaf in leaves(f"{path}/{key}", part)]
    return [(path, value)]


def assert_same(found, expected):
    """Sums in another order may round differently, in the ninth decimal."""
    for (path, value), (their_path, wanted) in zip(found, expected, strict=True):
        close = pytest.approx(wanted, rel=0, abs=3e-9) if isinstance(wanted, float) else wanted
        assert (path, value) == (their_path, close), f"{path} is {value}, not {wanted}"
