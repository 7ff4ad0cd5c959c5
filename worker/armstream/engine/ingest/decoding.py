"""Turn the bytes that users send into checked contexts and rewards, or refuse them."""

import re
from itertools import accumulate
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct

from armstream.formats.records import Record, Refused
from armstream_schemas import Reward, Truth, limits

T = TypeVar("T")

# Raw cannot be in a union, but it can default to None.
ABSENT: Any = None

_NULL = Raw(b"null")
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_BRACKET = re.compile(rb"[\[\]{}]")
_REGISTRY_PREFIX = 5
# In characters, each of which is four bytes at most.
_SURELY_SHORT = limits.ID_BYTES // 4
# As integers, which `in` finds several times faster than bytes.
_BRACE, _SQUARE, _NEWLINE = b"{[\n"


class Ask(Struct, gc=False):
    """A context. Features and meta stay as JSON: they are only copied, or read in columns."""

    id: str | int
    experiment: str
    features: Raw = ABSENT
    arms: list[str | int] | None = None
    unit: str | int | None = None
    meta: Raw = ABSENT


class Signal(Struct, array_like=True, omit_defaults=True, gc=False):
    """One reward event, with its time settled."""

    id: str
    time: int
    reward: float | None
    reward_id: str | None = None
    shown: bool | None = None
    truth: Truth | None = None


class _Names(Struct):
    id: Any = None
    experiment: Any = None


_ask = msgspec.json.Decoder(Ask)
_reward = msgspec.json.Decoder(Reward)
_names = msgspec.json.Decoder(_Names)


def read_context(record: Record) -> tuple[str, Ask]:
    """Return the decision id and the context. Raises Refused."""
    ask = _decode(record.value, _ask)
    if ask.features is not None and memoryview(ask.features)[0] != _BRACE:
        if ask.features != _NULL:
            raise Refused("malformed", "features must be a JSON object")
        ask.features = ABSENT
    if ask.meta is not None and ask.meta == _NULL:
        ask.meta = ABSENT
    if ask.unit is not None:
        ask.unit = _text("unit", ask.unit) if ask.unit != "" else None
    if ask.arms is not None and len(ask.arms) > limits.ARMS:
        raise Refused("too_large", f"more than {limits.ARMS:,} arms")
    return _text("id", ask.id), ask


def read_reward(record: Record, now: int) -> tuple[str, Signal]:
    """Return the experiment's name and the reward. Raises Refused."""
    event = _decode(record.value, _reward)
    reward = event.reward
    if reward is not None:
        reward = _number("reward", reward)
    elif event.shown is None:
        raise Refused("malformed", "a reward event needs reward or shown")
    if (truth := event.truth) is not None:
        _number("truth", max(abs(truth.mean), abs(truth.best_mean), abs(truth.best_reward or 0)))
    time = record.timestamp if event.time is None else event.time
    if (reward_id := event.reward_id) is not None:
        reward_id = _text("reward_id", reward_id) if reward_id != "" else None
    time = now if time > now else int(time) if time > 0 else 0
    signal = Signal(_text("id", event.id), time, reward, reward_id, event.shown, truth)
    return event.experiment, signal


def read_names(record: Record) -> tuple[str | None, str | None]:
    """The id and the experiment of a refused record, where they can be read."""
    try:
        names = _decode(record.value, _names)
    except Refused:
        return None, None
    return (
        str(names.id)[: limits.ID_BYTES] if type(names.id) in (str, int) else None,
        names.experiment[: limits.NAME_CHARS] if isinstance(names.experiment, str) else None,
    )


def _decode(value: bytes | None, decoder: msgspec.json.Decoder[T]) -> T:
    if not value:
        raise Refused("malformed", "a tombstone" if value is None else "an empty value")
    if len(value) > limits.RECORD_BYTES:
        raise Refused("too_large", f"{len(value):,} bytes; the limit is {limits.RECORD_BYTES:,}")
    framed = value[0] == 0
    if framed:
        value = value[_REGISTRY_PREFIX:]
    if value.count(_BRACE) + (_SQUARE in value and value.count(_SQUARE)) > limits.NESTING:
        _check_nesting(value)
    try:
        # Raw fields are copied to the output unread: they must be UTF-8, and on one line.
        if not value.isascii():
            value.decode()
        if _NEWLINE in value:
            value = msgspec.json.format(value, indent=-1)
        return decoder.decode(value)
    except msgspec.ValidationError as error:
        problem = f"not a valid event: {error}"
    except (UnicodeDecodeError, msgspec.DecodeError) as error:
        problem = "not UTF-8" if isinstance(error, UnicodeDecodeError) else f"not JSON: {error}"
        if framed:
            problem = f"has a schema registry's prefix but is {problem} (Avro or Protobuf?)"
    raise Refused("malformed", problem)


def _check_nesting(value: bytes) -> None:
    brackets = _BRACKET.findall(_STRING.sub(b"", value))
    if any(
        depth > limits.NESTING for depth in accumulate(1 if b in b"[{" else -1 for b in brackets)
    ):
        raise Refused("too_large", f"nested more than {limits.NESTING} levels deep")


def _text(field: str, value: object) -> str:
    if type(value) is str and 0 < len(value) <= _SURELY_SHORT:
        return value
    text = str(value)
    if not text:
        raise Refused("malformed", f"{field} is empty")
    if len(text.encode()) > limits.ID_BYTES:
        raise Refused("too_large", f"{field} is longer than {limits.ID_BYTES} bytes")
    return text


def _number(field: str, value: float | str) -> float:
    try:
        number = float(value)
    except ValueError:
        raise Refused("malformed", f"{field} is not a number: {value!r:.60}") from None
    if abs(number) <= limits.REWARD_SIZE:
        return number
    if abs(number) < float("inf"):
        raise Refused("out_of_range", f"{field} is beyond ±{limits.REWARD_SIZE:g}")
    raise Refused("malformed", f"{field} is not a finite number: {value!r:.60}")
