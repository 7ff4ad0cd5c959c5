"""A learner's committed knowledge of one experiment, and how it is cut up for `policies`."""

import zlib
from collections.abc import Iterator

import msgspec
from msgspec import Struct

from armstream.formats.stored import pack, unpack
from armstream_schemas import Experiment
from armstream_schemas.resolve import model_basis

PART_BYTES = 500_000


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


class Part(Struct):
    """A piece of a packed snapshot, small enough for one record."""

    lineage: str
    version: int
    count: int
    data: bytes


def lineage_of(experiment: Experiment) -> str:
    """Names the model that a resolved experiment needs.

    It is the epoch and a checksum, so that a program that publishes other features under the same
    epoch gets a fresh model instead of a broken one.
    """
    basis = msgspec.json.encode(model_basis(experiment), order="deterministic")
    return f"{experiment.epoch}-{zlib.crc32(basis):08x}"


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

    def apply(self, key: bytes, value: bytes | None) -> None:
        name, _, number = key.decode().rpartition("/")
        index = int(number)
        if value is None:
            if index == 0:
                for table in (self.latest, self.part_counts, self._arriving):
                    table.pop(name, None)
            return
        part = unpack(value, Part)
        # Parts are written in order. Compaction may have removed some of an outdated snapshot.
        parts = self._arriving[name] = {
            at: other
            for at, other in self._arriving.get(name, {}).items()
            if (other.lineage, other.version) == (part.lineage, part.version)
        }
        parts[index] = part
        if len(parts) == part.count:
            data = b"".join(parts[at].data for at in range(part.count))
            self.latest[name] = unpack(data, Snapshot)
            self.part_counts[name] = part.count
            del self._arriving[name]
