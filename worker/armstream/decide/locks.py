"""Under `lock`, a unit keeps its arm, ranking or action for a while."""

from typing import Protocol

from msgspec.structs import replace

from armstream.decide.catalog import Entry
from armstream.decide.columns import Contexts, Decisions
from armstream.decide.decide import add_shown_arms, decide
from armstream.formats.state import Lock
from armstream.model import Model
from armstream.model.sampler import Randomness
from armstream_schemas import Placement


class LockTable(Protocol):
    """Where the locks are kept: in a shard's state, or in an offline client's memory."""

    def in_force(self, key: str, now: int) -> Lock | None: ...
    def put(self, key: str, lock: Lock) -> None: ...


def apply_locks(
    locks: LockTable,
    entry: Entry,
    decisions: Decisions,
    model: Model,
    now: int,
    rng: Randomness | None,
) -> None:
    """Give each drawn decision what its unit is locked to, or lock the unit to the draw."""
    contexts, experiment, available = decisions.contexts, entry.experiment, entry.available(now)
    for row, (unit, offered) in enumerate(zip(contexts.units, contexts.arms, strict=True)):
        if decisions.reasons[row] != "policy":
            continue
        key = _key(entry.name, unit, contexts.items[row] if experiment.per_item else None)
        lock = locks.in_force(key, now)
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
                    locks.put(key, _lock_on(decisions, row, lock.until))
        else:
            lock = _lock_on(decisions, row, now + (entry.lock_ms or 0))
            locks.put(key, lock)
        decisions.locked_until[row] = lock.until
    if experiment.arm_features:
        # The model must learn from the features of the arms that are served, not those drawn.
        unreadable = decisions.unreadable
        decisions.encoded = decisions.encoded[:, : len(experiment.encoded_features)]
        add_shown_arms(decisions, model)
        decisions.unreadable = unreadable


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


def _key(name: str, unit: str | None, item: str | None) -> str:
    """The lengths keep names that hold a slash apart."""
    if item is None:
        return f"{len(name)}/{name}/{unit}"
    return f"{len(name)},{len(item)}/{name}/{item}/{unit}"
