"""A slot's input: which partitions it reads, from where, and how much of each it takes."""

from armstream.engine.slot import Slot
from armstream.formats.records import Batch, Offsets, Record
from armstream.runtime.kafka.cluster import Cluster, Partition
from armstream.runtime.kafka.fetcher import Fetcher, OutOfRange
from armstream.runtime.observe import logs
from armstream.runtime.settings import WorkerSettings
from armstream_schemas import ArmstreamError, Topics

_BACKLOG = 1_000
_BACKLOG_FETCH_SECONDS = 0.2
_ROWS_AN_EXPERIMENT, _MOST_ROWS, _MOST_FETCHES = 25, 25_000, 8


def input_topics(topics: Topics) -> tuple[str, str, str, str]:
    """In the order of Batch's fields."""
    return topics.contexts, topics.rewards, topics.relay, topics.updates


class Inputs:
    """Gathers fetched records in `batch`, until the runner takes it."""

    def __init__(self, settings: WorkerSettings, slot: Slot, cluster: Cluster) -> None:
        self.fetcher = Fetcher(cluster, settings.check_crcs)
        self.batch = Batch()
        self.paused = False
        self._settings = settings
        self._topics = settings.topics
        self._slot = slot
        self._cluster = cluster
        self._waiting = 0

    async def assign(self, partitions: list[Partition]) -> None:
        """Read those partitions that are this slot's, from the stored offset or from the start."""
        positions, stored = self.fetcher.positions, self._slot.offsets
        new = [at for at in partitions if at not in positions]
        if unread := [at for at in new if at not in stored]:
            await self._cluster.refresh()
            positions |= await self._cluster.offsets(unread, "start")
        positions |= {at: stored[at] for at in new if at in stored}

    async def gather(self, seconds: float) -> None:
        """Fetch once, waiting `seconds` at most."""
        room = self._slot.shard.room - len(self.batch.contexts)
        if room <= 0 and not self.paused:
            cap, slot = self._settings.max_pending, self._slot.number
            logs.warning("contexts paused until windows close", slot=slot, max_pending=cap)
        self.paused = room <= 0
        skip = [self._topics.contexts] if self.paused else []
        if not self.paused and self._rewards_run_ahead():
            skip.append(self._topics.rewards)
        try:
            fetched = await self.fetcher.fetch(seconds, skip)
        except OutOfRange as error:
            await self._go_past_loss(error.partition)
            return
        batch = self.batch
        lists = batch.contexts, batch.rewards, batch.relay, batch.updates
        by_topic = dict(zip(input_topics(self._topics), lists, strict=True))
        for at, records in fetched.items():
            if at[0] == self._topics.contexts:
                room -= self._keep(at, records, room)
            by_topic[at[0]] += records

    async def gather_backlog(self, experiments: int) -> None:
        """A step has a fixed cost for each experiment in it, so many share a larger batch."""
        enough = min(_ROWS_AN_EXPERIMENT * experiments, _MOST_ROWS)
        for _ in range(_MOST_FETCHES):
            if self.paused or len(self.batch) >= enough or not self.is_behind():
                return
            await self.gather(_BACKLOG_FETCH_SECONDS)

    def take(self) -> tuple[Batch, Offsets]:
        """The batch, and the offsets at which it ends."""
        batch, self.batch = self.batch, Batch()
        return batch, dict(self.fetcher.positions)

    def is_behind(self, topic: str | None = None) -> bool:
        """Whether a backlog is waiting, in one topic or in any."""
        positions, ends = self.fetcher.positions, self.fetcher.stable_ends
        return any(
            end - positions[at] > _BACKLOG for at, end in ends.items() if topic in (None, at[0])
        )

    def _keep(self, at: Partition, records: list[Record], room: int) -> int:
        """Leave in Kafka the contexts that would pass the cap."""
        if len(records) > room:
            self.fetcher.positions[at] = records[room].offset
            del records[room:]
        return len(records)

    def _rewards_run_ahead(self) -> bool:
        """Rewards are small, so in a backlog they outrun their contexts and fill the waiting room.

        They are held while the number waiting moves. Rewards that match nothing do not move it, so
        they do not hold up the others.
        """
        before, waiting = self._waiting, self._slot.shard.waiting.load
        self._waiting = waiting
        ahead = waiting not in (0, before) or 2 * waiting >= self._settings.max_waiting
        return ahead and self.is_behind(self._topics.contexts)

    async def _go_past_loss(self, at: Partition) -> None:
        position = self.fetcher.positions[at]
        start = (await self._cluster.offsets([at], "start"))[at]
        if start <= position <= (await self._cluster.offsets([at], "high"))[at]:
            return
        cause = (
            f"retention removed offsets {position} to {start - 1} before they were read"
            if position < start
            else f"it ends before offset {position}, so it was truncated or made again"
        )
        if not self._settings.skip_lost_input:
            raise ArmstreamError(
                f"{at[0]} partition {at[1]}: {cause}; "
                "to go on from its oldest record, start once with --skip-lost-input"
            )
        logs.warning(f"skipped lost input of {at[0]} partition {at[1]}", cause=cause)
        self.fetcher.positions[at] = start
