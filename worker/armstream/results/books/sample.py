"""A uniform sample of outcomes, for experiments with features or actions."""

import math
import struct
from collections.abc import Sequence
from hashlib import blake2b
from typing import NamedTuple
from zlib import crc32

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from armstream.formats.updates import Closed
from armstream_schemas import Experiment

SAMPLE_ROWS = 5_000
# The sample travels in every snapshot, so with more than one feature it has fewer rows.
SAMPLE_BYTES = 60_000
# With offers, rankings or arm features, the sample only shows which arm wins for whom.
OFFERS_SAMPLE_BYTES = 16_000
# Rows with long vectors may take more bytes than that.
_FEWEST_ROWS = 10

_HEAD = struct.Struct("<If")
_THREE_WORDS = struct.Struct("<3I")


class Sampled(NamedTuple):
    """The sample's columns. Arms are `arm_code`s; rewards and actions are in the user's units."""

    arms: NDArray[np.uint32]
    rewards: NDArray[np.float32]
    features: NDArray[np.float32]
    actions: NDArray[np.float32]
    # In a ranking, of its first arm.
    arm_features: NDArray[np.float32]


def arm_code(name: str) -> int:
    return crc32(name.encode())


class Sample(Struct, omit_defaults=True):
    """A reservoir by Li's Algorithm L, which jumps to the next row to keep.

    Its random numbers are hashes of the row's number, so it needs no generator to be stored.
    """

    rows: bytearray = field(default_factory=bytearray)
    seen: int = 0
    next_kept: int = 0
    threshold: float = 1.0

    def add(self, closed: Closed, experiment: Experiment) -> None:
        """Offer the outcomes that have a usable reward."""
        usable: Sequence[int] = range(len(closed.arms))
        if None in closed.rewards or "not_shown" in closed.statuses or closed.mixed:
            mixed = set(closed.mixed)
            usable = [
                at
                for at in usable
                if closed.rewards[at] is not None
                and closed.statuses[at] != "not_shown"
                and at not in mixed
            ]
        features = 4 * (len(experiment.encoded_features) + len(experiment.encoded_arm_features))
        stride, actions = len(closed.features) // len(closed.arms), 4 * len(experiment.actions)
        row_bytes = _HEAD.size + features + actions
        room = OFFERS_SAMPLE_BYTES if experiment.needs_offers else SAMPLE_BYTES
        capacity = min(SAMPLE_ROWS, max(room // row_bytes, _FEWEST_ROWS))
        if len(self.rows) > capacity * row_bytes:
            self._shrink(capacity, row_bytes)
        first = self.seen
        self.seen += len(usable)
        while self.next_kept < self.seen:
            at = usable[self.next_kept - first]
            self._keep(
                _HEAD.pack(arm_code(closed.arms[at]), closed.rewards[at])
                + closed.features[at * stride : at * stride + features]
                + closed.actions[at * actions : (at + 1) * actions],
                capacity,
            )

    def _shrink(self, capacity: int, row_bytes: int) -> None:
        """Keep evenly spaced rows of a sample that had more room when it was stored."""
        rows = np.frombuffer(bytes(self.rows), np.uint8).reshape(-1, row_bytes)
        self.rows = bytearray(rows[np.arange(capacity) * len(rows) // capacity].tobytes())
        self.threshold *= capacity / len(rows)

    def _keep(self, row: bytes, capacity: int) -> None:
        number = self.next_kept
        self.next_kept += 1
        if number < capacity - 1:
            self.rows += row
            return
        digest = blake2b(number.to_bytes(8), digest_size=_THREE_WORDS.size).digest()
        place, shrink, jump = _THREE_WORDS.unpack(digest)
        start = len(row) * (number if number < capacity else place % capacity)
        self.rows[start : start + len(row)] = row
        self.threshold *= ((shrink + 0.5) / 2**32) ** (1 / capacity)
        self.next_kept += int(math.log((jump + 0.5) / 2**32) / math.log1p(-self.threshold))

    def columns(self, experiment: Experiment) -> Sampled:
        split = 2 + len(experiment.encoded_features)
        end = split + len(experiment.encoded_arm_features)
        table = np.frombuffer(bytes(self.rows), "<f4").reshape(-1, end + len(experiment.actions))
        features, arm_features, actions = table[:, 2:split], table[:, split:end], table[:, end:]
        return Sampled(table[:, 0].view("<u4"), table[:, 1], features, actions, arm_features)
