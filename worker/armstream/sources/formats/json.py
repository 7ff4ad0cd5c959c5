"""JSON: plain, after a registry's prefix, or in Kafka Connect's envelope."""

import json
from base64 import b64decode
from collections.abc import Callable
from typing import Any

import msgspec

from armstream.sources.decoding import ID_BYTES
from armstream.sources.values import from_float32, from_unscaled

Convert = Callable[[Any], Any]

_decode = msgspec.json.Decoder().decode


def decode(value: bytes) -> Any:
    value = value[ID_BYTES.get(value[0], 0) :]
    try:
        record = _decode(value)
    except msgspec.DecodeError:
        # This reader is slower, but takes NaN. One in an unmapped field should cost no reward.
        record = json.loads(value)
    if b'"schema"' in value:
        _convert_envelopes(record)
    return record


def _convert_envelopes(node: Any) -> None:
    """Apply each of Connect's schemas to its payload, at any depth, as in a CloudEvent's data."""
    parts = node if type(node) is list else []
    if type(node) is dict:
        is_envelope = "payload" in node and type(node.get("schema")) is dict
        if is_envelope and (convert := _converter(node["schema"])):
            node["payload"] = convert(node["payload"])
        parts = [part for key, part in node.items() if not (is_envelope and key == "schema")]
    for part in parts:
        _convert_envelopes(part)


def _converter(schema: dict[str, Any]) -> Convert | None:
    """What turns the schema's decimals and floats into numbers. None if it has neither."""
    name, kind = schema.get("name"), schema.get("type")
    if name == "org.apache.kafka.connect.data.Decimal":
        scale = int(schema["parameters"]["scale"])
        return lambda text: from_unscaled(b64decode(text), scale) if type(text) is str else text
    if name == "io.debezium.data.VariableScaleDecimal":
        return _variable_decimal
    if kind == "float":
        return lambda number: from_float32(number) if type(number) is float else number
    if kind == "array" and (of_item := _converter(schema.get("items", {}))):
        return lambda items: items and list(map(of_item, items))
    if kind == "map" and (of_value := _converter(schema.get("values", {}))):
        # A map whose keys are not text is written as a list of pairs.
        return lambda pairs: (
            pairs and {str(key): of_value(value) for key, value in dict(pairs).items()}
        )
    fields = schema.get("fields", ()) if kind == "struct" else ()
    of_field = {field["field"]: convert for field in fields if (convert := _converter(field))}

    def of_struct(struct: dict[str, Any] | None) -> Any:
        return struct and struct | {
            key: of_field[key](struct[key]) for key in of_field.keys() & struct
        }

    return of_struct if of_field else None


def _variable_decimal(parts: dict[str, Any] | None) -> Any:
    return parts and from_unscaled(b64decode(parts["value"]), parts["scale"])
