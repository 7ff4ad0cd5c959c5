"""A slot: one shard and one learner, stepped together and committed in one transaction."""

from armstream.engine.admission import ingest
from armstream.engine.budget import Budget
from armstream.engine.changelog import Changelog
from armstream.engine.ingest.intake import Intake
from armstream.engine.join.watermark import Watermark
from armstream.engine.learn.learner import Learner
from armstream.engine.outbox import Outbox
from armstream.engine.router import Router
from armstream.engine.shard import Shard
from armstream.engine.shared import Shared
from armstream.formats.records import Offsets
from armstream.formats.state import Position
from armstream.formats.stored import check_format, pack, unpack
from armstream_schemas import ArmstreamError, Topics

_POSITION = b"position"


class IncompleteRestore(Exception):
    """The state that was read is not the state that was written."""


class Slot:
    """One slot's memory, built from the live records of its `state` partition, oldest first.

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
        self._topics = topics
        self._updates = topics.updates, number
        self._batch = position.batch
        self._changelog = Changelog(stored, position.serial)
        self.shard = Shard(shared, self._changelog)
        self._learner = Learner(number, shared, self._changelog)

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
        """Process a batch that ends at the offsets `read`. Does no I/O. May raise OverBudget."""
        self._batch += 1
        shared, shard = self._shared, self.shard
        out = Outbox(
            self.number, self._topics, shared, self._batch, now, budget, intake.records > 1
        )
        router = Router(shared.catalog, shard.windows, out)
        shard.locks.release(now, budget.rows)
        shard.acknowledge_relearnings(out)

        # 1. Ingest: what cannot be read, or names no experiment, becomes a dead letter.
        known = ingest(intake, shared, out)

        # 2. Route the contexts, 3. decide, and 4. open a window for each decision.
        for decisions in intake.drawn:
            shard.open(decisions, now, out)
        shard.load_models(known)
        for contexts in known:
            for own in router.own_contexts(contexts, intake.relayed_contexts[contexts.experiment]):
                for decisions in shard.decide(own, now, out):
                    shard.open(router.own_decisions(decisions), now, out)
        shard.answer_repeats(now, out)

        # 5. Join the rewards. One with no decision here is another slot's, or waits for it.
        for rewards in intake.rewards:
            unjoined = shard.join.add(rewards, now, out)
            shard.join.wait(router.own_rewards(unjoined), watermark, now, out)

        # 6. Credit each reward that names a unit to one of that unit's decisions.
        shard.take_unit_messages(intake.unit_messages, now, out)
        for rewards in intake.unit_rewards:
            shard.units.add(router.own_rewards(rewards), now, out)
        shard.units.credit(watermark, now, out)
        router.relay()

        # 7. Close the windows that the watermark has passed.
        shard.join.close(watermark, out)

        # 8. Learn from what all shards have opened and closed, and publish the models.
        self._learner.learn(intake.updates, now, out)
        self._learner.publish(now, out)

        self._write_state(read, out)
        return out

    def _write_state(self, read: Offsets, out: Outbox) -> None:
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
