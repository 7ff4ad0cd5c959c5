"""A learner's committed knowledge of one experiment, and how it is cut up for `policies`."""

from collections.abc import Iterator

from msgspec import Struct

from armstream.formats.stored import pack, unpack
from armstream_schemas import ArmstreamError

PART_BYTES = 500_000
# The lineage of a snapshot whose records could not be read. It may belong to any epoch.
UNKNOWN = ""
_MOST_DIGITS = 4


class Snapshot(Struct):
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


class Part(Struct):
    """A piece of a packed snapshot, small enough for one record."""

    lineage: str
    version: int
    count: int
    data: bytes


def part_key(name: str, index: int) -> bytes:
    return f"{name}/{index}".encode()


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
        self._arriving: dict[str, dict[int, Part]] = {}

    def of(self, name: str, lineage: str | None) -> Snapshot | None:
        """The experiment's snapshot, unless it is from before a reset."""
        snapshot = self.latest.get(name)
        return snapshot if snapshot and lineage and snapshot.lineage in (lineage, UNKNOWN) else None

    def apply(self, key: bytes, value: bytes | None) -> None:
        """Take in one record. One that cannot be read fails only when its model is opened."""
        name, _, number = key.decode(errors="replace").rpartition("/")
        if not (number.isdecimal() and len(number) <= _MOST_DIGITS):
            return
        index = int(number)
        if value is None:
            if index == 0:
                for table in (self.latest, self.part_counts, self._arriving):
                    table.pop(name, None)
            return
        try:
            self._add(name, index, unpack(value, Part))
        except (ArmstreamError, KeyError):
            self.part_counts[name] = max(index + 1, self.part_counts.get(name, 0))
            self.latest[name] = Snapshot(UNKNOWN, 0, 0, 0, {}, model=value, ledger=value)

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
            self.latest[name] = unpack(data, Snapshot)
