"""Find one id's or one unit's records in the topics, in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress

import msgspec

from armstream.decide.privacy import only_declared
from armstream.decide.reading import decode
from armstream.formats.chunks import Chunk
from armstream.formats.records import Record, Refused
from armstream.formats.state import Joins
from armstream.formats.stored import unpack
from armstream.results.explain.findings import Choice, Event, Explained, Findings, Letter
from armstream.results.explain.pending import add_joined, pending_in
from armstream.results.explain.sifting import Latest, as_text, events_of
from armstream_schemas import Experiment, Reward

# Of repeats, rewards and dead letters.
MOST_EVENTS = 1_000
_MOST_CONTEXTS = 100_000

_Place = tuple[str, int, int]
_reward = msgspec.json.Decoder(Reward)


class Search:
    """For an id or else a unit. Give it each topic's records, in the order of `readers`."""

    def __init__(
        self, name: str, experiment: Experiment, id: str | None, unit: str | None, limit: int
    ) -> None:
        self._name, self._experiment, self._id, self._unit = name, experiment, id, unit
        # By id and time, as an id is free again once its window has closed.
        self._decisions = Latest[Explained](limit)
        # The times of those whose window is open, by slot and chunk, and then by id.
        self._open: dict[tuple[int, str], dict[str, int]] = {}
        # Those whose events matter. The decisions that are found add theirs.
        self._ids, self._units = {id} - {None}, {unit} - {None}
        self._contexts = 0
        self._context_places = deque[_Place](maxlen=_MOST_CONTEXTS)
        self._sent, self._letters = Latest[Event](MOST_EVENTS), Latest[Letter](MOST_EVENTS)

    def readers(self) -> dict[str, Callable[[Iterable[Record]], None]]:
        """By field of Topics. `state` is first, so that a window that closes meanwhile is seen."""
        return {
            "state": self._read_state,
            "outcomes": self._read_outcomes,
            "decisions": self._read_decisions,
            "contexts": self._read_contexts,
            "rewards": self._read_rewards,
            "dead_letters": self._read_dead_letters,
        }

    def findings(self, since: int) -> Findings:
        decisions = self._decisions.oldest_first()
        if self._experiment.keep_features == "declared":
            # Records from before this setting was applied still have the other features.
            for decision in decisions:
                _drop_undeclared(decision, self._experiment)
        sent, letters = self._sent.oldest_first(), self._letters.oldest_first()
        cut = ["decisions"] * self._decisions.is_cut + ["rewards_sent"] * self._sent.is_cut
        cut += ["dead_letters"] * self._letters.is_cut
        return Findings(self._name, since, decisions, self._contexts, sent, letters, cut)

    def _read_state(self, records: Iterable[Record]) -> None:
        for record in records:
            table, _, key = (record.key or b"").decode(errors="replace").partition("/")
            if table == "chunk" and record.value is None:
                for found in self._open.pop((record.partition, key), {}).items():
                    if it := self._decisions.get(found):
                        it.window, it.joined = "closed", None
            elif table == "chunk" and record.value:
                chunk = unpack(record.value, Chunk)
                if chunk.experiment == self._name:
                    for it in pending_in(chunk, self._id, self._unit):
                        self._open.setdefault((record.partition, key), {})[it.id] = it.time
                        self._decisions.put((it.id, it.time), it)
            elif table == "joins" and record.value and self._open:
                joins = unpack(record.value, Joins)
                for chunk_key, reward in zip(joins.chunks, joins.rewards, strict=True):
                    time = self._open.get((record.partition, chunk_key), {}).get(reward.id, -1)
                    if it := self._decisions.get((reward.id, time)):
                        add_joined(it, reward)

    def _read_outcomes(self, records: Iterable[Record]) -> None:
        for record, id, unit, _ in events_of(self._name, records, is_input=False):
            if id in self._ids or unit in self._units:
                it = msgspec.json.decode(record.value or b"", type=Explained)
                it.window = "closed"
                self._decisions.put((it.id, it.time), it)
        for it in self._decisions.oldest_first():
            self._ids.add(it.id)
            if it.unit and self._experiment.reward.by_unit:
                self._units.add(it.unit)

    def _read_decisions(self, records: Iterable[Record]) -> None:
        """They have no unit and no features, but they alone show what a repeat was answered."""
        for record, id, _, heading in events_of(self._name, records, is_input=False):
            if id not in self._ids:
                continue
            it = msgspec.json.decode(record.value or b"", type=Explained)
            first = self._decisions.get((it.id, it.time))
            if first is None and self._id is not None:
                self._decisions.put((it.id, it.time), first := it)
            if first and heading.repeat and len(first.repeats) < MOST_EVENTS:
                first.repeats.append(msgspec.json.decode(record.value or b"", type=Choice))

    def _read_contexts(self, records: Iterable[Record]) -> None:
        """Their features are never shown: the worker may have been told to drop some."""
        for record, id, unit, heading in events_of(self._name, records, is_input=True):
            if (id == self._id) if self._id is not None else (unit == self._unit):
                self._contexts += 1
                self._context_places.append(_place(record))
                if heading.decision and (it := self._decisions.get((id, heading.decision.time))):
                    it.local = True

    def _read_rewards(self, records: Iterable[Record]) -> None:
        for record, id, unit, _ in events_of(self._name, records, is_input=True):
            if (id in self._ids) if id is not None else (unit in self._units):
                with suppress(Refused):
                    self._sent.put(_place(record), _event(decode(record.value, _reward), record))

    def _read_dead_letters(self, records: Iterable[Record]) -> None:
        """They name no unit, so a unit's are known by the records that they are about."""
        contexts = set(self._context_places)
        for record, id, _, _ in events_of(self._name, records, is_input=False):
            with suppress(msgspec.ValidationError):
                letter = msgspec.json.decode(record.value or b"", type=Letter)
                letter.time, place = record.timestamp, _place(letter)
                if sent := self._sent.get(place):
                    sent.refused = letter.reason
                if sent or id in self._ids or place in contexts:
                    self._letters.put(place, letter)


def _drop_undeclared(it: Explained, experiment: Experiment) -> None:
    if it.features is not None:
        it.features = only_declared(it.features, experiment.features)
    of_arms = (it.arm_features or {}).items()
    kept = {arm: only_declared(own, experiment.arm_features) for arm, own in of_arms}
    it.arm_features = kept or None


def _event(it: Reward, record: Record) -> Event:
    return Event(
        time=record.timestamp,
        id=as_text(it.id),
        unit=as_text(it.unit),
        arm=as_text(it.arm),
        reward=float(it.reward) if isinstance(it.reward, bool) else it.reward,
        metrics=it.metrics,
        reward_id=as_text(it.reward_id),
        shown=it.shown,
        fallback=it.fallback,
    )


def _place(it: Record | Letter) -> _Place:
    return it.topic, it.partition, it.offset
