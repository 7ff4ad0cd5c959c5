"""Check what an expression found, and spell it as an event does. No problem quotes the value."""

import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from armstream_schemas import limits

# Unix times from 1973 to 5138: where those in each unit begin, and that unit in milliseconds.
_UNITS = (10**17, 1e-6), (10**14, 1e-3), (10**11, 1), (10**8, 1000)
_TIMES_END = 10**20
_TOO_EARLY = "is not a Unix time after 1973"
_NO_TIME = "is text that is neither ISO 8601 nor a Unix time"
# Beside ISO 8601: the zone's name after an offset, as in +01:00[Europe/Paris] and +0100 CET; UTC in
# words; and a space before an offset.
_TRIMMINGS = re.compile(r"\[.*|(?<=[+-]\d{4}) [A-Z]+$| ?(UTC|GMT)$| (?=[+-]\d)")
# From here on, one float stands for several whole numbers.
_INEXACT = 2**53
_KINDS = {bool: "a boolean", float: "a fraction", int: "a number", bytes: "bytes", list: "a list"}


class Unfit(Exception):
    """The message goes on from the field's name."""


def as_name(value: Any) -> str:
    """An id, a unit, an item or an arm."""
    if type(value) is str:
        text = value
    elif type(value) is int or (type(value) is float and value % 1 == 0):
        if type(value) is float and abs(value) >= _INEXACT:
            raise Unfit("is a floating-point number too large to be exact")
        text = str(int(value))
    else:
        raise _wrong_kind(value, "text or a whole number")
    if 0 < len(text.encode()) <= limits.ID_BYTES:
        return text
    raise Unfit(f"is longer than {limits.ID_BYTES} bytes" if text else "is empty")


def as_optional_name(value: Any) -> str | None:
    return None if value is None or value == "" else as_name(value)


def as_reward(scale: float, value: Any) -> float:
    if type(value) not in (float, int, bool, str):
        raise _wrong_kind(value, "a number")
    try:
        number = float(value) * scale
    except OverflowError:
        number = math.inf
    except ValueError:
        raise Unfit(
            "is text that is not a number; Connect's base64 decimals need their schema"
        ) from None
    if not abs(number) <= limits.REWARD_SIZE:
        raise Unfit(f"is not a finite number within ±{limits.REWARD_SIZE:g}")
    return number


def as_time(value: Any) -> int:
    """Unix milliseconds. The size of a number says whether it is in s, ms, µs or ns.

    >>> as_time("2026-12-01T09:00:00+01:00"), as_time(1796112000), as_time(1796112000000000)
    (1796112000000, 1796112000000, 1796112000000)
    """
    if type(value) is str:
        if value[4:5] == "-" or len(value) <= len("20261201") or "T" in value:
            return _iso_time(value)
        value = _number_in(value)
    elif type(value) not in (int, float):
        raise _wrong_kind(value, "a time")
    for start, unit in _UNITS:
        if start <= value < _TIMES_END:
            return round(value * unit)  # type: ignore[no-any-return]
    raise Unfit(_TOO_EARLY)


def as_arms(value: Any) -> list[Any] | None:
    """Names, or objects with a name and features."""
    if value is None:
        return None
    if type(value) is not list:
        raise _wrong_kind(value, "a list")
    if len(value) > limits.ARMS:
        raise Unfit(f"has more than {limits.ARMS:,} arms")
    try:
        return [_as_arm(it) for it in value]
    except Unfit as problem:
        raise Unfit(f"has an arm whose name {problem}") from None


def _as_arm(arm: Any) -> Any:
    if not isinstance(arm, Mapping):
        return as_name(arm)
    if not isinstance(features := arm.get("features"), Mapping | None):
        raise Unfit("comes with features that are not an object")
    return {"name": as_name(arm.get("name")), "features": features}


def _iso_time(text: str) -> int:
    if " " in text or text[-1:] in "]zCT":
        text = _TRIMMINGS.sub("", text.upper().strip()).strip()
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise Unfit(_NO_TIME) from None
    time = round((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp() * 1000)
    if time < limits.EARLIEST_TIME:
        raise Unfit(_TOO_EARLY)
    return time


def _number_in(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise Unfit(_NO_TIME) from None


def _wrong_kind(value: Any, wanted: str) -> Unfit:
    if value is None:
        return Unfit("is missing, or null")
    kind = "text" if type(value) is str else _KINDS.get(type(value), "an object")
    return Unfit(f"is {kind}, not {wanted}")
