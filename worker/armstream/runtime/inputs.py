"""A slot's input: which partitions it reads, from where, and how much of each it takes."""

import time
from collections import Counter

from armstream.engine.budget import Budget
from armstream.engine.slot import Slot
from armstream.formats.records import Batch, Offsets
from armstream.runtime.feed import Allowance, Feed
from armstream.runtime.observe import logs
from armstream.runtime.progress import input_topics
from armstream.runtime.settings import WorkerSettings
from armstream.runtime.sources.inputs import SourceInputs
from armstream.runtime.transport import LostInput, Partition, Transport

_BACKLOG = 1_000
_BACKLOG_SECONDS = 1.0
_BACKLOG_ROWS, _ROWS_AN_EXPERIMENT = 10_000, 50
# A record of `relay` or `updates` holds many rows, so it is weighed by its size.
_BYTES_A_ROW = 100
_MOST_STEPS_DEFERRED = 3


class Inputs:
    """The reader of one slot's input. It gathers records in `batch` until the runner takes that.

    Each topic may fill the budget by itself, so that none can crowd out another. The sources
    count as one topic.
    """

    def __init__(
        self, settings: WorkerSettings, slot: Slot, transport: Transport, sources: SourceInputs
    ) -> None:
        self.feed = Feed(transport)
        self.feed.topic_ids = dict(slot.topic_ids)
        self.batch = Batch()
        self.paused = False
        self.defers_rewards = False
        self._settings = settings
        self._topics = settings.topics
        self._slot = slot
        self._transport = transport
        self._sources = sources
        self._budget = Budget()
        self._left_for_sources = Allowance()
        self._left: dict[str, Allowance] = {}
        # The timestamp of the last context taken from each partition.
        self._context_times: dict[Partition, int] = {}
        # For how many steps in a row each partition of rewards has had records and given none.
        self._steps_deferred: Counter[Partition] = Counter()
        self._steps = 0

    async def assign(self, partitions: list[Partition]) -> None:
        """Read those partitions that are this slot's, from the stored offset or from the start."""
        self._sources.update()
        positions, stored = self.feed.positions, self._slot.offsets
        positions |= {at: stored[at] for at in partitions if at in stored and at not in positions}
        if new := [at for at in partitions if at not in positions]:
            await self._transport.refresh()
            await self.feed.open([at for at in new if at in self._transport.partitions(at[0])])

    async def gather(self, seconds: float, budget: Budget, experiments: int) -> None:
        """Wait `seconds` at most for records. On a backlog, go on to make a large batch."""
        if not self._left:
            self._budget, self._left = budget, self._allowances(budget)
            self._left_for_sources = Allowance(*budget)
        await self._gather_once(seconds)
        # A step has a fixed cost for each experiment in it, so many share a larger batch.
        enough = max(_BACKLOG_ROWS, _ROWS_AN_EXPERIMENT * experiments)
        deadline = time.monotonic() + _BACKLOG_SECONDS
        while len(self.batch) < enough and self.is_behind() and not self.is_full():
            if self.paused or (seconds := deadline - time.monotonic()) <= 0:
                return
            await self._gather_once(seconds)

    def take(self) -> tuple[Batch, Offsets, Budget]:
        """The batch, the offsets at which it ends, and the most that it has of one topic."""
        batch, self.batch = self.batch, Batch()
        given = self._allowances(self._budget)
        sizes = [given[topic].size - left.size for topic, left in self._left.items()]
        rows = max(len(batch.contexts), len(batch.rewards), max(sizes[2:]) // _BYTES_A_ROW)
        rows = max(rows, sum(map(len, batch.sourced)))
        size = max(*sizes, self._budget.size - self._left_for_sources.size)
        self._left, self._left_for_sources = {}, Allowance()
        self._steps += 1
        rewards = self.feed.partitions(self._topics.rewards)
        self._steps_deferred.update(filter(self.feed.has_unread, rewards))
        return batch, self.positions(), Budget(rows, size)

    def positions(self) -> Offsets:
        """The offsets at which the batch ends."""
        return self.feed.positions | self._sources.positions

    def is_full(self) -> bool:
        return any(left.is_spent for left in (*self._left.values(), self._left_for_sources))

    def is_behind(self) -> bool:
        """Whether a backlog is waiting, which the slot is free to read."""
        feed, unwanted = self.feed, self._unwanted()
        if self._sources.has_ready(self.batch):
            return True
        wanted = (at for at in feed.positions if at[0] not in unwanted)
        return any(feed.has_unread(at) or feed.behind(at) > _BACKLOG for at in wanted)

    def complete_at(self) -> float:
        """The latest time up to which all that the slot is free to read has been gathered."""
        return self.feed.complete_at([self._topics.contexts] if self.paused else [])

    def _allowances(self, budget: Budget) -> dict[str, Allowance]:
        rows, size = budget
        packed = min(size, rows * _BYTES_A_ROW)
        sizes = zip(input_topics(self._topics), (size, size, packed, packed), strict=True)
        return {topic: Allowance(rows, most) for topic, most in sizes}

    async def _gather_once(self, seconds: float) -> None:
        self._note_pause()
        try:
            async with self._sources.until_ready():
                wait = 0 if self._sources.has_ready(self.batch) else seconds
                await self.feed.fill(wait, self._unwanted())
        except LostInput as error:
            await self.feed.go_past_loss(error.partition, may_skip=self._settings.skip_lost_input)
        self._store_topic_ids()
        self._take_contexts()
        self._take_rewards()
        self._sources.take(self.batch, self._left_for_sources)
        topics, batch = self._topics, self.batch
        for topic, records in (topics.relay, batch.relay), (topics.updates, batch.updates):
            for at in self.feed.partitions(topic):
                records += self.feed.take(at, self._left[topic])

    def _take_contexts(self) -> None:
        """Contexts that would pass the cap on pending decisions are left unread."""
        left = self._left[self._topics.contexts]
        for at in self._in_turn(self._topics.contexts):
            allowed = Allowance(min(left.rows, self._room()), left.size)
            if records := self.feed.take(at, allowed):
                self._context_times[at] = records[-1].timestamp
            self.batch.contexts += records
            left.rows, left.size = left.rows - len(records), allowed.size
        self._note_pause()

    def _take_rewards(self) -> None:
        """In a backlog, rewards that are newer than the contexts read so far are left unread.

        Rewards are small, so they would run ahead, and each would wait in `state` for its decision.
        """
        feed, left = self.feed, self._left[self._topics.rewards]
        contexts = [] if self.paused else feed.partitions(self._topics.contexts)
        behind = [at for at in contexts if feed.behind(at) > 0]
        rewards = self._in_turn(self._topics.rewards)
        # Past the cap, waiting rewards would be refused. Unmatched ones leave when their wait ends.
        waiting = max(self._slot.shard.waiting.load, self._slot.shard.units.waiting)
        if not (behind and 2 * waiting >= self._settings.max_waiting):
            reached = min((self._context_times.get(at, 0) for at in behind), default=None)
            for at in rewards:
                # Timestamps may be wild, so no partition is deferred for more than a few steps.
                before = reached if self._steps_deferred[at] <= _MOST_STEPS_DEFERRED else None
                if records := feed.take(at, left, before):
                    self.batch.rewards += records
                    del self._steps_deferred[at]
        self.defers_rewards = not left.is_spent and any(map(feed.has_unread, rewards))

    def _in_turn(self, topic: str) -> list[Partition]:
        partitions = self.feed.partitions(topic)
        first = self._steps % max(len(partitions), 1)
        return partitions[first:] + partitions[:first]

    def _room(self) -> int:
        return self._slot.shard.room - self.batch.context_count

    def _note_pause(self) -> None:
        was_paused, self.paused = self.paused, self._room() <= 0
        if self.paused and not was_paused:
            cap, slot = self._settings.max_pending, self._slot.number
            logs.warning("contexts paused until windows close", slot=slot, max_pending=cap)

    def _unwanted(self) -> list[str]:
        """The topics whose records the slot leaves unread for now."""
        topics = (self._topics.contexts, self.paused), (self._topics.rewards, self.defers_rewards)
        return [topic for topic, is_unwanted in topics if is_unwanted]

    def _store_topic_ids(self) -> None:
        slot, feed = self._slot, self.feed
        if feed.topic_ids != slot.topic_ids:
            gone = slot.topic_ids.keys() - feed.topic_ids.keys()
            # The next step puts back the offsets that are being read. It sees them as changed,
            # and so it writes the position, with the new ids.
            slot.offsets = {
                at: offset
                for at, offset in slot.offsets.items()
                if at[0] not in gone and at not in feed.positions
            }
            slot.topic_ids = dict(feed.topic_ids)
