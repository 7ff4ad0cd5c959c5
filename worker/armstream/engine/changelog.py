"""Dictionaries backed by the `state` topic, written in their owner's transaction."""

from collections.abc import Iterator
from typing import Generic, TypeVar

from msgspec import Struct

from armstream.formats.records import Write
from armstream.formats.stored import pack, unpack

V = TypeVar("V", bound=Struct)


class Table(Generic[V]):
    """One stored dictionary. Read `rows` directly, but change it through `put` and `delete`."""

    def __init__(self, prefix: str, rows: dict[str, V], changes: dict[str, Struct | None]) -> None:
        self.rows = rows
        self._prefix = prefix
        self._changes = changes

    def put(self, key: str, value: V) -> None:
        self.rows[key] = self._changes[self._prefix + key] = value

    def delete(self, key: str) -> V:
        self._changes[self._prefix + key] = None
        return self.rows.pop(key)


class Changelog:
    """The tables of one slot. `stored` is what its partition holds, oldest first."""

    def __init__(self, stored: dict[bytes, bytes], serial: int) -> None:
        self.serial = serial
        self._stored = stored
        self._tables: list[dict[str, Struct]] = []
        self._changes: dict[str, Struct | None] = {}

    def table(self, name: str, kind: type[V]) -> Table[V]:
        prefix = f"{name}/".encode()
        keys = [key for key in self._stored if key.startswith(prefix)]
        rows = {key[len(prefix) :].decode(): unpack(self._stored.pop(key), kind) for key in keys}
        self._tables.append(rows)  # type: ignore[arg-type]
        return Table(f"{name}/", rows, self._changes)

    def new_key(self) -> str:
        """A key that this slot has never used."""
        self.serial += 1
        return str(self.serial)

    def __len__(self) -> int:
        return len(self._stored) + sum(map(len, self._tables))

    def drain(self) -> Iterator[Write]:
        for key, value in self._changes.items():
            yield key.encode(), None if value is None else pack(value)
        self._changes.clear()
