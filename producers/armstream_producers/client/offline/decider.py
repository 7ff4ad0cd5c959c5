"""Local deciding from empty models, with the worker's locks and the choices that a test forces."""

import time
from collections.abc import Mapping
from typing import Any

from armstream.decide.catalog import Entry
from armstream.decide.columns import Contexts, Decisions
from armstream.decide.decide import decide
from armstream.decide.locks import apply_locks
from armstream.decide.store import Loaded
from armstream.formats.experiments import write_stored
from armstream.formats.records import Record, Refused
from armstream.formats.state import Lock
from armstream_producers.client.local.decider import LocalDecider
from armstream_producers.client.local.state import MODEL_BYTES, LocalState
from armstream_producers.client.offline import strict
from armstream_schemas import Decision, Experiment, Placement, Reward, Topics
from armstream_schemas.errors import no_such


class OfflineState(LocalState):
    """A local client's state that is always current, and that never leaves it to a worker."""

    def __init__(self, topics: Topics) -> None:
        super().__init__(topics, None, MODEL_BYTES)

    def store(self, name: str, experiment: Experiment, given_keys: frozenset[str]) -> None:
        value, headers = write_stored(experiment, given_keys)
        self.apply([Record(self._topics.experiments, 0, 0, 0, name.encode(), value, "", headers)])

    def delete(self, name: str) -> None:
        if self.entry(name) is None:
            raise no_such("experiment", name, self._catalog.entries)
        self.apply([Record(self._topics.experiments, 0, 0, 0, name.encode(), None)])

    def known(self, name: str) -> Entry:
        """Raises Refused."""
        if (entry := self.entry(name)) is None:
            raise self._catalog.unknown(name)
        return entry

    def model(self, name: str) -> Loaded:
        return self._store.get(self.known(name))

    def age(self, name: str) -> float:
        super().age(name)  # This raises for an unknown name.
        return 0.0

    def decision_for(self, reward: Reward) -> Decision | None:
        """The open decision that has the reward's id, if this client made one."""
        with self.lock:
            kept = self.open_ids.first(reward.experiment, str(reward.id), int(time.time() * 1000))
        return kept[0] if kept else None


class OfflineDecider(LocalDecider):
    """Its models never learn, and so no limit ever binds."""

    def __init__(self, state: OfflineState) -> None:
        super().__init__(state)
        self._locks: dict[str, _Locks] = {}
        self._forced: dict[str, list[str] | dict[str, float]] = {}

    def force(self, entry: Entry, choice: Any) -> None:
        """`choice` is as `as_fallback` gives it. Raises Refused."""
        if choice is None:
            self._forced.pop(entry.name, None)
            return
        strict.check_forced(choice, entry.name, entry.experiment)
        is_action = isinstance(choice, Mapping)
        self._forced[entry.name] = dict(choice) if is_action else strict.names_in(choice)

    def follow(self, name: str) -> None:
        """Follow a change: it may end locks, as in a worker, and a deletion ends the forcing."""
        entry = self.state.entry(name)
        if not (entry and entry.lock_ms) or entry.experiment.is_stopped:
            self._locks.pop(name, None)
        if entry is None:
            self._forced.pop(name, None)

    def _choose(self, contexts: Contexts, loaded: Loaded, now: int) -> Decisions:
        entry = loaded.entry
        drawn = decide(entry, contexts, loaded.model, now)
        if entry.name in self._forced:
            _serve(self._forced[entry.name], entry, drawn, now)
        elif entry.lock_ms and contexts.units[0] is not None:
            locks = self._locks.setdefault(entry.name, _Locks())
            apply_locks(locks, entry, drawn, loaded.model, now, None)
        return drawn


class _Locks(dict[str, Lock]):
    """One experiment's locks, as `apply_locks` needs them."""

    def in_force(self, key: str, now: int) -> Lock | None:
        lock = self.get(key)
        return lock if lock and lock.until > now else None

    def put(self, key: str, lock: Lock) -> None:
        self[key] = lock


def _serve(forced: list[str] | dict[str, float], entry: Entry, drawn: Decisions, now: int) -> None:
    """Put what is forced in place of one drawn decision. Raises Refused."""
    drawn.probabilities[0], drawn.reasons[0] = 1.0, "policy"
    if isinstance(forced, dict):
        drawn.actions[0] = {name: float(value) for name, value in forced.items()}
        return
    [eligible] = entry.eligible(drawn.contexts.arms, now)
    for arm in forced:
        if arm not in eligible:
            detail = f"the arm {arm!r} is forced for {entry.name!r}, but this call cannot get it"
            raise Refused("malformed", f"{detail}: it is not on offer, or is out of date")
    drawn.arms[0] = forced[0]
    if drawn.rankings:
        [shown] = drawn.shown_arms()
        ranking = list(dict.fromkeys(forced + shown))[: len(shown)]
        drawn.rankings[0] = [Placement(arm, 1.0) for arm in ranking]
