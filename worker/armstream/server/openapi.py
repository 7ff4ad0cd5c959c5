"""The OpenAPI document, from the operations and the structs that they read and write."""

import re
from collections.abc import Sequence
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

import msgspec

from armstream.server.operation import Operation

_KEY_SCHEMES = {
    "bearer": {"type": "http", "scheme": "bearer"},
    "header": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
}


def document(operations: Sequence[Operation]) -> dict[str, Any]:
    types = [
        kind for route in operations for kind in (route.body, route.answer, route.failure) if kind
    ]
    found, components = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )
    contents = {
        kind: {"text/plain" if kind is str else "application/json": {"schema": schema}}
        for kind, schema in zip(types, found, strict=True)
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "armstream", "version": version("armstream")},
        "paths": {
            route.path: {route.method.lower(): _described(route, contents)} for route in operations
        },
        "components": {"schemas": components, "securitySchemes": _KEY_SCHEMES},
    }


def _described(operation: Operation, contents: dict[Any, Any]) -> dict[str, Any]:
    described: dict[str, Any] = {
        "operationId": operation.handle.__name__,
        "summary": operation.summary,
        "parameters": [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
            for name in re.findall(r"{(\w+)}", operation.path)
        ],
    }
    errors = set(operation.errors)
    if operation.query:
        keys = msgspec.json.schema(operation.query)["$defs"][operation.query.__name__]["properties"]
        described["parameters"] += [
            {"name": name, "in": "query", "schema": schema} for name, schema in keys.items()
        ]
        errors.add(400)
    if operation.body:
        described["requestBody"] = {"required": True, "content": contents[operation.body]}
        errors |= {400, 408, 413}
    if operation.key:
        described["description"] = f"If keys are set, needs one of ARMSTREAM_{operation.key}_KEYS."
        described["security"] = [{scheme: []} for scheme in _KEY_SCHEMES]
        errors |= {401, 403}
    bodies = {operation.status: operation.answer} | dict.fromkeys(sorted(errors), operation.failure)
    described["responses"] = {
        str(status): {"description": HTTPStatus(status).phrase, "content": contents[kind]}
        for status, kind in bodies.items()
    }
    return described
