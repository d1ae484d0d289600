"""The OpenAPI document, made from the types that the routes take and give."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from pydantic import ConfigDict, TypeAdapter
from pydantic.json_schema import JsonSchemaMode

from streamrec.api import replies, requests
from streamrec.catalog import CATALOG_TYPES
from streamrec.fields import BEHAVIORS, STATEMENT_TYPES
from streamrec.query.options import Option
from streamrec.query.request import Query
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
    return operation | {"parameters": _parameters(route.asks)}


def _body(route: Route) -> Json:
    if route.asks is not requests.EVENTS:
        return {
            "type": "object",
            "properties": {name: _schema(option) for name, option in _names(route.asks).items()},
            "required": list(route.asks.required),
            "additionalProperties": False,
        }
    one = {"$ref": _REFERENCE.format(model="Event")}
    many = {"type": "array", "items": one, "minItems": 1, "maxItems": requests.MAX_EVENTS}
    return {"oneOf": [one, many]}


def _parameters(asks: Query) -> list[Json]:
    parameters = []
    for name, option in _names(asks).items():
        schema = _schema(option)
        parameter = {"name": name, "in": "query", "required": option.required}
        parameter["description"] = schema.pop("description")
        is_json = schema["type"] == "object"
        parameters.append(parameter | (_content(schema) if is_json else {"schema": schema}))
    return parameters


def _names(asks: Query) -> dict[str, Option]:
    """The options by each name that the route takes them by."""
    return asks.options | {
        alias: asks.options[name]._replace(help=f"The same as `{name}`.")
        for alias, name in asks.aliases.items()
    }


def _schema(option: Option) -> Json:
    """A default is given in words, or generated clients would send it and override a pipeline's."""
    usual = f" By default {option.default}." if option.default else ""
    return option.type.schema | {"description": option.help + usual}


def _content(schema: Json) -> Json:
    return {"content": {"application/json": {"schema": schema}}}
