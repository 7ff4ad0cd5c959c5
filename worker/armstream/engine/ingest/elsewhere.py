"""Decisions that an application made by itself: check them, and put them in columns."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from armstream.decide.catalog import Catalog, Entry
from armstream.decide.columns import Contexts, Decisions
from armstream.decide.store import ModelStore
from armstream.engine.ingest.decoding import check_milliseconds
from armstream.formats.records import Record, Refused
from armstream_schemas import limits
from armstream_schemas.events import Decided

CLOCK_SKEW_MS = 15 * 60_000
_OLDEST_MS = 7 * 86_400_000
_LARGEST_NUMBER = 2**53
# Decisions that are this close in time share a chunk, and so close together.
_CHUNK_MS = 1_000


class Elsewhere:
    def __init__(self, catalog: Catalog, models: ModelStore) -> None:
        self._catalog = catalog
        self._models = models

    def refusals(self, contexts: Contexts, now: int) -> dict[int, Refused]:
        """Why each row's decision cannot have been made, for those that cannot."""
        refusals = {}
        for row, decided in enumerate(contexts.decided):
            if decided is not None:
                try:
                    self._check(contexts.experiment, decided, contexts.records[row], now)
                except Refused as refusal:
                    refusals[row] = refusal.with_traceback(None)
        return refusals

    def decisions(self, contexts: Contexts, now: int) -> Iterator[Decisions]:
        """For contexts that all hold a sound decision: a batch for each epoch and second."""
        rows: defaultdict[tuple[int | None, int], list[int]] = defaultdict(list)
        for row, decided in enumerate(filter(None, contexts.decided)):
            rows[decided.epoch, decided.time // _CHUNK_MS].append(row)
        for (epoch, _), its in rows.items():
            part = contexts if len(rows) == 1 else contexts.pick(its)
            yield self._in_columns(self._entry(contexts.experiment, epoch), epoch, part, now)

    def _entry(self, name: str, epoch: int | None) -> Entry:
        """The settings of that epoch if they are still known, and else the latest."""
        current, ended = self._catalog.entries.get(name), self._catalog.ended.get(name)
        is_of_ended = ended and ended.terms.epoch == epoch != (current and current.terms.epoch)
        return self._catalog.ended[name] if is_of_ended or current is None else current

    def _check(self, name: str, decided: Decided, record: Record, now: int) -> None:
        entry = self._entry(name, decided.epoch)
        if not 0 <= (decided.epoch or 0) <= entry.terms.epoch:
            detail = f"decision.epoch never existed; the latest is {entry.terms.epoch}"
            raise Refused("out_of_range", detail)
        if not 0 <= (decided.model or 0) <= _LARGEST_NUMBER:
            raise Refused("out_of_range", "decision.model is no version of a model")
        _check_time(decided.time, record, now)
        if entry.arms:
            self._check_arm(decided, entry)
        else:
            _check_action(decided, entry)
        if entry is self._catalog.entries.get(name):
            self._models.get(entry)

    def _check_arm(self, decided: Decided, entry: Entry) -> None:
        if decided.arm is None or decided.probability is None:
            raise Refused("malformed", "decision needs an arm and its probability")
        if not 0 < decided.probability <= 1:
            detail = f"decision.probability {decided.probability:g} is not above 0 and at most 1"
            raise Refused("out_of_range", detail)
        arm = str(decided.arm)
        if arm not in entry.arms and arm not in entry.former_arms and not self._knows(entry, arm):
            raise Refused("no_eligible_arm", f"decision.arm {arm!r:.200} was never one of the arms")
        if decided.arms is not None:
            if len(decided.arms) > limits.ARMS:
                raise Refused("too_large", f"more than {limits.ARMS:,} arms")
            if arm not in map(str, decided.arms):
                raise Refused("no_eligible_arm", f"decision.arm {arm!r} is not in decision.arms")

    def _knows(self, entry: Entry, arm: str) -> bool:
        """The model remembers removed arms after compaction has erased them from `experiments`."""
        is_current = entry is self._catalog.entries.get(entry.name)
        return is_current and arm in self._models.get(entry).model.known_arms

    def _in_columns(
        self, entry: Entry, epoch: int | None, contexts: Contexts, now: int
    ) -> Decisions:
        decided = list(filter(None, contexts.decided))
        count, terms, actions = len(decided), entry.terms, entry.experiment.actions
        # A time in the future would make all that the model knows look old.
        times = [min(it.time, now) for it in decided]
        epoch = terms.epoch if epoch is None else epoch
        if epoch == terms.epoch and entry is self._catalog.entries.get(entry.name):
            encoded, unreadable = self._models.get(entry).model.encode(contexts.features, times)
        else:
            # No learner has this lineage, so these decisions teach nothing.
            terms = replace(terms, epoch=epoch, lineage=f"{epoch}-ended")
            encoded, unreadable = np.empty((count, 0), np.float32), 0
        offered = [it.arms and list(map(str, it.arms)) for it in decided]
        return Decisions(
            replace(contexts, arms=offered),
            terms,
            times,
            ["" if actions else str(it.arm) for it in decided],
            [(it.density if actions else it.probability) or 0.0 for it in decided],
            [it.reason or "policy" for it in decided],
            [it.model or 0 for it in decided],
            [
                {key: it.action[key] for key in actions} or None if it.action else None
                for it in decided
            ],
            [None] * count,
            encoded,
            unreadable,
        )


def _check_time(time: int, record: Record, now: int) -> None:
    check_milliseconds("decision.time", time)
    if time > now + CLOCK_SKEW_MS:
        raise Refused("out_of_range", "decision.time is in the future")
    if time < min(record.timestamp, now) - _OLDEST_MS:
        raise Refused("out_of_range", "decision.time is over a week before its record was written")


def _check_action(decided: Decided, entry: Entry) -> None:
    actions = entry.experiment.actions
    if not decided.action or decided.action.keys() != actions.keys() or decided.density is None:
        raise Refused("malformed", f"decision needs a density, and an action: {', '.join(actions)}")
    if not 0 < decided.density < math.inf:
        raise Refused("out_of_range", f"decision.density {decided.density:g} is not above 0")
    for name, value in decided.action.items():
        if not actions[name].min <= value <= actions[name].max:
            raise Refused("out_of_range", f"decision.action.{name} is outside its range")
