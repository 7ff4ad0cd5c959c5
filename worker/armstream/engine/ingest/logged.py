"""Decisions that an application made by itself and logged: check them, and put them in columns."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from armstream.decide.catalog import Catalog, Entry
from armstream.decide.checks import NO_ITEM, bad_offer
from armstream.decide.columns import Contexts, Decisions
from armstream.decide.decide import add_shown_arms
from armstream.decide.store import ModelStore
from armstream.engine.ingest.decoding import check_milliseconds
from armstream.formats.chunks import CHUNK_MS
from armstream.formats.records import Record, Refused
from armstream_schemas import limits
from armstream_schemas.events import Decided, Placement

CLOCK_SKEW_MS = 15 * 60_000
_OLDEST_MS = 7 * 86_400_000
_LARGEST_NUMBER = 2**53


class LoggedDecisions:
    """Reads the `decision` of contexts, under the settings of the epoch that each names."""

    def __init__(self, catalog: Catalog, models: ModelStore) -> None:
        self._catalog = catalog
        self._models = models

    def refusals(self, contexts: Contexts, now: int) -> dict[int, Refused]:
        """Why each row's decision cannot have been made, for those that cannot."""
        refusals = {}
        for row, decided in enumerate(contexts.decided):
            if decided is not None:
                try:
                    self._check(contexts, row, decided, now)
                except Refused as refusal:
                    refusals[row] = refusal.with_traceback(None)
        return refusals

    def decisions(self, contexts: Contexts, now: int) -> Iterator[Decisions]:
        """For contexts that all have a sound decision: a batch for each epoch and second."""
        rows: defaultdict[tuple[int | None, int], list[int]] = defaultdict(list)
        for row, decided in enumerate(filter(None, contexts.decided)):
            rows[decided.epoch, decided.time // CHUNK_MS].append(row)
        for (epoch, _), own in rows.items():
            part = contexts if len(rows) == 1 else contexts.pick(own)
            yield self._in_columns(self._entry(contexts.experiment, epoch), epoch, part, now)

    def _entry(self, name: str, epoch: int | None) -> Entry:
        """The settings of that epoch if they are still known, and else the latest."""
        current, ended = self._catalog.entries.get(name), self._catalog.ended.get(name)
        is_of_ended = ended and ended.terms.epoch == epoch != (current and current.terms.epoch)
        return self._catalog.ended[name] if is_of_ended or current is None else current

    def _check(self, contexts: Contexts, row: int, decided: Decided, now: int) -> None:
        name = contexts.experiment
        entry = self._entry(name, decided.epoch)
        if not 0 <= (decided.epoch or 0) <= entry.terms.epoch:
            detail = f"decision.epoch never existed; the latest is {entry.terms.epoch}"
            raise Refused("out_of_range", detail)
        if not 0 <= (decided.model or 0) <= _LARGEST_NUMBER:
            raise Refused("out_of_range", "decision.model is no version of a model")
        _check_time(decided.time, contexts.records[row], now)
        if entry.experiment.per_item and not (contexts.items and contexts.items[row]):
            raise NO_ITEM
        if entry.experiment.actions:
            _check_action(decided, entry)
        else:
            self._check_arms(decided, offer_of(decided, contexts.arms[row], entry), entry)
        if entry is self._catalog.entries.get(name):
            self._models.get(entry)

    def _check_arms(self, decided: Decided, offered: list[str] | None, entry: Entry) -> None:
        if offered is not None and len(offered) > limits.ARMS:
            raise Refused("too_large", f"more than {limits.ARMS:,} arms")
        placements = _placements(decided)
        if len(placements) > entry.most_positions:
            raise Refused("malformed", "decision.ranking is longer than the experiment's positions")
        if entry.experiment.any_arms and (
            refusal := bad_offer([place.arm for place in placements])
        ):
            raise refusal
        for place in placements:
            if not 0 < place.probability <= 1:
                detail = f"decision.probability {place.probability:g} is not above 0 and at most 1"
                raise Refused("out_of_range", detail)
            if not self._knows(entry, place.arm):
                detail = f"decision.arm {place.arm!r:.200} was never one of the arms"
                raise Refused("no_eligible_arm", detail)
            if offered is not None and place.arm not in offered:
                detail = (
                    f"decision.arm {place.arm!r} is not in decision.arms, or the context's arms"
                )
                raise Refused("no_eligible_arm", detail)

    def _knows(self, entry: Entry, arm: str) -> bool:
        """The model remembers removed arms after compaction has erased them from `experiments`."""
        if arm in entry.arms or entry.experiment.any_arms or arm in entry.former_arms:
            return True
        is_current = entry is self._catalog.entries.get(entry.name)
        return is_current and arm in self._models.get(entry).model.known_arms

    def _in_columns(
        self, entry: Entry, epoch: int | None, contexts: Contexts, now: int
    ) -> Decisions:
        decided = list(filter(None, contexts.decided))
        count, terms, actions = len(decided), entry.terms, entry.experiment.actions
        # A time in the future would make all that the model knows look old.
        times = [min(logged.time, now) for logged in decided]
        epoch = terms.epoch if epoch is None else epoch
        model = None
        if epoch == terms.epoch and entry is self._catalog.entries.get(entry.name):
            model = self._models.get(entry).model
            encoded, unreadable = model.encode(contexts.features, times)
        else:
            # No learner has this lineage, so these decisions teach nothing.
            terms = replace(terms, epoch=epoch, lineage=f"{epoch}-ended")
            encoded, unreadable = np.empty((count, 0), np.float32), 0
        offered = [offer_of(*both, entry) for both in zip(decided, contexts.arms, strict=True)]
        rankings = [
            [Placement("", logged.density or 0.0)] if actions else _placements(logged)
            for logged in decided
        ]
        # `positions` may have changed since the application last heard.
        terms = replace(terms, positions=max(terms.positions, *map(len, rankings)))
        decisions = Decisions(
            replace(contexts, arms=offered),
            terms,
            times,
            [ranking[0].arm for ranking in rankings],
            [ranking[0].probability for ranking in rankings],
            [logged.reason or "policy" for logged in decided],
            [logged.model or 0 for logged in decided],
            [
                {key: logged.action[key] for key in actions} or None if logged.action else None
                for logged in decided
            ],
            [None] * count,
            encoded,
            unreadable,
            rankings if terms.positions > 1 else [],
        )
        if model:
            add_shown_arms(decisions, model)
        return decisions


def offer_of(decided: Decided, arms: list[str] | None, entry: Entry | None) -> list[str] | None:
    """The arms that the decision was chosen among. None means all of the experiment's."""
    if decided.arms is not None:
        return list(map(str, decided.arms))
    # The manual of 0.2.0 told applications to put the drawn arm alone in the context's `arms`.
    # That is the offer only if the policy had no other choice.
    had_no_choice = decided.probability == 1 and decided.reason in (None, "policy")
    is_only_the_choice = arms == [str(decided.arm)] and not had_no_choice
    return None if is_only_the_choice and not (entry and entry.experiment.any_arms) else arms


def _placements(decided: Decided) -> list[Placement]:
    """The ranking, or else the one arm. Raises Refused."""
    if not decided.ranking:
        if decided.arm is None or decided.probability is None:
            raise Refused("malformed", "decision needs an arm and its probability")
        return [Placement(str(decided.arm), decided.probability)]
    if len({place.arm for place in decided.ranking}) < len(decided.ranking):
        raise Refused("malformed", "decision.ranking has an arm twice")
    if decided.arm is not None and str(decided.arm) != decided.ranking[0].arm:
        raise Refused("malformed", "decision.arm is not the first of decision.ranking")
    return decided.ranking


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
