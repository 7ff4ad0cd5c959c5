"""The open windows of a shard: its pending decisions, and the rewards that have joined them."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, repeat

from msgspec import Struct

from armstream.decide.catalog import Catalog
from armstream.engine.budget import Budget
from armstream.engine.changelog import Changelog
from armstream.engine.join.watermark import Watermark
from armstream.formats.chunks import Chunk, StoredDecision, Terms
from armstream.formats.state import Joins, StoredReward, sent_metrics
from armstream.formats.units import Awaited

# So many rewards fit a Kafka record, though their ids and arms have the greatest length.
_JOIN_ROWS = 500
# Under a cap, a large decision or reward takes up a place for each so many bytes.
BYTES_PER_PLACE = 1024

_Unpacked = dict[str, tuple[int, StoredDecision]]


class Window(Struct, gc=False):
    """A chunk in memory, with the rewards and marks of each of its ids."""

    key: str
    chunk: Chunk
    rewards: dict[str, tuple[StoredReward, ...]] = {}
    unpacked: _Unpacked | None = None
    # Stored joins that were due, and stay because this window is blocked.
    joins: tuple[str, ...] = ()

    def closed_early(self) -> set[str]:
        """The decisions that `learn: on_reward` has closed. Their ids stay, to spot repeats."""
        if self.chunk.terms.learn != "on_reward":
            return set()
        return {id for id, rewards in self.rewards.items() if rewards[-1].reward is not None}


class Windows:
    """A shard's open windows, by id, by key and in the order in which they close.

    `pending` counts decisions with no outcome yet, and `load` what counts against the cap. A window
    that is due is *blocked* while it waits for its experiment's sources, or for the shards of its
    units. Blocked windows have a cap of their own, so that they stop no other experiment.
    """

    def __init__(self, changelog: Changelog, catalog: Catalog) -> None:
        self.by_id: dict[str, dict[str, Window]] = {}
        self.by_key: dict[str, Window] = {}
        self.pending = 0
        self.load = 0
        self._changelog = changelog
        self._chunks = changelog.table("chunk", Chunk)
        self._joins = changelog.table("joins", Joins)
        self._awaited = changelog.table("awaited", Awaited)
        self._catalog = catalog
        # By experiment: heaps of closing times and keys, and their load.
        self._blocked: dict[str, list[tuple[int, str]]] = {}
        self._blocked_load: Counter[str] = Counter()
        # In closing order. Joins follow their chunks, so that no restore finds a chunk bare.
        self._closing: list[tuple[int, bool, str]] = []
        # This step's rewards, and the key of each one's window.
        self._joined: list[StoredReward] = []
        self._joined_keys: list[str] = []
        self._last_unpacked: Window | None = None
        self._restore()

    def open(self, chunk: Chunk) -> str:
        """Store a chunk as a new window, and return its key."""
        key = self._changelog.new_key()
        self._chunks.put(key, chunk)
        self._index(key, chunk)
        return key

    def await_shards(self, key: str, shards: int) -> None:
        """Keep the window open until it has been released so many times."""
        if shards:
            self._awaited.put(key, Awaited(shards))

    def release(self, key: str) -> None:
        self.await_shards(key, self._awaited.delete(key).shards - 1)

    def has_too_many_blocked(self, name: str, cap: int) -> bool:
        """Whether blocked windows are past the cap, and this experiment has its share."""
        own = self._blocked_load[name]
        return own > 0 and cap <= self._blocked_load.total() <= own * len(self._blocked_load)

    def join(self, window: Window, reward: StoredReward) -> None:
        earlier = window.rewards.get(id := reward.id)
        window.rewards[id] = (*earlier, reward) if earlier else (reward,)
        self._joined.append(reward)
        self._joined_keys.append(window.key)

    def store_joins(self) -> None:
        """Put the joins of this step in the table."""
        for keys, rewards in self._joined_by_length():
            # Five metrics with the longest names take as much room as the rest of a reward.
            rows = _JOIN_ROWS * 5 // (5 + max(map(len, sent_metrics(rewards)), default=0))
            for start in range(0, len(keys), rows):
                part = slice(start, start + rows)
                closes = max(self.by_key[key].chunk.closes for key in set(keys[part]))
                key = self._changelog.new_key()
                self._joins.put(key, Joins(closes, keys[part], rewards[part]))
                heapq.heappush(self._closing, (closes, True, key))
        self._joined, self._joined_keys = [], []

    def _joined_by_length(self) -> Iterable[tuple[list[str], list[StoredReward]]]:
        """Windows of each length store their rewards apart, so a long one keeps no short one's."""
        lengths = {key: self.by_key[key].chunk.terms.window_ms for key in set(self._joined_keys)}
        if len(set(lengths.values())) == 1:
            return [(self._joined_keys, self._joined)]
        groups: dict[int, tuple[list[str], list[StoredReward]]] = defaultdict(lambda: ([], []))
        for key, reward in zip(self._joined_keys, self._joined, strict=True):
            keys, rewards = groups[lengths[key]]
            keys.append(key)
            rewards.append(reward)
        return groups.values()

    def find(self, window: Window, id: str) -> tuple[int, StoredDecision]:
        """A decision, and its place in its chunk."""
        if window.unpacked is None:
            chunk = window.chunk
            window.unpacked = dict(zip(chunk.ids, enumerate(chunk.decisions()), strict=True))
            # Unless every reward needs it, and it is small, it stays only until the next is opened.
            if chunk.terms.learn == "at_close" or chunk.size > BYTES_PER_PLACE * len(chunk.ids):
                if self._last_unpacked:
                    self._last_unpacked.unpacked = None
                self._last_unpacked = window
        return window.unpacked[id]

    def any_due(self, watermark: Watermark) -> bool:
        return self._any_ended(watermark) or any(
            self._may_close(self.by_key[blocked[0][1]], watermark)
            for blocked in self._blocked.values()
        )

    def take_due(self, watermark: Watermark, budget: Budget) -> Iterator[Window]:
        """Remove the windows that the watermark has passed, until the budget is spent."""
        rows, size = budget
        for window in chain(self._take_ended(watermark), self._take_blocked(watermark)):
            chunk = self._remove(window)
            yield window
            rows, size = rows - len(chunk.ids), size - chunk.size
            if rows <= 0 or size <= 0:
                return

    def _any_ended(self, watermark: Watermark) -> bool:
        return bool(self._closing) and self._closing[0][0] <= watermark.rewards

    def _take_ended(self, watermark: Watermark) -> Iterator[Window]:
        while self._any_ended(watermark):
            closes, is_joins, key = heapq.heappop(self._closing)
            if is_joins:
                self._drop_joins(key)
                continue
            window = self.by_key[key]
            name, load = window.chunk.experiment, _load(window.chunk)
            self.load -= load
            if self._may_close(window, watermark):
                yield window
            else:
                heapq.heappush(self._blocked.setdefault(name, []), (closes, key))
                self._blocked_load[name] += load

    def _take_blocked(self, watermark: Watermark) -> Iterator[Window]:
        for name, blocked in list(self._blocked.items()):
            while blocked and self._may_close(window := self.by_key[blocked[0][1]], watermark):
                heapq.heappop(blocked)
                self._blocked_load[name] -= _load(window.chunk)
                if not blocked:
                    del self._blocked[name], self._blocked_load[name]
                yield window

    def _may_close(self, window: Window, watermark: Watermark) -> bool:
        sources = self._catalog.feeds.get(window.chunk.experiment)
        if sources and watermark.with_sources(watermark.rewards, sources) < window.chunk.closes:
            return False
        return window.key not in self._awaited.rows

    def _remove(self, window: Window) -> Chunk:
        del self.by_key[window.key]
        chunk = self._chunks.delete(window.key)
        by_id = self.by_id[chunk.experiment]
        for id in chunk.ids:
            del by_id[id]
        if not by_id:
            del self.by_id[chunk.experiment]
        for key in window.joins:
            self._drop_joins(key)
        return chunk

    def _drop_joins(self, key: str) -> None:
        """Delete them, or leave that to a blocked window that they are for."""
        if self._blocked and (blocked := self.by_key.keys() & self._joins.rows[key].chunks):
            self.by_key[max(blocked, key=int)].joins += (key,)
        else:
            self._joins.delete(key)

    def _index(self, key: str, chunk: Chunk) -> None:
        window = self.by_key[key] = Window(key, chunk)
        self.by_id.setdefault(chunk.experiment, {}).update(zip(chunk.ids, repeat(window)))
        heapq.heappush(self._closing, (chunk.closes, False, key))
        self.pending += len(chunk.ids)
        self.load += _load(chunk)

    def _restore(self) -> None:
        shared: dict[Terms, Terms] = {}
        for key, chunk in self._chunks.rows.items():
            chunk.terms = shared.setdefault(chunk.terms, chunk.terms)
            chunk.size = chunk.size or len(chunk.json())
            self._index(key, chunk)
        for key, joins in self._joins.rows.items():
            heapq.heappush(self._closing, (joins.closes, True, key))
            for chunk_key, reward in zip(joins.chunks, joins.rewards, strict=True):
                if window := self.by_key.get(chunk_key):
                    window.rewards[reward.id] = (*window.rewards.get(reward.id, ()), reward)
        self.pending -= sum(len(window.closed_early()) for window in self.by_key.values())


def _load(chunk: Chunk) -> int:
    """One for each decision; large ones count by their size, so that the cap bounds memory."""
    return max(len(chunk.ids), len(chunk.packed_decisions) // BYTES_PER_PLACE)
