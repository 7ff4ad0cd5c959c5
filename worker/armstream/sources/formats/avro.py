"""Avro, read by fastavro with the schema that each record was written with."""

import json
from io import BytesIO
from typing import Any
from uuid import UUID

import fastavro
from fastavro import _read_py
from fastavro.read import LOGICAL_READERS

from armstream.sources.decoding import Decode
from armstream.sources.registry import Schema
from armstream.sources.values import Variant, from_float32, from_unscaled

SCHEMA_TYPE, QUERY = "AVRO", ""

# A big-decimal is bytes that hold a record of their own.
_BIG_DECIMAL = fastavro.parse_schema(
    {
        "type": "record",
        "name": "BigDecimal",
        "fields": [{"name": "value", "type": "bytes"}, {"name": "scale", "type": "int"}],
    }
)
# Kafka Connect's names for the logical types.
_CONNECT_TYPES = {
    "org.apache.kafka.connect.data.Decimal": "decimal",
    "io.debezium.data.VariableScaleDecimal": "decimal",
}


def _read_decimal(data: Any, schema: Any, _: Any) -> int | float:
    if schema["type"] == "record":
        return from_unscaled(data["value"], data["scale"])
    return from_unscaled(data, schema["scale"])


def _read_big_decimal(data: bytes, *_: Any) -> int | float:
    parts: Any = fastavro.schemaless_reader(BytesIO(data), _BIG_DECIMAL)
    return from_unscaled(parts["value"], parts["scale"])


# By type and logical type, what gives the numbers and text that JMESPath can compare.
_READERS: dict[tuple[str, str | None], Any] = {
    ("bytes", "decimal"): _read_decimal,
    ("fixed", "decimal"): _read_decimal,
    ("record", "decimal"): _read_decimal,
    ("bytes", "big-decimal"): _read_big_decimal,
    ("fixed", "uuid"): lambda data, *_: str(UUID(bytes=data)) if len(data) == 16 else data,
    ("float", None): lambda data, *_: from_float32(data),
    ("record", "variant"): Variant,
}
# fastavro has one table for the whole process, so these get names of their own in it.
LOGICAL_READERS.update(
    {f"{kind}-armstream-{logical}": read for (kind, logical), read in _READERS.items()}
)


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
        if node == "float":
            node = {"type": node}
        if isinstance(node, str):
            self.is_recursive |= _short(node) in self._enclosing
            return node
        kept = ("type", "name", "namespace", "symbols", "size")
        simple = {key: node[key] for key in kept if key in node}
        simple |= {key: self(node[key]) for key in ("items", "values") if key in node}
        if (kind := node["type"]) != "float":
            simple["type"] = self(kind)
        if "fields" in node:
            self._enclosing.append(_short(node["name"]))
            simple["fields"] = [
                {"name": field["name"], "type": self(field["type"])} for field in node["fields"]
            ]
            self._enclosing.pop()
        self._check_size(simple)
        logical = _CONNECT_TYPES.get(node.get("connect.name"), node.get("logicalType"))
        if (str(kind), logical) not in _READERS:
            return simple
        scale = node.get("scale", node.get("connect.parameters", {}).get("scale", 0))
        return simple | {"logicalType": f"armstream-{logical}", "scale": int(scale)}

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
            return all(self._is_empty(field["type"]) for field in node["fields"])
        return node.get("size") == 0 or self._is_empty(node["type"])


def _short(name: str) -> str:
    return name.rpartition(".")[2]
