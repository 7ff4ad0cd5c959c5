"""Locking arms: a unit keeps its arm for a while. A lock lives on the unit's shard."""

import heapq
from collections.abc import Container

from msgspec import Struct

from armstream.decide.catalog import Catalog, Entry
from armstream.engine.changelog import Changelog
from armstream.formats.chunks import Row


class Lock(Struct, array_like=True, gc=False):
    experiment: str
    lineage: str
    until: int
    arm: str
    action: dict[str, float] | None


class Locks:
    def __init__(self, changelog: Changelog, catalog: Catalog) -> None:
        self._table = changelog.table("lock", Lock)
        self._expiry = sorted((lock.until, key) for key, lock in self._table.rows.items())
        self._catalog = catalog
        self._checked = -1

    def __len__(self) -> int:
        return len(self._table.rows)

    def apply(self, entry: Entry, row: Row, eligible: Container[str], now: int) -> None:
        """Give the row its unit's locked arm, or lock the unit to the arm that was drawn."""
        key = f"{len(entry.name)}/{entry.name}/{row.unit}"
        lineage = entry.terms.lineage
        lock = self._table.rows.get(key)
        # An action outlives no reset: its range may have changed.
        if lock and (lock.arm in eligible if row.arm else lock.lineage == lineage):
            row.arm, row.action, row.probability, row.reason = lock.arm, lock.action, 1.0, "locked"
        else:
            lock = Lock(entry.name, lineage, now + (entry.lock_ms or 0), row.arm, row.action)
            self._table.put(key, lock)
            heapq.heappush(self._expiry, (lock.until, key))
        row.locked_until = lock.until

    def has_work(self, now: int) -> bool:
        return self._checked != self._catalog.version or (
            bool(self._expiry) and self._expiry[0][0] <= now
        )

    def release(self, now: int) -> None:
        """End the locks that ran out, and those of experiments that were paused or deleted."""
        locks = self._table.rows
        while self._expiry and self._expiry[0][0] <= now:
            until, key = heapq.heappop(self._expiry)
            if key in locks and locks[key].until == until:
                self._table.delete(key)
        if self._checked != self._catalog.version:
            self._checked = self._catalog.version
            entries = self._catalog.entries.values()
            locking = {it.name for it in entries if it.lock_ms and not it.experiment.paused}
            for key in [key for key, lock in locks.items() if lock.experiment not in locking]:
                self._table.delete(key)
