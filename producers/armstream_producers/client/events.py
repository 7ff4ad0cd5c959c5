"""Turn a caller's arguments into events and JSON, and raise for what the worker would refuse."""

import math
import os
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from armstream_producers.client.answers import FallbackArm, RefusedError
from armstream_schemas import Context, OfferedArm, Reward, limits

# One of `decide_many`'s contexts. A mapping holds the arguments of `decide`, except `timeout`.
ContextLike = Context | Mapping[str, Any]
# An arm's name, or its name and features, as in {"name": "sku-1", "features": {"price": 30}}.
ArmLike = str | int | OfferedArm | Mapping[str, Any]

_FIELDS = {"experiment", "features", "id", "arms", "unit", "meta", "item"}
_IDS_AT_ONCE = 64
_unused_ids: list[str] = []


def _plain_number(value: Any) -> Any:
    """Features often come from numpy or pandas."""
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"{type(value).__name__} cannot be written as JSON")


_encode = msgspec.json.Encoder(enc_hook=_plain_number).encode
_read_reward = msgspec.json.Decoder(Reward).decode


def new_id() -> str:
    """A random UUID. They are made in bulk, as `uuid.uuid4()` would slow each decision."""
    try:
        return _unused_ids.pop()
    except IndexError:
        digits = os.urandom(16 * _IDS_AT_ONCE).hex()
        _unused_ids.extend(
            [
                f"{it[:8]}-{it[8:12]}-4{it[13:16]}-a{it[17:20]}-{it[20:]}"
                for it in [digits[at : at + 32] for at in range(0, len(digits), 32)]
            ]
        )
        return new_id()


def forget_unused_ids() -> None:
    """For a forked child, which would otherwise give out the same ids as its parent."""
    _unused_ids.clear()


def make_context(
    experiment: str,
    features: Mapping[str, Any] | None = None,
    id: str | int | None = None,
    arms: Sequence[ArmLike] | None = None,
    unit: str | int | None = None,
    meta: Any = None,
    item: str | int | None = None,
) -> Context:
    if isinstance(arms, str):
        raise RefusedError("malformed", f"arms must be a list of names, as in [{arms!r}]")
    # A mapping is written as the same JSON as an OfferedArm.
    offered: Any = None if arms is None else list(arms)
    given = None if features is None else dict(features)
    id = new_id() if id is None else _text("an id", id)
    return Context(id, experiment, given, offered, unit, meta, None, item)


def with_fallback(
    given: ContextLike, fallback: FallbackArm | None
) -> tuple[Context, FallbackArm | None]:
    """A context of `decide_many`, and its own fallback if it has one."""
    if isinstance(given, Context):
        return replace(given, id=_text("an id", given.id)), fallback
    fields = dict(given)
    own = fields.pop("fallback", fallback)
    if "experiment" not in fields or not fields.keys() <= _FIELDS:
        detail = "a context has an experiment, and may have features, id, arms, unit, meta and item"
        raise RefusedError("malformed", f"{detail}; this one has {list(fields)}")
    return make_context(**fields), own


def unix_ms(moment: datetime) -> int:
    if moment.utcoffset() is None:
        raise RefusedError("malformed", f"the time {moment} needs a time zone")
    return round(moment.timestamp() * 1000)


def checked_reward(event: Reward) -> Reward:
    if event.reward is None and event.shown is None:
        raise RefusedError("malformed", "give a reward, or shown=True or False")
    if not event.experiment or (event.id is None and event.unit is None):
        raise RefusedError("malformed", "a reward needs an experiment, and an id or a unit")
    if event.id is None:
        event = replace(event, unit=_text("a unit", event.unit))
    else:
        event = replace(event, id=_text("an id", event.id))
    # Before it is encoded: JSON has no NaN, which would travel as null and read as absent.
    reward = None if event.reward is None else _number("a reward", event.reward)
    if event.time is not None and _number("a time", event.time, math.inf) < limits.EARLIEST_TIME:
        detail = f"the time {event.time} is before 1973: give Unix milliseconds, not seconds"
        raise RefusedError("out_of_range", detail)
    if event.reward_id is not None and event.reward_id != "":
        _text("a reward_id", event.reward_id)
    try:
        return _read_reward(encode(replace(event, reward=reward)))
    except msgspec.ValidationError as error:
        raise RefusedError("malformed", f"not a valid reward: {error}") from None


def encode(event: Context | Reward) -> bytes:
    try:
        value = _encode(event)
    except (TypeError, ValueError, RecursionError) as error:
        raise RefusedError("malformed", f"cannot send {event.id!r}: {error}") from None
    if len(value) > limits.RECORD_BYTES:
        detail = f"cannot send {event.id!r}: over {limits.RECORD_BYTES:,} bytes as JSON"
        raise RefusedError("too_large", detail)
    return value


def _text(what: str, value: object) -> str:
    text = str(value)
    size = len(text.encode(errors="replace"))
    if not 0 < size <= limits.ID_BYTES:
        detail = f"{what} has 1 to {limits.ID_BYTES} bytes, not {size}"
        raise RefusedError("too_large" if size else "malformed", detail)
    return text


def _number(what: str, value: Any, largest: float = limits.REWARD_SIZE) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise RefusedError("malformed", f"{what} must be a finite number, not {value!r:.60}")
    if abs(number) > largest:
        raise RefusedError("out_of_range", f"{what} must be within ±{largest:g}, not {number:g}")
    return number
