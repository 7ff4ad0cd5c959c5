"""Read a caller's arguments in whatever Python type they come, as what they plainly mean."""

import math
from collections.abc import Iterable, Mapping
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

import numpy as np

from armstream_producers.client.answers import RefusedError
from armstream_schemas import OfferedArm

# An id, a unit, an item or an arm's name. Numpy's scalars will do too.
Name = str | int | bytes | UUID | Decimal | Enum
# An arm's name, or its name and features, as in {"name": "sku-1", "features": {"price": 30}}.
ArmLike = Name | OfferedArm | Mapping[str, Any]
# The arms on offer. A mapping is from each name to its features.
ArmsLike = Iterable[ArmLike] | Mapping[Any, Mapping[str, Any] | None]

_BYTES = bytes, bytearray, memoryview
_PLAIN = frozenset([str, int, float, bool, type(None)])
_JUST_TEXT = frozenset([str])
# Above this, a float no longer tells neighbouring integers apart.
_EXACT_FLOATS = 2**53


def as_name(value: Any) -> Any:
    """The text or integer that a value stands for. Anything else stays, to be refused later.

    >>> [as_name(value) for value in (b"caf\\xc3\\xa9", np.int64(7), 7.0, Decimal("9.90"), 1.5)]
    ['café', 7, 7, '9.90', 1.5]
    """
    if value is None or type(value) in (str, int):
        return value
    if isinstance(value, Enum):
        return as_name(value.value)
    if isinstance(value, np.generic):
        return as_name(value.item())
    if isinstance(value, _BYTES):
        return _decoded(value)
    if isinstance(value, float) and math.isnan(value):
        return None
    # A pandas column of integers with a gap holds floats.
    if isinstance(value, float) and value.is_integer() and abs(value) <= _EXACT_FLOATS:
        return int(value)
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, str):
        return str.__str__(value)
    is_name = isinstance(value, int | UUID | Decimal) and not isinstance(value, bool)
    return str(value) if is_name else value


def as_features(given: Any, whose: str = "features") -> dict[str, Any] | None:
    """A copy of the features, in which names and bytes are text."""
    if given is None:
        return None
    try:
        features = dict(given)
    except (TypeError, ValueError):
        detail = f"{whose} must be a mapping from names to values, not {type(given).__name__}"
        raise RefusedError("malformed", detail) from None
    if _PLAIN.issuperset(map(type, features.values())) and _JUST_TEXT.issuperset(
        map(type, features)
    ):
        return features
    return {
        as_name(name): _decoded(value) if isinstance(value, _BYTES) else value
        for name, value in features.items()
    }


def as_arms(given: Any) -> list[Any] | None:
    """The offer as a list of names and OfferedArms.

    >>> as_arms({b"sku-1": {"price": 30}, 2: None})
    [OfferedArm(name='sku-1', features={'price': 30}), 2]
    """
    if given is None:
        return None
    if type(given) is list and _JUST_TEXT.issuperset(map(type, given)):
        return given.copy()
    if isinstance(given, Mapping):
        return [_offered(name, features) for name, features in given.items()]
    # A table would be read as the names of its columns.
    if not is_collection(given) or hasattr(given, "columns"):
        detail = "arms must be a list of names, or a mapping from names to features"
        raise RefusedError("malformed", f"{detail}, not {type(given).__name__}")
    arms = [arm if type(arm) is str else _arm(arm) for arm in given]
    # A set's order differs between processes, which must agree on the baseline and the draw.
    return sorted(arms, key=str) if isinstance(given, set | frozenset) else arms


def is_collection(value: Any) -> bool:
    """Whether a value holds several things, unlike text."""
    is_single = isinstance(value, (str, Enum, *_BYTES)) or getattr(value, "ndim", None) == 0
    return isinstance(value, Iterable) and not is_single


def _arm(given: Any) -> Any:
    if isinstance(given, Mapping):
        rest = dict(given)
        if (name := rest.pop("name", None)) is None:
            raise RefusedError(
                "malformed", f"an arm needs a name, and has only {list(rest)!r:.200}"
            )
        return _offered(name, rest.get("features", rest or None))
    if isinstance(given, OfferedArm):
        return _offered(given.name, given.features)
    if isinstance(given, tuple) and len(given) == 2:
        return _offered(*given)
    return as_name(given)


def _offered(name: Any, features: Any) -> Any:
    if features is None:
        return as_name(name)
    return OfferedArm(as_name(name), as_features(features, "an arm's features"))


def _decoded(value: bytes | bytearray | memoryview) -> str:
    try:
        return str(value, "utf-8")
    except UnicodeDecodeError:
        detail = "bytes are read as UTF-8 text, which these are not: give their .hex()"
        raise RefusedError("malformed", detail) from None
