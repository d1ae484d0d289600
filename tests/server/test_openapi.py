"""Requests made up from the OpenAPI document: none fails the worker, and replies fit it."""

import os

import hypothesis
import pytest
import schemathesis
from schemathesis.specs.openapi.checks import content_type_conformance, response_schema_conformance

from streamrec.api import wire
from streamrec.events import Batch
from streamrec.log.entries import packed
from tests.support.serving import SHOP, serving
from tests.support.stores import entry

pytestmark = pytest.mark.parametrize("store", ["sqlite"], indirect=True)

EXAMPLES = int(os.environ.get("OPENAPI_EXAMPLES", 10))
CHECKS = [
    schemathesis.checks.not_a_server_error,
    content_type_conformance,
    response_schema_conformance,
]
# What must succeed, so that every reply's schema is checked, whatever the made-up requests reach.
SOUND = {
    "/v1/events": {"user": "42", "item": "lamp", "type": "view"},
    "/v1/merge": {"user": "guest", "into": "42"},
    "/v1/append": {"frame": next(packed(Batch.parse(["42"], ["atlas"], [3], [1], 0)))[1].decode()},
    "/v1/configure": {"changes": {"event_types": {"share": 0.5}}},
    "/v1/weights": {"name": "recommend"},
    "/v1/recommend": {"user": "42", "explain": True},
    "/v1/search": {"text": "lamp"},
    "/v1/audience": {"item": "lamp"},
    "/v1/similar": {"id": "kettle"},
    "/v1/predict": {"user": "42", "item": "lamp", "explain": True},
    "/v1/describe": {"model": "tally"},
    "/v1/recommend_many": {"users": ["42"]},
    "/v1/predict_many": {"users": ["42"], "items": ["lamp"]},
    "/v1/similar_many": {"ids": ["kettle"]},
    "/v1/history": {"user": "42"},
    "/v1/interactions": {"user": "42"},
    "/v1/record": {"id": "lamp"},
}


def test_schemathesis_finds_no_server_error_and_no_untrue_schema(store, log, tally, monkeypatch):
    monkeypatch.setattr(wire, "MAX_WAIT_SECONDS", 0.05)  # a made-up position never comes
    log.append([entry(user="42", rating="five")])
    with serving(SHOP, **store) as http:
        schema = schemathesis.openapi.from_dict(http.get("/openapi.json").json())
        schema.validate()
        schema.config.update(base_url=str(http.base_url))
        operations = [result.ok() for result in schema.get_all_operations()]
        assert len(operations) >= 25
        for operation in operations:
            where = "body" if operation.method == "post" else "query"
            sound = operation.Case(**{where: SOUND.get(operation.path, {})})
            assert sound.call_and_validate(checks=CHECKS).status_code == 200, operation.label
        for operation in operations:
            if operation.query or operation.body:
                for mode in schemathesis.GenerationMode:
                    fuzz(operation.as_strategy(generation_mode=mode))


def fuzz(cases):
    @hypothesis.seed(0)
    @hypothesis.settings(
        max_examples=EXAMPLES,
        deadline=None,
        database=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(cases)
    def run(case):
        case.call_and_validate(checks=CHECKS)

    run()
