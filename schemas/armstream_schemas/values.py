"""An arm's value: any JSON, within limits."""

import math
from collections.abc import Iterable
from itertools import chain
from typing import Any

import msgspec

from armstream_schemas import limits

_TOO_LARGE = f"value: larger than {limits.VALUE_BYTES:,} bytes as JSON"


def value_json(value: Any) -> bytes:
    """The JSON of a value. Raises ValueError if it would not come back as it is.

    >>> value_json({"percent": 5, "stack": False})
    b'{"percent":5,"stack":false}'
    """
    _check(value, limits.VALUE_NESTING, limits.VALUE_BYTES)
    if len(json := msgspec.json.encode(value)) > limits.VALUE_BYTES:
        raise ValueError(_TOO_LARGE)
    return json


def _check(value: Any, levels: int, room: int) -> int:
    """Returns the room that is left. It stops early, as YAML's aliases can multiply a value."""
    parts: Iterable[Any] = ()
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise ValueError("value: the keys of an object must be text")
        parts = chain(value, value.values())
    elif isinstance(value, list | tuple):
        parts = value
    elif isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"value: JSON has no number {value}")
    elif value is not None and type(value) not in (str, int, float, bool):
        raise ValueError(f"value: JSON has no {type(value).__name__}")
    if (room := room - 1 - (len(value) if isinstance(value, str) else 0)) < 0:
        raise ValueError(_TOO_LARGE)
    if levels < 0:
        raise ValueError(f"value: nested more than {limits.VALUE_NESTING} levels deep")
    for part in parts:
        room = _check(part, levels - 1, room)
    return room
