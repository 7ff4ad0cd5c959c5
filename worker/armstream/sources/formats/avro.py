"""Avro, read by fastavro with the schema that each record was written with."""

import json
from io import BytesIO
from typing import Any
from uuid import UUID

import fastavro
from fastavro import _read_py
from fastavro.read import LOGICAL_READERS

from armstream.sources.decimals import from_unscaled
from armstream.sources.decoding import Decode
from armstream.sources.registry import Schema

SCHEMA_TYPE, QUERY = "AVRO", ""

# Logical types of our own, which give numbers and text that JMESPath can compare.
_NUMBER, _UUID = "armstream-number", "armstream-uuid"


def _read_number(data: Any, schema: Any, _: Any) -> int | float:
    if schema["type"] == "record":
        return from_unscaled(data["value"], data["scale"])
    return from_unscaled(data, schema["scale"])


LOGICAL_READERS.update({f"{kind}-{_NUMBER}": _read_number for kind in ("bytes", "fixed", "record")})
LOGICAL_READERS[f"fixed-{_UUID}"] = lambda data, *_: str(UUID(bytes=data))


def decoder_for(schema: Schema) -> Decode:
    simplify = _Simplifier()
    # A record of one field is written as that field alone. Around a union it keeps the names.
    named: dict[str, Any] = {}
    for text in schema.references.values():
        fastavro.parse_schema(simplify(json.loads(text)), named)
    fields = [{"name": "value", "type": simplify(json.loads(schema.text))}]
    whole = fastavro.parse_schema({"type": "record", "name": "_Whole", "fields": fields}, named)
    # The compiled reader has no limit on depth, so a deep record would crash the process.
    read: Any = (_read_py if simplify.is_recursive else fastavro).schemaless_reader
    return lambda body: read(BytesIO(body), whole)["value"]


class _Simplifier:
    """Rewrites a schema so that it gives plain values. A timestamp stays the number that it is."""

    def __init__(self) -> None:
        self.is_recursive = False
        self._enclosing: list[str] = []
        self._takes_no_bytes = {"null"}

    def __call__(self, node: Any) -> Any:
        if isinstance(node, list):
            return list(map(self, node))
        if isinstance(node, str):
            self.is_recursive |= _short(node) in self._enclosing
            return node
        kept = ("name", "namespace", "symbols", "size")
        simple = {key: node[key] for key in kept if key in node}
        simple |= {key: self(node[key]) for key in ("type", "items", "values") if key in node}
        if "fields" in node:
            self._enclosing.append(_short(node["name"]))
            simple["fields"] = [
                {"name": it["name"], "type": self(it["type"])} for it in node["fields"]
            ]
            self._enclosing.pop()
        self._check_size(simple)
        if node.get("logicalType") == "decimal":
            return simple | {"logicalType": _NUMBER, "scale": int(node.get("scale", 0))}
        if node.get("connect.name") == "io.debezium.data.VariableScaleDecimal":
            return simple | {"logicalType": _NUMBER}
        if node.get("logicalType") == "uuid" and node.get("size") == 16:
            return simple | {"logicalType": _UUID}
        return simple

    def _check_size(self, node: dict[str, Any]) -> None:
        """A few bytes could claim a trillion items, and the reader would never run out of input."""
        if "items" in node and self._is_empty(node["items"]):
            raise ValueError("it has an array of items that hold nothing")
        if "name" in node and self._is_empty(node):
            self._takes_no_bytes.add(_short(node["name"]))

    def _is_empty(self, node: Any) -> bool:
        if not isinstance(node, dict):
            return isinstance(node, str) and _short(node) in self._takes_no_bytes
        if "fields" in node:
            return all(self._is_empty(it["type"]) for it in node["fields"])
        return node.get("size") == 0 or self._is_empty(node["type"])


def _short(name: str) -> str:
    return name.rpartition(".")[2]
