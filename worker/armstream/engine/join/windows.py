"""The open windows of a shard: its pending decisions, and the rewards that have joined them."""

import heapq
from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct

from armstream.engine.changelog import Changelog
from armstream.engine.ingest.decoding import Signal
from armstream.formats.chunks import Chunk, Row, Terms

_JOIN_ROWS = 1_000
_BYTES_PER_PLACE = 1024


class Joins(Struct, array_like=True, gc=False):
    """Rewards that joined in one step, each with its chunk's key. Kept until `closes`."""

    closes: int
    chunks: list[str]
    signals: list[Signal]


class Window(Struct, gc=False):
    """A chunk in memory."""

    key: str
    chunk: Chunk
    signals: dict[str, tuple[Signal, ...]] = {}
    unpacked: dict[str, tuple[int, Row]] | None = None

    def find(self, id: str) -> tuple[int, Row]:
        """A decision's index and row. This unpacks the chunk, until `unpacked` is cleared."""
        if self.unpacked is None:
            self.unpacked = dict(zip(self.chunk.ids, enumerate(self.chunk.rows()), strict=True))
        return self.unpacked[id]

    def closed_early(self) -> set[str]:
        """The decisions that `learn: on_reward` has closed. Their ids stay, to spot repeats."""
        if self.chunk.terms.learn != "on_reward":
            return set()
        return {id for id, signals in self.signals.items() if signals[-1].reward is not None}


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
        self._joined: defaultdict[int, list[tuple[Window, Signal]]] = defaultdict(list)
        self._restore()

    def open(self, chunk: Chunk) -> None:
        key = self._changelog.new_key()
        self._chunks.put(key, chunk)
        self._index(key, chunk)

    def join(self, window: Window, signal: Signal) -> None:
        window.signals[signal.id] = (*window.signals.get(signal.id, ()), signal)
        # Grouped by length, so that a long window does not keep a short one's rewards stored.
        self._joined[window.chunk.terms.window_ms].append((window, signal))

    def store_joins(self) -> None:
        """Put the joins of this step in the table."""
        for joined in self._joined.values():
            for start in range(0, len(joined), _JOIN_ROWS):
                part = joined[start : start + _JOIN_ROWS]
                keys = [window.key for window, _ in part]
                closes = max(self._windows[key].chunk.closes for key in set(keys))
                key = self._changelog.new_key()
                self._joins.put(key, Joins(closes, keys, [signal for _, signal in part]))
                heapq.heappush(self._closing, (closes, True, key))
        self._joined.clear()

    def any_due(self, watermark: int) -> bool:
        return bool(self._closing) and self._closing[0][0] <= watermark

    def take_due(self, watermark: int, most: int) -> Iterator[Window]:
        """Remove the windows that the watermark has passed, until about `most` load is freed."""
        enough = self.load - most
        while self.load > enough and self.any_due(watermark):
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
            self._index(key, chunk)
        for key, joins in self._joins.rows.items():
            heapq.heappush(self._closing, (joins.closes, True, key))
            for chunk_key, signal in zip(joins.chunks, joins.signals, strict=True):
                if window := self._windows.get(chunk_key):
                    window.signals[signal.id] = (*window.signals.get(signal.id, ()), signal)
        self.pending -= sum(len(window.closed_early()) for window in self._windows.values())


def _load(chunk: Chunk) -> int:
    """One for each decision; large ones count by their size, so that the cap bounds memory."""
    return max(len(chunk.ids), len(chunk.packed_rows) // _BYTES_PER_PLACE)
