"""The values in a record: how formats spell them, and how an event does.

No message here quotes a value, since it may be private.
"""

import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import numpy as np

from armstream_schemas import limits

# The years 2000 and 2100. A time outside them is in some other spelling, or is a placeholder.
_FIRST_TIME, _LAST_TIME = 946_684_800_000, 4_102_444_800_000
# Seconds to nanoseconds, each in milliseconds, with those years in it.
_UNITS = [(unit, _FIRST_TIME / unit, _LAST_TIME / unit) for unit in (1000, 1, 1e-3, 1e-6)]
_OUT_OF_RANGE = "is not a Unix time, or a date, between 2000 and 2100"
_NO_TIME = "is text that is neither ISO 8601 nor a Unix time"
# Digits as in 20261231235959, with a count that no Unix time of this century has.
_COMPACT = re.compile(
    r"""(20\d{6})                                     # the day
        (?: [ _T-]? (\d{4}(?:\d\d)? | (?<=T)\d\d)     # the clock
            [.,]? ((?<=[.,])\d+ | (?<=\d{14})\d{3})?  # the fraction of a second
            (\D.*)?                                   # the zone
        )?""",
    re.VERBOSE,
)
_HOUR_MINUTE_SECOND = re.compile(r"[\dW-]+(?:\D(\d\d):?(\d\d)?:?(\d\d)?)?")
# The seconds in a day, an hour, a minute and a second.
_SPANS = 86_400, 3_600, 60, 1
# Beside ISO 8601: the zone's name after an offset, as in +01:00[Europe/Paris] and +0100 CET; UTC in
# words; and a space before an offset.
_TRIMMINGS = re.compile(r"\[.*|(?<=[+-]\d{4}) [A-Z]+$| ?(UTC|GMT)$| (?=[+-]\d)")
# From here on, one float stands for several whole numbers.
_INEXACT = 2**53
_DECIMAL_BYTES, _DECIMAL_SCALE = 64, 128
_KINDS = {bool: "a boolean", float: "a fraction", int: "a number", bytes: "bytes", list: "a list"}


class Unfit(Exception):
    """A value cannot be used. The message goes on from the field's name."""


class Wrapped:
    """A message that stands for one `value` and also has fields, as Protobuf's Money does.

    One that `is_unset` is what a format gives for a field that was left out.
    """

    def __init__(self, value: Any, fields: Mapping[str, Any] = {}, is_unset: bool = False) -> None:
        self.value, self.get, self.is_unset = value, fields.get, is_unset


class Variant(Wrapped):
    """A value in Parquet's variant encoding. The fields beside it can be mapped, but it cannot."""

    def __init__(self, *_: Any) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        raise Unfit("reads a variant, which cannot be mapped")


def from_unscaled(digits: bytes, scale: int) -> int | float:
    """A decimal as Avro, Kafka Connect and Confluent's Protobuf all write it.

    With no fraction it is an exact integer, since databases often keep ids as decimals.

    >>> from_unscaled(bytes([0x17, 0x3E]), 2), from_unscaled(bytes([0xFF]), 0)
    (59.5, -1)
    """
    if len(digits) > _DECIMAL_BYTES or abs(scale) > _DECIMAL_SCALE:
        return math.nan
    unscaled, power = int.from_bytes(digits, signed=True), int(10 ** abs(scale))
    if scale <= 0:
        return unscaled * power
    return unscaled / power if unscaled % power else unscaled // power


def from_float32(number: float) -> float:
    """The shortest decimal that rounds to a 32-bit float, which is what its writer meant.

    >>> from_float32(9.989999771118164)
    9.99
    """
    return float(str(np.float32(number))) if number % 1 else number


def as_name(value: Any) -> str:
    """An id, a unit or an item."""
    if len((text := _as_text(value)).encode()) > limits.ID_BYTES:
        raise Unfit(f"is longer than {limits.ID_BYTES} bytes")
    return text


def as_arm_name(value: Any) -> str:
    if len(text := _as_text(value)) > limits.NAME_CHARS:
        raise Unfit(f"is longer than {limits.NAME_CHARS} characters")
    return text


def _as_text(value: Any) -> str:
    if type(value) is str:
        text = value
    elif type(value) is int or (type(value) is float and value % 1 == 0):
        if type(value) is float and abs(value) >= _INEXACT:
            raise Unfit("is a floating-point number too large to be exact")
        text = str(int(value))
    else:
        raise _wrong_kind(value, "text or a whole number")
    if not text:
        raise Unfit("is empty")
    return text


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


def as_metric(scale: float, value: Any) -> float | None:
    """A record may lack a metric, as an order with no coupon lacks a discount."""
    return None if value is None else as_reward(scale, value)


def as_times(value: Any) -> tuple[int, int]:
    """The earliest and the latest that a time can mean, in Unix milliseconds.

    They differ for a day, an hour or a minute, whose latest is its last whole second. The size of a
    number says whether it is in s, ms, µs or ns.

    >>> as_times(1796112000000000), as_times("2026-12-01T09:00+01:00")
    ((1796112000000, 1796112000000), (1796112000000, 1796112059000))
    """
    if type(value) not in (str, int, float):
        raise _wrong_kind(value, "a time")
    if (text := str(value))[4:5] == "-":
        return _iso_times(text)
    if text[:2] == "20" and (compact := _COMPACT.fullmatch(text)):
        day, clock, fraction, zone = compact.groups("")
        fraction = f".{fraction}" if fraction.strip("0") else ""
        return _iso_times(f"{day}T{clock}{fraction}{zone}" if clock else day)
    try:
        number = float(value) if type(value) is str else value
    except ValueError:
        raise Unfit(_NO_TIME) from None
    for unit, first, last in _UNITS:
        if first <= number < last:
            return (time := round(number * unit)), time
    raise Unfit(_OUT_OF_RANGE)


def as_arms(value: Any) -> list[Any] | None:
    """Names, or objects with a name and features."""
    if value is None:
        return None
    if type(value) is not list:
        raise _wrong_kind(value, "a list")
    if len(value) > limits.ARMS:
        raise Unfit(f"has more than {limits.ARMS:,} arms")
    try:
        return list(map(_as_arm, value))
    except Unfit as problem:
        raise Unfit(f"has an arm whose name {problem}") from None


def _as_arm(arm: Any) -> Any:
    if not isinstance(arm, Mapping):
        return as_arm_name(arm)
    if not isinstance(features := arm.get("features"), Mapping | None):
        raise Unfit("comes with features that are not an object")
    return {"name": as_arm_name(arm.get("name")), "features": features}


def _iso_times(text: str) -> tuple[int, int]:
    if " " in text or text[-1:] in "]zCT":
        text = _TRIMMINGS.sub("", text.upper().strip()).strip()
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise Unfit(_NO_TIME if "-" in text else _OUT_OF_RANGE) from None
    time = round((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp() * 1000)
    if not _FIRST_TIME <= time < _LAST_TIME:
        raise Unfit(_OUT_OF_RANGE)
    if time % 60_000 == 0 and (clock := _HOUR_MINUTE_SECOND.match(text)):
        return time, time + (_SPANS[clock.lastindex or 0] - 1) * 1000
    return time, time


def _wrong_kind(value: Any, wanted: str) -> Unfit:
    if value is None:
        return Unfit("is missing, or null")
    kind = "text" if type(value) is str else _KINDS.get(type(value), "an object")
    return Unfit(f"is {kind}, not {wanted}")
