"""Pick an experiment's events out of a topic, and keep the latest of many."""

import heapq
from collections.abc import Iterable, Iterator
from typing import Any, Generic, Protocol, TypeVar

import msgspec
from msgspec import Struct

from armstream.decide.reading import decode
from armstream.formats.records import Record, Refused


class _Decided(Struct, gc=False):
    time: int = -1


class Heading(Struct, gc=False):
    """Enough of any event to tell whose it is."""

    experiment: str | None = None
    id: str | int | None = None
    unit: str | int | None = None
    repeat: Any = False
    decision: _Decided | None = None


_heading = msgspec.json.Decoder(Heading)


def events_of(
    experiment: str, records: Iterable[Record], *, is_input: bool
) -> Iterator[tuple[Record, str | None, str | None, Heading]]:
    """Each with its id and unit. Other programs may share a topic, so the rest are passed over."""
    for record in records:
        value = record.value or b""
        try:
            it = decode(value, _heading) if is_input else _heading.decode(value)
        except (Refused, ValueError, RecursionError):
            continue
        if it.experiment == experiment:
            yield record, as_text(it.id), as_text(it.unit), it


def as_text(name: str | int | None) -> str | None:
    return None if name is None else str(name)


class _Timed(Protocol):
    time: int


T = TypeVar("T", bound=_Timed)


class Latest(Generic[T]):
    """The latest of the things that are put in it. `is_cut` says that others have been dropped."""

    def __init__(self, most: int) -> None:
        self.is_cut = False
        self._most = most
        self._kept: dict[object, T] = {}

    def get(self, key: object) -> T | None:
        return self._kept.get(key)

    def put(self, key: object, it: T) -> None:
        self._kept[key] = it
        if len(self._kept) > 2 * self._most:
            self._trim()

    def oldest_first(self) -> list[T]:
        self._trim()
        return sorted(self._kept.values(), key=lambda it: it.time)

    def _trim(self) -> None:
        if len(self._kept) > self._most:
            self.is_cut = True
            self._kept = dict(heapq.nlargest(self._most, self._kept.items(), lambda it: it[1].time))
