"""The stored locks of the units that are a shard's own."""

import heapq
import math

from armstream.decide.catalog import Catalog, Entry
from armstream.decide.columns import Decisions
from armstream.decide.locks import apply_locks
from armstream.engine.changelog import Changelog
from armstream.engine.join.windows import BYTES_PER_PLACE
from armstream.formats.state import Lock
from armstream.model import Model
from armstream.model.sampler import Randomness

# What a name costs in memory, beside its characters.
_NAME_OVERHEAD = 60


class Locks:
    """A shard's locks. `load` counts against its cap: one for each, and more for a long ranking."""

    def __init__(self, changelog: Changelog, catalog: Catalog) -> None:
        self._table = changelog.table("lock", Lock)
        self.load = sum(map(_load, self._table.rows.values()))
        self._expiry = sorted((lock.until, key) for key, lock in self._table.rows.items())
        self._catalog = catalog
        self._checked = -1
        # Locks that have ended, and that later steps will delete.
        self._ended: set[str] = set()

    def __len__(self) -> int:
        return len(self._table.rows)

    def apply(
        self, entry: Entry, decisions: Decisions, model: Model, now: int, rng: Randomness
    ) -> None:
        """Give each drawn decision what its unit is locked to, or lock the unit to the draw."""
        apply_locks(self, entry, decisions, model, now, rng)

    def has_work(self, now: int) -> bool:
        return self._checked != self._catalog.version or bool(self._ended) or self._any_expired(now)

    def release(self, now: int, most: float = math.inf) -> None:
        """Delete up to `most` locks that ran out, or whose experiments were paused or deleted."""
        locks = self._table.rows
        if self._checked != self._catalog.version:
            self._checked = self._catalog.version
            entries = self._catalog.entries.values()
            locking = {
                entry.name for entry in entries if entry.lock_ms and not entry.experiment.is_stopped
            }
            # An experiment whose definition cannot be read here may still need its locks.
            locking |= self._catalog.stopped
            self._ended |= {key for key, lock in locks.items() if lock.experiment not in locking}
        while len(self._ended) < most and self._any_expired(now):
            until, key = heapq.heappop(self._expiry)
            if key in locks and locks[key].until == until:
                self._ended.add(key)
        for _ in range(int(min(len(self._ended), most))):
            self.load -= _load(self._table.delete(self._ended.pop()))

    def put(self, key: str, lock: Lock) -> None:
        before = self._table.rows.get(key)
        self.load += _load(lock) - (_load(before) if before else 0)
        self._table.put(key, lock)
        self._ended.discard(key)
        if before is None or before.until != lock.until:
            heapq.heappush(self._expiry, (lock.until, key))

    def in_force(self, key: str, now: int) -> Lock | None:
        lock = self._table.rows.get(key)
        return lock if lock and lock.until > now and key not in self._ended else None

    def _any_expired(self, now: int) -> bool:
        return bool(self._expiry) and self._expiry[0][0] <= now


def _load(lock: Lock) -> int:
    return 1 + (sum(map(len, lock.below)) + _NAME_OVERHEAD * len(lock.below)) // BYTES_PER_PLACE
