"""Pending decisions as they are stored: chunks that share a time and a window."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import cramjam
import msgspec
import numpy as np
from msgspec import Raw, Struct, field
from numpy.typing import NDArray

from armstream.engine.ingest.decoding import ABSENT
from armstream.formats.records import Record
from armstream_schemas.events import Reason

CHUNK_ROWS = 1_000
CHUNK_BYTES = 400_000
# In bytes. Starting zstd takes as long as three decisions do.
_WORTH_COMPRESSING = 1_500


class Terms(Struct, frozen=True, array_like=True, gc=False):
    """The settings that a decision was made under, and keeps until its window closes."""

    epoch: int
    lineage: str
    window_ms: int
    grace_ms: int
    default: float | None
    range: tuple[float, float] | None
    combine: str
    learn: str
    needs_shown: bool
    holdout: float


class Row(Struct, omit_defaults=True, gc=False):
    """One decision, less what its chunk holds. With continuous arms, `arm` is ""."""

    arm: str = field(name="a")
    probability: float = field(name="p")
    model: int = field(name="v")
    features: Raw = field(name="f", default=ABSENT)
    meta: Raw = field(name="m", default=ABSENT)
    unit: str | None = field(name="u", default=None)
    arms: list[str] | None = field(name="e", default=None)
    reason: Reason = field(name="r", default="policy")
    action: dict[str, float] | None = field(name="c", default=None)
    locked_until: int | None = field(name="l", default=None)


class Chunk(Struct, array_like=True, gc=False):
    """Only `ids` is needed until the window closes. The rows stay JSON, in zstd if it is long."""

    experiment: str
    terms: Terms
    time: int
    ids: list[str]
    packed_rows: bytes
    encoded_features: bytes

    @property
    def closes(self) -> int:
        return self.time + self.terms.window_ms + self.terms.grace_ms

    @property
    def heading(self) -> dict[str, Any]:
        """The fields that its decisions and outcomes share, and blanks for other required ones."""
        shared = {"experiment": self.experiment, "epoch": self.terms.epoch, "time": self.time}
        return {"id": "", "reason": "policy", "model": 0, **shared}

    def rows(self) -> list[Row]:
        if self.packed_rows.startswith(b"["):
            return _decode_rows(self.packed_rows)
        # Copied to bytes: a Raw field that points into cramjam's buffer crashes when it is freed.
        return _decode_rows(bytes(cramjam.zstd.decompress(self.packed_rows)))

    def features(self) -> NDArray[np.float32]:
        return np.frombuffer(self.encoded_features, np.float32).reshape(len(self.ids), -1)


class Drawn(NamedTuple):
    """Decisions of one experiment that have an arm, but no window yet."""

    experiment: str
    terms: Terms
    records: list[Record]
    ids: list[str]
    rows: list[Row]
    features: NDArray[np.float32]

    def pick(self, indexes: Sequence[int]) -> "Drawn":
        return self._replace(
            records=[self.records[i] for i in indexes],
            ids=[self.ids[i] for i in indexes],
            rows=[self.rows[i] for i in indexes],
            features=self.features[list(indexes)],
        )

    def chunks(self, time: int) -> Iterator[tuple[Chunk, "Drawn"]]:
        """Cut into chunks that each fit a Kafka record, and give each with its part of this."""
        count = len(self.ids)
        if count > CHUNK_ROWS:
            for start in range(0, count, CHUNK_ROWS):
                yield from self._slice(start, start + CHUNK_ROWS).chunks(time)
            return
        rows, features = _encode_rows(self.rows), self.features.tobytes()
        if count > 1 and len(rows) + len(features) > CHUNK_BYTES:
            yield from self._slice(0, count // 2).chunks(time)
            yield from self._slice(count // 2, count).chunks(time)
        elif count:
            if len(rows) >= _WORTH_COMPRESSING:
                rows = bytes(cramjam.zstd.compress(rows, level=1))
            yield Chunk(self.experiment, self.terms, time, self.ids, rows, features), self

    def _slice(self, start: int, stop: int) -> "Drawn":
        part = slice(start, stop)
        columns = self.records[part], self.ids[part], self.rows[part], self.features[part]
        return Drawn(self.experiment, self.terms, *columns)


_encode_rows = msgspec.json.Encoder().encode
_decode_rows = msgspec.json.Decoder(list[Row]).decode
