"""Give each context of a batch its arm."""

from functools import cached_property

import numpy as np

from armstream.decide.catalog import Entry
from armstream.decide.holdout import is_held_out
from armstream.decide.store import Models
from armstream.engine.ingest.decoding import Ask
from armstream.engine.ingest.intake import Context
from armstream.engine.locks import Locks
from armstream.engine.outbox import Outbox
from armstream.formats.chunks import Drawn, Row
from armstream.formats.records import Record, Refused


class Decider:
    """Decides for one experiment at one moment."""

    def __init__(self, entry: Entry, models: Models, now: int) -> None:
        self._entry = entry
        self._now = now
        self._model, self._version = models.get(entry)
        self._available = self._model.available(now)
        self._finite = bool(entry.arms)
        # Whether `refusal` can refuse a context that does not limit its arms.
        self.is_choosy = bool(entry.max_age_ms) or (self._finite and not self._available)

    def refusal(self, record: Record, ask: Ask) -> Refused | None:
        """Why this context cannot have a decision, if it cannot."""
        max_age = self._entry.max_age_ms
        if max_age and self._now - record.timestamp > max_age:
            age = (self._now - record.timestamp) / 1000
            return Refused("expired", f"{age:.1f} s old; max_age is {max_age / 1000:g} s")
        if self._finite and not (self._available if ask.arms is None else self._offered(ask)):
            return Refused("no_eligible_arm", "no arm is both offered and in the experiment now")
        return None

    def draw(
        self, contexts: list[Context], locks: Locks, rng: np.random.Generator, out: Outbox
    ) -> Drawn:
        """Decide for contexts that have no refusal."""
        entry, experiment, version = self._entry, self._entry.experiment, self._version
        records, ids, asks = map(list, zip(*contexts, strict=True))
        if experiment.features:
            given = [ask.features or b"" for ask in asks]
            features, unreadable = self._model.encode(given, self._now)
            out.count("unreadable_features", entry.name, by=unreadable)
        else:
            features = np.empty((len(asks), 0), np.float32)
        restricted = any([ask.arms is not None for ask in asks])  # noqa: C419 (a list is faster)
        offered = [self._offered(ask) for ask in asks] if restricted and self._finite else None
        draw = self._model.decide(features, offered, self._now, rng)
        rows = [
            Row(arm, probability, version, ask.features, ask.meta, ask.unit)
            for arm, probability, ask in zip(draw.arms, draw.probabilities, asks, strict=True)
        ]
        if restricted:
            for row, ask in zip(rows, asks, strict=True):
                row.arms = ask.arms and list(map(str, ask.arms))
        if draw.actions is not None:
            for row, action in zip(rows, draw.actions.tolist(), strict=True):
                row.action = dict(zip(experiment.actions, action, strict=True))
        if experiment.paused or experiment.holdout or entry.lock_ms:
            for index, row in enumerate(rows):
                self._overrule(row, ids[index], offered[index] if offered else None, locks)
        return Drawn(entry.name, entry.terms, records, ids, rows, features)

    def _overrule(self, row: Row, id: str, offered: list[str] | None, locks: Locks) -> None:
        """A pause, the holdout and a lock each come before the policy, in that order."""
        name, experiment = self._entry.name, self._entry.experiment
        eligible = self._available_set if offered is None else offered
        if experiment.paused or (
            experiment.holdout and is_held_out(name, row.unit or id, experiment.holdout)
        ):
            row.reason, row.probability = "paused" if experiment.paused else "holdout", 1.0
            if not self._finite:
                row.action = {key: experiment.baseline_action[key] for key in experiment.actions}
            elif experiment.baseline_arm in eligible:
                row.arm = experiment.baseline_arm
            else:
                row.arm = next(arm for arm in self._available if arm in eligible)
        elif self._entry.lock_ms and row.unit is not None:
            locks.apply(self._entry, row, eligible, self._now)

    def _offered(self, ask: Ask) -> list[str] | None:
        if ask.arms is None:
            return None
        return [arm for arm in dict.fromkeys(map(str, ask.arms)) if arm in self._available_set]

    @cached_property
    def _available_set(self) -> frozenset[str]:
        return frozenset(self._available)
