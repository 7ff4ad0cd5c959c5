"""Check the JSON of an event, and read a context from it. All who decide refuse the same input."""

import re
from itertools import accumulate
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct

from armstream.formats.chunks import ABSENT
from armstream.formats.records import Refused
from armstream_schemas import limits
from armstream_schemas.events import Decided

T = TypeVar("T")

# Text that is within the limit on ids whatever it holds, as a character is four bytes at most.
Short = Annotated[str, Meta(min_length=1, max_length=limits.ID_BYTES // 4)]

NULL = Raw(b"null")
# As integers, which `in` finds several times faster than bytes.
BRACE, SQUARE, NEWLINE = b"{[\n"

_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
# Arguments of `bytes.translate` that keep quotes, and turn each bracket into a step of 1 or -1.
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff"), bytes(set(range(256)) - set(b'[{]}"'))
_EMPTY_LIST = re.compile(rb"\[\s*\]")
_NOT_A_NUMBER = re.compile(rb"\b(?:NaN|Infinity)\b")
_REGISTRY_PREFIX = 5


class RawContext(Struct, gc=False):
    """A checked context. Features and meta stay JSON: they are only copied, or read in columns."""

    id: Short
    experiment: str
    features: Raw = ABSENT
    arms: Annotated[list[str], Meta(max_length=limits.ARMS)] | None = None
    unit: Short | None = None
    meta: Raw = ABSENT
    decision: Decided | None = None
    item: Short | None = None
    # Taken out of `arms`, which then has only the names.
    arm_features: dict[str, Raw] | None = None


class RawArm(Struct, gc=False):
    """An offered arm, whose features are still to be checked."""

    name: str | int
    features: Raw = NULL


class _AnyDecided(Decided, gc=False):
    action: dict[str, float] | tuple[()] | None = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        if self.action == ():
            self.action = {}


class _SentContext(Struct, gc=False):
    """A context in any of the spellings that the manual allows."""

    id: str | int
    experiment: str
    features: Raw = NULL
    arms: list[str | int | RawArm] | None = None
    unit: str | int | None = None
    meta: Raw = NULL
    decision: _AnyDecided | None = None
    item: str | int | None = None


_context = msgspec.json.Decoder(_SentContext)


def read_context(value: bytes | None) -> RawContext:
    """Raises Refused.

    >>> read_context(b'{"id": 42, "experiment": "price", "arms": [5, 10]}').arms
    ['5', '10']
    """
    sent = decode(value, _context)
    if sent.arms is not None and len(sent.arms) > limits.ARMS:
        raise Refused("too_large", f"more than {limits.ARMS:,} arms")
    arms, arm_features = (None, None) if sent.arms is None else _names_and_features(sent.arms)
    return RawContext(
        as_id("id", sent.id),
        sent.experiment,
        as_object("features", sent.features) or ABSENT,
        arms,
        as_optional_id("unit", sent.unit),
        ABSENT if sent.meta == NULL else sent.meta,
        sent.decision,
        as_optional_id("item", sent.item),
        arm_features,
    )


def _names_and_features(arms: list[str | int | RawArm]) -> tuple[list[str], dict[str, Raw] | None]:
    names, features = [], {}
    for arm in arms:
        if not isinstance(arm, RawArm):
            names.append(str(arm))
            continue
        names.append(name := str(arm.name))
        if given := as_object(f"the features of the arm {name!r:.200}", arm.features):
            features[name] = given
    return names, features or None


def as_object(field: str, value: Raw) -> Raw | None:
    """A JSON object, or None for null. PHP writes an empty one as `[]`. Raises Refused."""
    if not value or value == NULL:
        return None
    if memoryview(value)[0] == BRACE:
        return value
    if _EMPTY_LIST.fullmatch(memoryview(value)):
        return Raw(b"{}")
    raise Refused("malformed", f"{field} must be a JSON object")


def decode(value: bytes | None, decoder: msgspec.json.Decoder[T]) -> T:
    """Any event, within the limits on size and nesting. Raises Refused."""
    if not value:
        raise Refused("malformed", "a tombstone" if value is None else "an empty value")
    if len(value) > limits.RECORD_BYTES:
        raise Refused("too_large", f"{len(value):,} bytes; the limit is {limits.RECORD_BYTES:,}")
    framed = value[0] == 0
    if framed:
        value = value[_REGISTRY_PREFIX:]
    if value.count(BRACE) + (SQUARE in value and value.count(SQUARE)) > limits.NESTING:
        _check_nesting(value)
    try:
        # Raw fields are copied to the output unread: they must be UTF-8, and on one line.
        if not value.isascii():
            value.decode()
        if NEWLINE in value:
            value = msgspec.json.format(value, indent=-1)
        return decoder.decode(value)
    except msgspec.ValidationError as error:
        raise Refused("malformed", f"not a valid event: {error}") from None
    except UnicodeDecodeError:
        problem = "not UTF-8"
    except msgspec.DecodeError as error:
        problem = f"not JSON: {error}"
        if word := _NOT_A_NUMBER.search(_STRING.sub(b"", value)):
            problem = (
                f"not JSON, which has no {word[0].decode()}: send null, or leave the field out"
            )
    if framed:
        problem = f"has a schema registry's prefix but is {problem} (Avro or Protobuf?)"
    raise Refused("malformed", problem)


def as_id(field: str, value: object) -> str:
    """The text of an id, a unit, an item or a reward's id. Raises Refused."""
    text = str(value)
    if not text:
        raise Refused("malformed", f"{field} is empty")
    if len(text.encode()) > limits.ID_BYTES:
        raise Refused("too_large", f"{field} is longer than {limits.ID_BYTES} bytes")
    return text


def as_optional_id(field: str, value: object) -> str | None:
    """As `as_id`, for a field that may be null or empty."""
    return None if value in (None, "") else as_id(field, value)


def _check_nesting(value: bytes) -> None:
    if b"\\" in value:
        value = value.replace(b"\\\\", b"").replace(b'\\"', b"")
    # Every second piece is inside a string. Most strings have no bracket, so they go first.
    pieces = value.translate(*_STEPS).replace(b'""', b"").split(b'"')
    steps = memoryview(b"".join(pieces[::2])).cast("b")
    if max(accumulate(steps), default=0) > limits.NESTING:
        raise Refused("too_large", f"nested more than {limits.NESTING} levels deep")
