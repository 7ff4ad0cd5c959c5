"""Locking arms: a unit keeps its arm for a while. A lock lives on the unit's shard."""

import heapq

from armstream.decide.catalog import Catalog, Entry
from armstream.decide.columns import Decisions
from armstream.engine.changelog import Changelog
from armstream.formats.state import Lock


class Locks:
    def __init__(self, changelog: Changelog, catalog: Catalog) -> None:
        self._table = changelog.table("lock", Lock)
        self._expiry = sorted((lock.until, key) for key, lock in self._table.rows.items())
        self._catalog = catalog
        self._checked = -1

    def __len__(self) -> int:
        return len(self._table.rows)

    def apply(self, entry: Entry, decisions: Decisions, now: int) -> None:
        """Give each drawn decision its unit's locked arm, or lock the unit to the arm drawn."""
        contexts, lineage, available = decisions.contexts, entry.terms.lineage, entry.available(now)
        for row, (unit, offered) in enumerate(zip(contexts.units, contexts.arms, strict=True)):
            if decisions.reasons[row] != "policy":
                continue
            key = f"{len(entry.name)}/{entry.name}/{unit}"
            lock = self._table.rows.get(key)
            if lock and entry.arms:
                holds = lock.arm in available and (offered is None or lock.arm in offered)
            else:
                # An action outlives no reset: its range may have changed.
                holds = lock is not None and lock.lineage == lineage
            if lock and holds:
                decisions.arms[row], decisions.actions[row] = lock.arm, lock.action
                decisions.probabilities[row], decisions.reasons[row] = 1.0, "locked"
            else:
                until = now + (entry.lock_ms or 0)
                lock = Lock(entry.name, lineage, until, decisions.arms[row], decisions.actions[row])
                self._table.put(key, lock)
                heapq.heappush(self._expiry, (until, key))
            decisions.locked_until[row] = lock.until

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
