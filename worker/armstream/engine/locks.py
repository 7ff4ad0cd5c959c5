"""Locking arms: a unit keeps its arm for a while. A lock lives on the unit's shard."""

import heapq
import math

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
        # Locks that have ended, and that later steps will delete.
        self._ended: set[str] = set()

    def __len__(self) -> int:
        return len(self._table.rows)

    def apply(self, entry: Entry, decisions: Decisions, now: int) -> None:
        """Give each drawn decision its unit's locked arm, or lock the unit to the arm drawn."""
        contexts, lineage, available = decisions.contexts, entry.terms.lineage, entry.available(now)
        for row, (unit, offered) in enumerate(zip(contexts.units, contexts.arms, strict=True)):
            if decisions.reasons[row] != "policy":
                continue
            item = contexts.items[row] if entry.experiment.per_item else None
            key = _key(entry.name, unit, item)
            lock = self._holding(key, now)
            if lock and not entry.experiment.actions:
                is_live = lock.arm in available or entry.experiment.any_arms
                holds = is_live and (offered is None or lock.arm in offered)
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
                self._ended.discard(key)
                heapq.heappush(self._expiry, (until, key))
            decisions.locked_until[row] = lock.until

    def has_work(self, now: int) -> bool:
        return self._checked != self._catalog.version or bool(self._ended) or self._any_expired(now)

    def release(self, now: int, most: float = math.inf) -> None:
        """Delete up to `most` locks that ran out, or whose experiments were paused or deleted."""
        locks = self._table.rows
        if self._checked != self._catalog.version:
            self._checked = self._catalog.version
            entries = self._catalog.entries.values()
            locking = {it.name for it in entries if it.lock_ms and not it.experiment.is_stopped}
            # An experiment whose definition cannot be read here may still need its locks.
            locking |= self._catalog.stopped
            self._ended |= {key for key, lock in locks.items() if lock.experiment not in locking}
        while len(self._ended) < most and self._any_expired(now):
            until, key = heapq.heappop(self._expiry)
            if key in locks and locks[key].until == until:
                self._ended.add(key)
        for _ in range(int(min(len(self._ended), most))):
            self._table.delete(self._ended.pop())

    def _holding(self, key: str, now: int) -> Lock | None:
        lock = self._table.rows.get(key)
        return lock if lock and lock.until > now and key not in self._ended else None

    def _any_expired(self, now: int) -> bool:
        return bool(self._expiry) and self._expiry[0][0] <= now


def _key(name: str, unit: str | None, item: str | None) -> str:
    """The lengths keep names that hold a slash apart."""
    if item is None:
        return f"{len(name)}/{name}/{unit}"
    return f"{len(name)},{len(item)}/{name}/{item}/{unit}"
