"""A learner's committed knowledge of one experiment, and how it is written to `policies`.

A whole snapshot is cut into parts. Most snapshots are written as a patch to the one before.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from armstream.formats.deltas import delta, with_delta
from armstream.formats.records import Write
from armstream.formats.stored import pack, unpack, unpack_all
from armstream_schemas import ArmstreamError
from armstream_schemas.experiment_parts import Stop
from armstream_schemas.spend import Spend

PART_BYTES = 500_000
# The lineage of a snapshot whose records could not be read. It may belong to any epoch.
UNKNOWN = ""
_STANDBY = "\0standby"
_MOST_DIGITS = 4
_ITEM_DIGITS = 18
_DIGIT_VALUES = 10 ** np.arange(_ITEM_DIGITS, dtype=np.int64)[::-1]
# Stands for an item's record that cannot be read. It is too short for a row, and from long ago.
_DAMAGED_ROW = b"\0"

# The rows of an experiment's items, by their keys.
ItemRows = dict[int, bytes]


class Snapshot(Struct, omit_defaults=True):
    """`model` is `Model.dump()` and `ledger` a packed Ledger; each is opened only when needed."""

    lineage: str
    version: int
    time: int
    # The next offset in `updates`, and each shard's last batch, that this includes.
    offset: int
    batches: dict[int, int]
    model: bytes
    ledger: bytes
    # As the ledger counts them. Release 0.1.0 left this out.
    decisions: int = 0
    # Never stored here, since each item has a record of its own. The reader puts in its one table,
    # which goes on changing: other threads may only `get` and `len`. None if it had no room.
    items: ItemRows | None = {}
    # Workers may not write definitions, so this is how a guard stops its experiment.
    stops: tuple[Stop, ...] = ()
    # The accounts of limits are in the model. This sums them up, for those who do not open it.
    spends: tuple[Spend, ...] = ()
    # Only in a standby: a packed `Succession`.
    succession: bytes = b""

    def is_of(self, lineage: str) -> bool:
        """False if it is from before a reset."""
        return self.lineage in (lineage, UNKNOWN)

    def follows(self, other: "Snapshot") -> bool:
        """Whether it is the very next snapshot of the same model."""
        return self.version == other.version + 1 and self.lineage == other.lineage


class Part(Struct):
    """A piece of a packed snapshot, small enough for one record."""

    lineage: str
    version: int
    count: int
    data: bytes


def standby_of(name: str) -> str:
    """The name under which a relearned model waits in `policies` until it is in force."""
    return name + _STANDBY


def is_standby(name: str) -> bool:
    return name.endswith(_STANDBY)


def experiment_of(name: str) -> str:
    """The experiment that a snapshot's name is for."""
    return name.removesuffix(_STANDBY)


def key_starts(name: str) -> list[bytes]:
    """The key of each record about this experiment starts with one of these."""
    return [f"{owner}/".encode(errors="replace") for owner in (name, standby_of(name))]


def part_key(name: str, index: int) -> bytes:
    return f"{name}/{index}".encode()


def patch_key(name: str, number: int) -> bytes:
    """Patches are numbered from 1 after each whole snapshot. In a key, the number is negative."""
    return part_key(name, -number)


def patch_between(before: Snapshot, snapshot: Snapshot) -> bytes:
    """A patch is a snapshot with deltas in place of its model and its ledger."""
    model, ledger = delta(before.model, snapshot.model), delta(before.ledger, snapshot.ledger)
    return pack(replace(snapshot, model=model, ledger=ledger))


def item_record(name: str, lineage: str, key: int, row: bytes) -> Write:
    """What to write for an item, before the snapshot that goes with it. An empty row removes it."""
    # A row is stored as the data of a Part, whose other fields mean nothing here.
    value = pack(Part("", 0, 0, row)) if row else None
    return f"{name}/{lineage}/{key}".encode(), value


def read_key(key: bytes) -> tuple[str, str | None, int] | None:
    """The experiment, and then an item's lineage and key, or None and a part's index.

    A patch has its negative number for an index.
    """
    name, _, number = key.decode("utf-8", "replace").rpartition("/")
    digits = len(number) if number.removeprefix("-").isdecimal() else 0
    if digits == _ITEM_DIGITS:
        name, _, lineage = name.rpartition("/")
        return name, lineage, int(number)
    return (name, None, int(number)) if 0 < digits <= _MOST_DIGITS else None


def runs_of(keys: Sequence[bytes]) -> Iterator[slice]:
    """Cut some records of `policies` wherever the keys change by more than an item's number."""
    end = 0
    for _, run in groupby(keys, itemgetter(slice(-_ITEM_DIGITS))):
        start, end = end, end + len(list(run))
        yield slice(start, end)


