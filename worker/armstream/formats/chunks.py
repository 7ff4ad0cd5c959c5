"""Pending decisions as they are stored: in chunks that share their terms and close together."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import zstandard
from msgspec import Raw, Struct, field
from msgspec.structs import astuple
from numpy.typing import NDArray

from armstream_schemas.events import Placement, Reason

CHUNK_ROWS = 1_000
CHUNK_BYTES = 400_000
# The decisions of one chunk were made less than this far apart.
CHUNK_MS = 1_000
# In bytes. Starting zstd takes as long as several decisions do.
_WORTH_COMPRESSING = 1_500
# Needed for the zstd frames of release 0.1.0, which do not say how long they are.
_LONGEST_JSON = 1_000_000

# The default of a Raw field. msgspec allows no `Raw | None`, but takes None as a default.
ABSENT: Any = None


class MetricTerms(Struct, frozen=True, array_like=True, gc=False):
    """How one metric's values become part of an outcome."""

    name: str
    weight: float
    combine: str
    default: float | None


class Terms(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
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
    positions: int = 1
    by_unit: str | None = None
    metrics: tuple[MetricTerms, ...] = ()
    rollout: float = 1.0


class StoredDecision(Struct, omit_defaults=True, gc=False):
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
    # The whole minutes that its context waited in a backlog.
    waited: int = field(name="w", default=0)
    # How many ms before the chunk's time it was made. Only those made elsewhere differ in time.
    earlier: int = field(name="b", default=0)
    item: str | None = field(name="i", default=None)
    arm_features: dict[str, Raw] | None = field(name="g", default=None)
    ranking: list[Placement] | None = field(name="k", default=None)


class StoredColumns(NamedTuple):
    """Some decisions, with a list for each field of `StoredDecision`, in the same order."""

    arms: list[str]
    probabilities: list[float]
    models: list[int]
    # These two hold None where a context had none, which msgspec's types cannot say.
    features: list[Raw]
    metas: list[Raw]
    units: list[str | None]
    offers: list[list[str] | None]
    reasons: list[Reason]
    actions: list[dict[str, float] | None]
    locked_until: list[int | None]
    waited: list[int]
    earlier: list[int]
    items: list[str | None]
    arm_features: list[dict[str, Raw] | None]
    rankings: list[list[Placement] | None]

    @classmethod
    def of(cls, decisions: Iterable[StoredDecision]) -> "StoredColumns":
        return cls._make(map(list, zip(*map(astuple, decisions), strict=True)))


class Chunk(Struct, array_like=True, omit_defaults=True, gc=False):
    """Pending decisions that share their terms and close together.

    Only `ids` is needed until the window closes. The rest stays JSON, in zstd if it is long.
    """

    experiment: str
    terms: Terms
    # When the last of its decisions was made.
    time: int
    ids: list[str]
    packed_decisions: bytes
    encoded_features: bytes
    # The fields from here on are absent from the chunks of release 0.1.0.
    # The length of the decisions' JSON.
    size: int = 0
    # When the last of its contexts was sent.
    asked: int = 0
    # The greatest `earlier` among its decisions.
    spread: int = 0
    # Decisions that reached the worker late stay open at least until this time.
    open_until: int = 0

    @property
    def closes(self) -> int:
        return max(self.time + self.terms.window_ms + self.terms.grace_ms, self.open_until)

    def json(self) -> bytes:
        if self.packed_decisions.startswith(b"["):
            return self.packed_decisions
        return _decompress(self.packed_decisions, max_output_size=_LONGEST_JSON)

    def columns(self) -> StoredColumns:
        json, count = self.json(), len(self.ids)
        # Releases up to 0.2.0 stored an object for each decision.
        if json.startswith(b"[{"):
            return StoredColumns.of(_decode_rows(json))
        stored = _decode_columns(json)
        for column in stored.features, stored.metas:
            if _NULL in column:
                column[:] = [ABSENT if value == _NULL else value for value in column]
        pairs = zip(stored, _BLANKS, strict=True)
        return StoredColumns._make([column or [blank] * count for column, blank in pairs])

    def decisions(self) -> list[StoredDecision]:
        return list(map(StoredDecision, *self.columns()))

    def features(self) -> NDArray[np.float32]:
        return np.frombuffer(self.encoded_features, np.float32).reshape(len(self.ids), -1)


def columns_json(columns: Iterable[list[Any]]) -> bytes:
    """The JSON of `StoredColumns`, in which a column with nothing but its default is empty."""
    pairs = zip(columns, _BLANKS, strict=True)
    return _encode([[] if is_all(column, blank) else column for column, blank in pairs])


def is_all(column: Sequence[Any], value: Any) -> bool:
    """Whether a column holds nothing else. It is quick to say no."""
    return not column or (column[0] == value and column.count(value) == len(column))


def compressed(decisions: bytes) -> bytes:
    """What `Chunk.packed_decisions` holds for the JSON of its decisions."""
    if len(decisions) < _WORTH_COMPRESSING:
        return decisions
    # Copied, because zstandard's result holds on to as much memory as its input took.
    return memoryview(_compress(decisions)).tobytes()


# For the engine's thread alone. Making these costs more than using them on a small chunk.
_compress = zstandard.ZstdCompressor(level=1).compress
_decompress = zstandard.ZstdDecompressor().decompress
_encode = msgspec.json.Encoder().encode
_decode_columns = msgspec.json.Decoder(StoredColumns).decode
_decode_rows = msgspec.json.Decoder(list[StoredDecision]).decode
_BLANKS = astuple(StoredDecision("", 0.0, 0))
_NULL = Raw(b"null")
