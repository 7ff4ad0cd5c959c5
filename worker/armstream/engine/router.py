"""Records on their way to the shard that they belong to."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct

from armstream.formats.chunks import CHUNK_BYTES, Chunk, Drawn
from armstream.formats.records import Record
from armstream.formats.stored import pack
from armstream_schemas import limits

_RECORD_OVERHEAD = 300


class Relayed(Struct, omit_defaults=True):
    """A record of `relay`. With a `chunk`, the unit's shard has drawn the contexts' arms."""

    contexts: list[Record] = []
    rewards: list[Record] = []
    chunk: Chunk | None = None

    def drawn(self) -> Drawn | None:
        if (chunk := self.chunk) is None:
            return None
        columns = self.contexts, chunk.ids, chunk.rows(), chunk.features()
        return Drawn(chunk.experiment, chunk.terms, *columns)


class Relay:
    """What one step passes on, by the slot that it is for."""

    def __init__(self) -> None:
        self.contexts: defaultdict[int, list[Record]] = defaultdict(list)
        self.rewards: defaultdict[int, list[Record]] = defaultdict(list)
        self.drawn: list[tuple[int, Drawn]] = []

    def pack(self) -> Iterator[tuple[int, bytes]]:
        for slot, records in self.contexts.items():
            for part in _parts(records):
                yield slot, pack(Relayed(contexts=records[part]))
        for slot, drawn in self.drawn:
            for part in _parts(drawn.records):
                for chunk, piece in drawn.pick(range(part.start, part.stop)).chunks(time=0):
                    yield slot, pack(Relayed(contexts=piece.records, chunk=chunk))
        for slot, records in self.rewards.items():
            for part in _parts(records):
                yield slot, pack(Relayed(rewards=records[part]))


def _parts(records: list[Record]) -> Iterator[slice]:
    """Runs of records that fit one Kafka record. Oversized keys are cut on the way."""
    start = size = 0
    for index, record in enumerate(records):
        if record.key:
            record.key = record.key[: limits.KEY_BYTES]
        weight = _RECORD_OVERHEAD + len(record.key or b"") + len(record.value or b"")
        if size + weight > CHUNK_BYTES:
            yield slice(start, index)
            start, size = index, 0
        size += weight
    yield slice(start, len(records))
