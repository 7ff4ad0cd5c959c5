"""A model as bytes: a format byte, and then its parts by name."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from armstream.model.changes import NoticedChange, Watch
from armstream.model.limits import Spending
from armstream.policies import arrays
from armstream.policies.crosses.scale import Scale
from armstream.policies.offers import Strategy
from armstream_schemas import ArmstreamError
from armstream_schemas.categories import Added

FORMAT = 1


def packed(parts: dict[str, Any]) -> bytes:
    return bytes([FORMAT]) + arrays.pack(parts)


def unpacked(state: bytes) -> dict[str, Any]:
    """The parts of a `dump`."""
    if len(state) and state[0] > FORMAT:
        raise ArmstreamError(
            f"a stored model has format {state[0]}, and this release reads up to {FORMAT}: "
            "run the release that wrote it, or a later one"
        )
    return dict(arrays.unpack(memoryview(state)[1:]))


def added_in(stored: dict[str, Any]) -> Added:
    return msgspec.convert(stored["categories"], Added) if "categories" in stored else {}


def restore(
    strategy: Strategy, watch: Watch, spending: Spending, stored: dict[str, Any]
) -> Scale | None:
    """Fill these from the parts of a `dump`, and return the positions' effects."""
    if "watch" in stored:
        watch.restore(stored["watch"])
    if "spending" in stored:
        spending.restore(stored["spending"])
    positions = Scale() if "positions" in stored else None
    if positions:
        positions.restore(stored["positions"])
    # The strategy comes last, because it may teach a policy that is still in use.
    strategy.restore(stored)
    return positions


@contextmanager
def as_damage() -> Iterator[None]:
    """Turn any error in reading a stored model into an ArmstreamError."""
    try:
        yield
    except ArmstreamError:
        raise
    except Exception as error:  # The bytes may be anything, and a user's policy may raise anything.
        raise ArmstreamError(
            f"a stored model is damaged or belongs to another policy ({error!r:.200})"
        ) from None


def changes_in(state: bytes) -> list[NoticedChange]:
    """The changes in a `dump`. It skips the rest, however large. Raises ArmstreamError."""
    part = memoryview(state)[1:]
    try:
        for key in ("watch", "seen", "changes"):
            if key not in (parts := msgspec.msgpack.decode(part, type=dict[str, msgspec.Raw])):
                return []
            part = memoryview(parts[key])
        return msgspec.msgpack.decode(part, type=list[NoticedChange])
    except msgspec.DecodeError as error:
        raise ArmstreamError(f"a stored model is damaged ({error})") from None