def read_items(keys: Sequence[bytes], values: Sequence[Any]) -> ItemRows | None:
    """The rows in a run that begins with an item, or None if it holds anything else."""
    characters = np.frombuffer(b"".join(keys), np.uint8).reshape(len(keys), -1)
    digits = characters[:, -_ITEM_DIGITS:] - ord("0")
    if digits.max() > 9:
        return None
    if parts := all(values) and unpack_all(values, Part):
        rows = [part.data or _DAMAGED_ROW for part in parts]
    else:
        rows = list(map(row_of, values))
    return dict(zip((digits @ _DIGIT_VALUES).tolist(), rows, strict=True))


def row_of(value: bytes | None) -> bytes:
    """The row in an item's record. It is empty if the record removes the item."""
    try:
        return b"" if value is None else unpack(value, Part).data or _DAMAGED_ROW
    except ArmstreamError:
        return _DAMAGED_ROW


def split(snapshot: Snapshot) -> Iterator[bytes]:
    """The values to write under `part_key(name, 0)`, `part_key(name, 1)` and so on."""
    data = pack(snapshot)
    starts = range(0, len(data), PART_BYTES)
    for start in starts:
        piece = data[start : start + PART_BYTES]
        yield pack(Part(snapshot.lineage, snapshot.version, len(starts), piece))


class Snapshots:
    """The latest whole snapshot of each experiment, built from the records of `policies`."""

    def __init__(self) -> None:
        self.latest: dict[str, Snapshot] = {}
        self.part_counts: dict[str, int] = {}
        self.patch_counts: dict[str, int] = {}
        # By experiment and lineage. A table is here only while it has rows.
        self.items: dict[tuple[str, str], ItemRows] = {}
        self._arriving: dict[str, dict[int, Part]] = {}
        # The snapshot that a standby has replaced, in case the new definition is read after that.
        self._former: dict[str, Snapshot] = {}

    def of(self, name: str, lineage: str | None) -> Snapshot | None:
        """The experiment's snapshot of that lineage. There is none just after a reset."""
        if (snapshot := self.latest.get(name)) and lineage and snapshot.is_of(lineage):
            return snapshot
        others = self.latest.get(standby_of(name)), self._former.get(name)
        return next((other for other in others if other and other.lineage == lineage), None)

    def apply(self, key: bytes, value: bytes | None) -> None:
        """Take in one record. One that cannot be read fails only when its model is opened."""
        if (read := read_key(key)) is None:
            return
        name, lineage, number = read
        if lineage is None:
            self.apply_part(name, number, value)
        else:
            self.apply_items(name, lineage, {number: row_of(value)})

    def apply_items(self, name: str, lineage: str, changed: ItemRows) -> None:
        """Take in the new rows of some items. An empty row removes its item."""
        rows = self.items.get((name, lineage)) or self.items.setdefault((name, lineage), {})
        rows.update(changed)
        if not all(changed.values()):
            for key in [key for key, row in changed.items() if not row]:
                del rows[key]
            if not rows:
                del self.items[name, lineage]

    def apply_part(self, name: str, index: int, value: bytes | None) -> None:
        if value is None:
            if index == 0:
                for table in (self.latest, self.part_counts, self._arriving, self._former):
                    table.pop(name, None)
            elif index == -1:
                self.patch_counts.pop(name, None)
            return
        try:
            if index < 0:
                self.patch_counts[name] = max(-index, self.patch_counts.get(name, 0))
                self._patch(name, unpack(value, Snapshot))
            else:
                self._add(name, index, unpack(value, Part))
        except (ArmstreamError, KeyError):
            self.part_counts[name] = max(index + 1, self.part_counts.get(name, 0))
            self.latest[name] = Snapshot(UNKNOWN, 0, 0, 0, {}, model=value, ledger=value)

    def _patch(self, name: str, patch: Snapshot) -> None:
        # If compaction has removed what it follows, then a later whole snapshot is still to come.
        if (before := self.latest.get(name)) and patch.follows(before):
            patch.model = with_delta(before.model, patch.model)
            patch.ledger = with_delta(before.ledger, patch.ledger)
            patch.items = self.items.get((name, patch.lineage), {})
            self.latest[name] = patch

    def _add(self, name: str, index: int, part: Part) -> None:
        # Parts are written in order. Compaction may have removed some of an outdated snapshot.
        parts = self._arriving[name] = {
            at: other
            for at, other in self._arriving.get(name, {}).items()
            if (other.lineage, other.version) == (part.lineage, part.version)
        }
        parts[index] = part
        if len(parts) == part.count:
            del self._arriving[name]
            data = b"".join(parts[at].data for at in range(part.count))
            self.part_counts[name] = part.count
            snapshot = unpack(data, Snapshot)
            snapshot.items = self.items.get((experiment_of(name), snapshot.lineage), {})
            before = self.latest.get(name)
            if before and before.lineage != snapshot.lineage and self.of(name, snapshot.lineage):
                self._former[name] = before
            self.latest[name] = snapshot
