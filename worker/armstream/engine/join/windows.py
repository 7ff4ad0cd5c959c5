"""The open windows of a shard: its pending decisions, and the rewards that have joined them."""

import heapq
from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct

from armstream.engine.budget import Budget
from armstream.engine.changelog import Changelog
from armstream.formats.chunks import Chunk, StoredDecision, Terms
from armstream.formats.state import Joins, StoredReward

_JOIN_ROWS = 1_000
_BYTES_PER_PLACE = 1024

_Unpacked = dict[str, tuple[int, StoredDecision]]


class Window(Struct, gc=False):
    """A chunk in memory, with the rewards and marks of each of its ids."""

    key: str
    chunk: Chunk
    rewards: dict[str, tuple[StoredReward, ...]] = {}
    unpacked: _Unpacked | None = None

    def closed_early(self) -> set[str]:
        """The decisions that `learn: on_reward` has closed. Their ids stay, to spot repeats."""
        if self.chunk.terms.learn != "on_reward":
            return set()
        return {id for id, rewards in self.rewards.items() if rewards[-1].reward is not None}


class Windows:
    """`pending` counts decisions with no outcome yet, and `load` what counts against the cap."""

    def __init__(self, changelog: Changelog) -> None:
        self.by_id: dict[str, dict[str, Window]] = {}
        self.pending = 0
        self.load = 0
        self._changelog = changelog
        self._chunks = changelog.table("chunk", Chunk)
        self._joins = changelog.table("joins", Joins)
        self._windows: dict[str, Window] = {}
        # In closing order. Joins follow their chunks, so that no restore finds a chunk bare.
        self._closing: list[tuple[int, bool, str]] = []
        # This step's rewards, and their windows' keys. They are grouped by the window's length, so
        # that a long window does not keep a short one's rewards stored.
        self._joined: defaultdict[int, tuple[list[str], list[StoredReward]]] = defaultdict(
            lambda: ([], [])
        )
        self._last_unpacked: Window | None = None
        self._restore()

    def open(self, chunk: Chunk) -> None:
        key = self._changelog.new_key()
        self._chunks.put(key, chunk)
        self._index(key, chunk)

    def join(self, window: Window, reward: StoredReward) -> None:
        window.rewards[reward.id] = (*window.rewards.get(reward.id, ()), reward)
        keys, rewards = self._joined[window.chunk.terms.window_ms]
        keys.append(window.key)
        rewards.append(reward)

    def store_joins(self) -> None:
        """Put the joins of this step in the table."""
        for keys, rewards in self._joined.values():
            for start in range(0, len(keys), _JOIN_ROWS):
                part = slice(start, start + _JOIN_ROWS)
                closes = max(self._windows[key].chunk.closes for key in set(keys[part]))
                key = self._changelog.new_key()
                self._joins.put(key, Joins(closes, keys[part], rewards[part]))
                heapq.heappush(self._closing, (closes, True, key))
        self._joined.clear()

    def find(self, window: Window, id: str) -> tuple[int, StoredDecision]:
        """A decision, and its place in its chunk."""
        if window.unpacked is None:
            chunk = window.chunk
            window.unpacked = dict(zip(chunk.ids, enumerate(chunk.decisions()), strict=True))
            # Unless every reward needs it, and it is small, it stays only until the next is opened.
            if chunk.terms.learn == "at_close" or chunk.size > _BYTES_PER_PLACE * len(chunk.ids):
                if self._last_unpacked:
                    self._last_unpacked.unpacked = None
                self._last_unpacked = window
        return window.unpacked[id]

    def any_due(self, watermark: int) -> bool:
        return bool(self._closing) and self._closing[0][0] <= watermark

    def take_due(self, watermark: int, budget: Budget) -> Iterator[Window]:
        """Remove the windows that the watermark has passed, until the budget is spent."""
        rows, size = budget
        while rows > 0 and size > 0 and self.any_due(watermark):
            _, is_joins, key = heapq.heappop(self._closing)
            if is_joins:
                self._joins.delete(key)
                continue
            chunk = self._chunks.delete(key)
            by_id = self.by_id[chunk.experiment]
            for id in chunk.ids:
                del by_id[id]
            if not by_id:
                del self.by_id[chunk.experiment]
            self.load -= _load(chunk)
            rows, size = rows - len(chunk.ids), size - chunk.size
            yield self._windows.pop(key)

    def _index(self, key: str, chunk: Chunk) -> None:
        window = self._windows[key] = Window(key, chunk)
        self.by_id.setdefault(chunk.experiment, {}).update(dict.fromkeys(chunk.ids, window))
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
                if window := self._windows.get(chunk_key):
                    window.rewards[reward.id] = (*window.rewards.get(reward.id, ()), reward)
        self.pending -= sum(len(window.closed_early()) for window in self._windows.values())


def _load(chunk: Chunk) -> int:
    """One for each decision; large ones count by their size, so that the cap bounds memory."""
    return max(len(chunk.ids), len(chunk.packed_decisions) // _BYTES_PER_PLACE)
