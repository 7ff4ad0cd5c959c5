"""JSON: plain, after a registry's prefix, or in Kafka Connect's envelope."""

import json
from base64 import b64decode
from collections.abc import Callable
from typing import Any

import msgspec

from armstream.sources.decimals import from_unscaled
from armstream.sources.decoding import PREFIX_BYTES

_decode = msgspec.json.Decoder().decode


def decode(value: bytes) -> Any:
    if value[0] == 0:
        value = value[PREFIX_BYTES:]
    try:
        data = _decode(value)
    except msgspec.DecodeError:
        # It is slower, but takes NaN. One in a field that is not mapped should cost no reward.
        data = json.loads(value)
    is_envelope = type(data) is dict and "payload" in data and type(data.get("schema")) is dict
    if is_envelope and (convert := _decimals(data["schema"])):
        data["payload"] = convert(data["payload"])
    return data


def _decimals(schema: dict[str, Any]) -> Callable[[Any], Any] | None:
    """What turns the base64 of Connect's decimals into numbers. None if the schema has none."""
    name, kind = schema.get("name"), schema.get("type")
    if name == "org.apache.kafka.connect.data.Decimal":
        scale = int(schema["parameters"]["scale"])
        return lambda it: from_unscaled(b64decode(it), scale) if type(it) is str else it
    if name == "io.debezium.data.VariableScaleDecimal":
        return lambda it: it and from_unscaled(b64decode(it["value"]), it["scale"])
    if kind == "array" and (item := _decimals(schema["items"])):
        return lambda it: it and list(map(item, it))
    if kind != "struct":
        return None
    fields = {it["field"]: one for it in schema["fields"] if (one := _decimals(it))}

    def convert(it: dict[str, Any] | None) -> Any:
        return it and it | {key: fields[key](it[key]) for key in it if key in fields}

    return convert if fields else None
