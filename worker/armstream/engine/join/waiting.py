"""Rewards that came ahead of their decision."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator

from armstream.engine.budget import Budget
from armstream.engine.changelog import Changelog
from armstream.engine.join.watermark import Watermark
from armstream.engine.join.windows import BYTES_PER_PLACE
from armstream.engine.shared import Shared
from armstream.formats.state import Waiter

WAIT_MS = 120_000


class Waiting:
    """The rewards that wait for a decision with their id, in the order in which they came.

    `load` is what counts against the cap: one for each reward, and more for a large one.
    """

    def __init__(self, changelog: Changelog, shared: Shared) -> None:
        self.load = 0
        self._shared = shared
        self._changelog = changelog
        self._table = changelog.table("waiting", Waiter)
        self._keys: dict[tuple[str, str], list[str]] = {}
        # By experiment, as a source may hold back one experiment's contexts.
        self._order: defaultdict[str, deque[str]] = defaultdict(deque)
        for key, waiter in self._table.rows.items():
            self._index(key, waiter)

    def __len__(self) -> int:
        return len(self._table.rows)

    def count(self, name: str, id: str) -> int:
        return len(self._keys.get((name, id), ()))

    def add(self, waiter: Waiter) -> None:
        key = self._changelog.new_key()
        self._table.put(key, waiter)
        self._index(key, waiter)

    def take(self, name: str, ids: Iterable[str]) -> list[Waiter]:
        """Remove the rewards that waited for these decisions."""
        if not self._keys:
            return []
        return [self._remove(key) for id in ids for key in self._keys.pop((name, id), ())]

    def any_expired(self, watermark: Watermark) -> bool:
        return any(self._has_expired(name, watermark) for name in list(self._order))

    def take_expired(self, watermark: Watermark, budget: Budget) -> Iterator[Waiter]:
        """Remove the rewards whose context had not come when their wait ended."""
        enough = self.load - max(min(budget.rows, budget.size // BYTES_PER_PLACE), 1)
        for name in list(self._order):
            while self.load > enough and self._has_expired(name, watermark):
                key = self._order[name].popleft()
                waiter = self._remove(key)
                decision = name, waiter.reward.id
                self._keys[decision].remove(key)
                if not self._keys[decision]:
                    del self._keys[decision]
                yield waiter

    def _has_expired(self, name: str, watermark: Watermark) -> bool:
        rows, order = self._table.rows, self._order[name]
        while order and order[0] not in rows:
            order.popleft()
        if not order:
            del self._order[name]
            return False
        # Sources of rewards stop at half of the cap, and one of contexts may be waiting for them.
        is_crowded = 2 * self.load >= self._shared.max_waiting
        sources = () if is_crowded else self._shared.catalog.context_feeds.get(name, ())
        read = watermark.with_sources(watermark.contexts, sources)
        return rows[order[0]].since + WAIT_MS <= read

    def _index(self, key: str, waiter: Waiter) -> None:
        self._keys.setdefault((waiter.experiment, waiter.reward.id), []).append(key)
        self._order[waiter.experiment].append(key)
        self.load += _load(waiter)

    def _remove(self, key: str) -> Waiter:
        waiter = self._table.delete(key)
        self.load -= _load(waiter)
        return waiter


def _load(waiter: Waiter) -> int:
    return 1 + len(waiter.record.value or b"") // BYTES_PER_PLACE
