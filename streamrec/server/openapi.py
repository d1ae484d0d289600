"""The OpenAPI document, made from the types that the routes take and give."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from pydantic import ConfigDict, TypeAdapter
from pydantic.json_schema import JsonSchemaMode

from streamrec.api import replies, requests
from streamrec.catalog import CATALOG_TYPES
from streamrec.fields import BEHAVIORS, STATEMENT_TYPES
from streamrec.server.routes import Route

Json = dict[str, Any]

_REFERENCE = "#/components/schemas/{model}"
_DOCUMENTED = ConfigDict(
    use_attribute_docstrings=True, json_schema_serialization_defaults_required=True
)
_ID = {"type": ["string", "integer"]}
_EVENT = {
    "type": "object",
    "description": "The fields of an entry of the stream. Which are needed depends on `type`. In a "
    "catalog record, any other field is an attribute.",
    "properties": {
        "type": {
            "type": "string",
            "default": "rate",
            "description": f"{', '.join([*STATEMENT_TYPES, *BEHAVIORS, *CATALOG_TYPES])}, or a "
            "type of behaviour from the setting `event_types`.",
        },
        "user": _ID,
        "item": _ID,
        "rating": {"type": "number"},
        "seconds": {"type": "number", "description": "How long a dwell lasted."},
        "timestamp": {
            "type": ["number", "string"],
            "description": "Epoch seconds, epoch milliseconds or ISO 8601. The default is now.",
        },
        "title": {"type": "string"},
        "categories": {"type": "array", "items": {"type": "string"}},
        "text": {"type": "string"},
        "attributes": {"type": "object"},
    },
    "examples": [{"user": "42", "item": "318", "rating": 4}],
}


def document(routes: Sequence[Route], has_key: bool) -> Json:
    given = {replies.Error, *(route.gives for route in routes if route.gives is not bytes)}
    mode: JsonSchemaMode = "serialization"
    # A list lends its configuration to the dataclasses in it, which cannot be given any.
    lists = [(kind, mode, TypeAdapter(list[kind], config=_DOCUMENTED)) for kind in given]  # type: ignore[valid-type]
    found, shared = TypeAdapter.json_schemas(lists, ref_template=_REFERENCE)
    schemas = {kind: schema["items"] for (kind, _), schema in found.items()}
    return {
        "openapi": "3.1.0",
        "info": {"title": "streamrec", "version": version("streamrec")},
        "paths": {
            route.path: {m.lower(): _operation(route, m, schemas) for m in route.methods}
            for route in routes
        },
        "components": {
            "schemas": shared["$defs"] | {"Event": _EVENT},
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"key": []}] if has_key else [],
    }


def _operation(route: Route, method: str, schemas: dict[Any, Json]) -> Json:
    text = {"content": {"text/plain": {"schema": {"type": "string"}}}}
    answer = text if route.gives is bytes else _content(schemas[route.gives])
    name = route.path.rpartition("/")[2]
    operation: Json = {
        "operationId": name if method == route.methods[0] else f"{name}_by_post",
        "summary": route.summary,
        "responses": {
            "200": {"description": "The answer", **answer},
            "default": {"description": "An error", **_content(schemas[replies.Error])},
        },
    }
    if route.is_open:
        return operation | {"security": []}
    if method == "POST":
        return operation | {"requestBody": {"required": True, **_content(_body(route))}}
    return operation | {"parameters": _parameters(route.asks.model_json_schema())}


def _body(route: Route) -> Json:
    if route.asks is not requests.Events:
        return route.asks.model_json_schema()
    one = {"$ref": _REFERENCE.format(model="Event")}
    many = {"type": "array", "items": one, "minItems": 1, "maxItems": requests.MAX_EVENTS}
    return {"oneOf": [one, many]}


def _parameters(asked: Json) -> list[Json]:
    parameters = []
    for name, field in asked["properties"].items():
        # A URL cannot say null; it leaves the parameter out.
        schema = field.pop("anyOf", [{}])[0] | {k: v for k, v in field.items() if v is not None}
        parameter = {"name": name, "in": "query", "required": name in asked.get("required", ())}
        if description := schema.pop("description", None):
            parameter["description"] = description
        is_json = schema.get("type") == "object"
        parameters.append(parameter | (_content(schema) if is_json else {"schema": schema}))
    return parameters


def _content(schema: Json) -> Json:
    return {"content": {"application/json": {"schema": schema}}}
