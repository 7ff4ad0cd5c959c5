"""A unit keeps its arm, ranking or action for a while. Its lock lives on the unit's shard."""

import heapq
import math

from msgspec.structs import replace

from armstream.decide.catalog import Catalog, Entry
from armstream.decide.columns import Contexts, Decisions
from armstream.decide.decide import add_shown_arms, decide
from armstream.engine.changelog import Changelog
from armstream.engine.join.windows import BYTES_PER_PLACE
from armstream.formats.state import Lock
from armstream.model import Model
from armstream.model.sampler import Randomness
from armstream_schemas import Placement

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
        contexts, experiment, available = decisions.contexts, entry.experiment, entry.available(now)
        for row, (unit, offered) in enumerate(zip(contexts.units, contexts.arms, strict=True)):
            if decisions.reasons[row] != "policy":
                continue
            key = _key(entry.name, unit, contexts.items[row] if experiment.per_item else None)
            lock = self._in_force(key, now)
            kept = _servable(lock, entry, available, offered) if lock else []
            if lock and kept:
                decisions.arms[row], decisions.actions[row] = kept[0], lock.action
                decisions.probabilities[row], decisions.reasons[row] = 1.0, "locked"
                if decisions.rankings:
                    missing = len(decisions.rankings[row]) - len(kept)
                    ranking = [Placement(arm, 1.0) for arm in kept[: experiment.positions]]
                    decisions.rankings[row] = ranking
                    if missing > 0:
                        others = _without(contexts.pick([row]), kept, entry, now)
                        # A draw of their own keeps these positions' probabilities true.
                        ranking += decide(entry, others, model, now, rng).rankings[0][:missing]
                        self._put(key, _lock_on(decisions, row, lock.until))
            else:
                lock = _lock_on(decisions, row, now + (entry.lock_ms or 0))
                self._put(key, lock)
                heapq.heappush(self._expiry, (lock.until, key))
            decisions.locked_until[row] = lock.until
        if experiment.arm_features:
            # The model must learn from the features of the arms that are served, not those drawn.
            unreadable = decisions.unreadable
            decisions.encoded = decisions.encoded[:, : len(experiment.encoded_features)]
            add_shown_arms(decisions, model)
            decisions.unreadable = unreadable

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

    def _put(self, key: str, lock: Lock) -> None:
        before = self._table.rows.get(key)
        self.load += _load(lock) - (_load(before) if before else 0)
        self._table.put(key, lock)
        self._ended.discard(key)

    def _in_force(self, key: str, now: int) -> Lock | None:
        lock = self._table.rows.get(key)
        return lock if lock and lock.until > now and key not in self._ended else None

    def _any_expired(self, now: int) -> bool:
        return bool(self._expiry) and self._expiry[0][0] <= now


def _lock_on(decisions: Decisions, row: int, until: int) -> Lock:
    name, lineage = decisions.contexts.experiment, decisions.terms.lineage
    below = tuple(place.arm for place in decisions.rankings[row][1:]) if decisions.rankings else ()
    return Lock(name, lineage, until, decisions.arms[row], decisions.actions[row], below)


def _servable(
    lock: Lock, entry: Entry, available: frozenset[str], offered: list[str] | None
) -> list[str]:
    """The lock's arms that this context may still get, from the top. An action's arm is ""."""
    if entry.experiment.actions:
        # An action outlives no reset, because its range may have changed.
        return [lock.arm] if entry.continues(lock.lineage) else []
    return [
        arm
        for arm in (lock.arm, *lock.below)
        if (entry.experiment.any_arms or arm in available) and (offered is None or arm in offered)
    ]


def _without(context: Contexts, taken: list[str], entry: Entry, now: int) -> Contexts:
    """A batch of one context, which now offers only its eligible arms that are not `taken`."""
    [eligible] = entry.eligible(context.arms, now)
    return replace(context, arms=[[arm for arm in eligible if arm not in taken]])


def _load(lock: Lock) -> int:
    return 1 + (sum(map(len, lock.below)) + _NAME_OVERHEAD * len(lock.below)) // BYTES_PER_PLACE


def _key(name: str, unit: str | None, item: str | None) -> str:
    """The lengths keep names that hold a slash apart."""
    if item is None:
        return f"{len(name)}/{name}/{unit}"
    return f"{len(name)},{len(item)}/{name}/{item}/{unit}"
