"""A slot: one shard and one learner, stepped together and committed in one transaction."""

from msgspec import Struct

from armstream.engine.budget import Budget
from armstream.engine.changelog import Changelog
from armstream.engine.ingest.intake import Intake
from armstream.engine.join.watermark import Watermark
from armstream.engine.learn.learner import Learner
from armstream.engine.outbox import Outbox
from armstream.engine.shard import Shard, Shared
from armstream.formats.records import Offsets
from armstream.formats.stored import check_format, pack, unpack
from armstream_schemas import ArmstreamError, Topics

_POSITION = b"position"


class Position(Struct, array_like=True):
    """Written with every transaction: where the slot goes on from after a restore."""

    slots: int
    batch: int = 0
    serial: int = 0
    rows: int = 0
    offsets: list[tuple[str, int, int]] = []
    # What tells each topic that those offsets are in from a later one of the same name.
    topic_ids: dict[str, str] = {}


class IncompleteRestore(Exception):
    """The state that was read is not the state that was written."""


class Slot:
    """Build it from the live records of its `state` partition, oldest first.

    After a step whose writes may not have been committed, throw it away and build it again.
    """

    def __init__(
        self, number: int, topics: Topics, shared: Shared, stored: dict[bytes, bytes]
    ) -> None:
        for row in stored.values():
            check_format(row)
        found = stored.pop(_POSITION, None)
        position = unpack(found, Position) if found else Position(shared.slots)
        check_slot_count(position.slots, shared.slots)
        # Compaction removes tombstones in the end; a very slow restore could miss one.
        if len(stored) != position.rows:
            raise IncompleteRestore(f"read {len(stored):,} rows of state, not {position.rows:,}")
        self.number = number
        self.offsets: Offsets = {(topic, at): offset for topic, at, offset in position.offsets}
        self.topic_ids = position.topic_ids
        self._shared = shared
        self._updates = topics.updates, number
        self._batch = position.batch
        self._changelog = Changelog(stored, position.serial)
        self.shard = Shard(number, shared, self._changelog)
        self._learner = Learner(number, shared.slots, shared.catalog, shared.snapshots)

    def has_work(self, read: Offsets, now: int, watermark: Watermark) -> bool:
        """Whether a step with no records might write something."""
        return (
            self._learner.has_work(now)
            or self.shard.has_work(now, watermark)
            or self._resume_from(read) != self.offsets
        )

    def step(
        self, intake: Intake, read: Offsets, now: int, watermark: Watermark, budget: Budget
    ) -> Outbox:
        """Process a batch that ends at the offsets `read`. Does no I/O and never blocks."""
        self._batch += 1
        out = Outbox(self.number, self._shared.slots, self._batch, self._shared.catalog)
        self._learner.step(intake.updates, now, out)
        self.shard.step(intake, now, watermark, out)
        out.state += self._changelog.drain()
        offsets = self._resume_from(read)
        if out.state or offsets != self.offsets:
            self.offsets = offsets
            position = Position(
                self._shared.slots,
                self._batch,
                self._changelog.serial,
                len(self._changelog),
                [(*at, offset) for at, offset in offsets.items()],
                self.topic_ids,
            )
            out.state.append((_POSITION, pack(position)))
        return out

    def _resume_from(self, read: Offsets) -> Offsets:
        return (
            self.offsets | read | {self._updates: self._learner.resume_offset(read[self._updates])}
        )


def check_slot_count(stored: int, found: int) -> None:
    if stored != found:
        raise ArmstreamError(
            f"the state was written with {stored} slots, but the internal topics now have {found} "
            "partitions; they cannot be resized: start afresh under another prefix"
        )
