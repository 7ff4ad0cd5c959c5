"""Everything that one step writes. The runner commits it in one transaction."""

import math
from base64 import b64encode
from collections import Counter, defaultdict
from collections.abc import Callable
from operator import attrgetter
from typing import Literal

import msgspec

from armstream.decide.privacy import dead_letter_payload, masked
from armstream.engine.budget import Budget, OverBudget
from armstream.engine.ingest.decoding import read_names
from armstream.engine.shared import Shared
from armstream.formats.chunks import CHUNK_BYTES, Chunk, Terms
from armstream.formats.records import Record, Refused, Write
from armstream.formats.relay import Relayed
from armstream.formats.stored import pack
from armstream.formats.updates import (
    Cause,
    Closed,
    Fate,
    Fault,
    Hints,
    Ignored,
    Update,
    WholeOutcomes,
    add_ignored,
)
from armstream.policies.shapes import why_no_one_winner
from armstream_schemas import DeadLetter, Topics, limits, slot_of

Counted = Literal[
    "decisions", "outcomes", "dead_letters", "duplicates", "relayed", "unreadable_features"
]

_HINT_ROWS = 400
_EXAMPLE_CHARS = 240
# Finding the closest name compares it with every experiment's, which is slow when there are many.
_SUGGESTIONS_IN_A_STEP = 3
_source = attrgetter("source")


class Outbox:
    """Lists of (key, value) by topic, and figures for the metrics once they are committed."""

    def __init__(
        self,
        slot: int,
        topics: Topics,
        shared: Shared,
        batch: int,
        now: int,
        budget: Budget,
        can_shrink: bool,
    ) -> None:
        self.decisions: list[Write] = []
        self.outcomes: list[Write] = []
        self.dead_letters: list[Write] = []
        self.state: list[Write] = []
        self.policies: list[Write] = []
        # The whole size of the snapshots that are in `policies` as patches.
        self.patched_bytes = 0
        self.relay: defaultdict[int, list[Write]] = defaultdict(list)
        self.counts: Counter[tuple[Counted, tuple[str, ...]]] = Counter()
        self.context_times: list[int] = []
        self.reward_delays: list[int] = []
        self.slot, self.slots, self.batch = slot, shared.slots, batch
        self.budget = budget
        self._catalog = shared.catalog
        self._contexts_topic = topics.contexts
        self._now = now
        self._left = budget.size + CHUNK_BYTES if can_shrink else math.inf
        self._suggestions = _SUGGESTIONS_IN_A_STEP
        self._updates: list[Update] = []
        self._hints: dict[tuple[str, str], Hints] = {}
        self._costs: dict[tuple[str, str, str], Hints] = {}
        self._closed: dict[tuple[str, Terms], tuple[Closed, int]] = {}
        self._latest: dict[tuple[str, str], Update] = {}

    def count(self, what: Counted, *labels: str, by: int = 1) -> None:
        if by:
            self.counts[what, labels] += by

    def count_fate(self, name: str, fate: Fate, source: str, count: int) -> None:
        """Tell the experiment's ledger what became of some records."""
        if count and (update := self._update_for_counts(name)):
            fates = update.fates.setdefault(source, {})
            fates[fate] = fates.get(fate, 0) + count

    def count_fates(self, name: str, fate: Fate, records: list[Record]) -> None:
        sources = list(map(_source, records))
        for source in dict.fromkeys(sources):
            self.count_fate(name, fate, source, sources.count(source))

    def count_missed(
        self, name: str, records: list[Record], detail: Callable[[Record], str]
    ) -> None:
        """Count rewards that merely found no decision. `detail` describes one of each source."""
        counts = Counter(map(_source, records))
        for source, record in dict(zip(map(_source, records), records, strict=True)).items():
            self.count_fate(name, "without_decision", source, counts[source])
            self._count_fault(name, "without_decision", record, detail, counts[source])

    def _count_fault(
        self, name: str, cause: Cause, record: Record, detail: Callable[[Record], str], count: int
    ) -> None:
        if not (update := self._update_for_counts(name)):
            return
        kind = "contexts" if record.topic == self._contexts_topic else "rewards"
        key = ("source", record.source) if record.source else (kind, ""), cause
        if key not in update.faults:
            id = read_names(record)[0]
            place = f"{record.topic}, partition {record.partition}, offset {record.offset}"
            about = f"an id like {masked(id)!r}, in {place}" if id else place
            update.faults[key] = Fault(0, f"{detail(record)[:_EXAMPLE_CHARS]} ({about})")
        update.faults[key].count += count

    def count_ignored(self, name: str, counts: Counter[Ignored]) -> None:
        """Tell the experiment's ledger of features and categories that it has no use for."""
        if counts and (update := self._update_for_counts(name)):
            add_ignored(update.ignored, counts)

    def send(self, slot: int, relayed: Relayed) -> None:
        self.relay[slot].append((None, pack(relayed)))

    def spend(self, size: int) -> None:
        """Count output that is copied from stored decisions, and so not bounded by the input."""
        self._left -= size
        if self._left < 0:
            raise OverBudget

    def unknown_experiment(self, name: str) -> Refused:
        self._suggestions -= 1
        return self._catalog.unknown(name, suggest=self._suggestions >= 0)

    def refuse(
        self, record: Record, refusal: Refused, name: str | None = None, cause: Cause | None = None
    ) -> None:
        """Write a dead letter.

        `name` is the experiment's, for a record that does not say. `cause` is what a warning calls
        the fault, where that says more than the letter's reason.
        """
        id, name = (None, name) if name else read_names(record)
        # A source's records may be private, so nothing of them is copied.
        key, value = (None, b"") if record.source else (record.key, record.value or b"")
        entry = self._catalog.entries.get(name or "")
        payload, is_cut = dead_letter_payload(
            value, entry.experiment if entry else None, record.topic == self._contexts_topic
        )
        letter = DeadLetter(
            reason=refusal.reason,
            detail=refusal.detail[:1000],
            id=id,
            experiment=name,
            topic=record.topic,
            partition=record.partition,
            offset=record.offset,
            payload_base64=b64encode(payload[: limits.RECORD_BYTES]).decode(),
            truncated=is_cut or len(payload) > limits.RECORD_BYTES,
            source=record.source or None,
        )
        self.dead_letters.append((key and key[: limits.KEY_BYTES], msgspec.json.encode(letter)))
        self.count("dead_letters", refusal.reason)
        if name and (update := self._update_for_counts(name)):
            update.dead_letters[refusal.reason] = update.dead_letters.get(refusal.reason, 0) + 1
            self._count_fault(name, cause or refusal.reason, record, lambda _: refusal.detail, 1)
            if record.source:
                self.count_fate(name, "dead_letter", record.source, 1)

    def update(self, name: str, lineage: str) -> Update:
        """A new update for the experiment's learner, to be filled in."""
        update = self._latest[name, lineage] = Update(
            name, lineage, self.slot, self.batch, time=self._now
        )
        self._updates.append(update)
        return update

    def _update_for_counts(self, name: str) -> Update | None:
        """The experiment's latest update, or a new one. None if there is no such experiment."""
        if lineage := self._catalog.lineage(name):
            return self._latest.get((name, lineage)) or self.update(name, lineage)
        return None

    def hints(self, name: str, lineage: str) -> Hints:
        """Hints that have room for one more."""
        hints = self._hints.get((name, lineage))
        if hints is None or len(hints.arms) >= _HINT_ROWS:
            hints = self._hints[name, lineage] = self.update(name, lineage).hints = Hints()
        return hints

    def costs(self, name: str, lineage: str, metric: str) -> Hints:
        """Changes of a limited metric, with room for one more."""
        costs = self._costs.get(key := (name, lineage, metric))
        if costs is None or len(costs.arms) >= _HINT_ROWS:
            costs = self._costs[key] = self.update(name, lineage).costs[metric] = Hints()
        return costs

    def closed(self, name: str, terms: Terms, size: int) -> Closed:
        """Columns of outcomes that have room for `size` more bytes."""
        closed, used = self._closed.get((name, terms), (None, 0))
        if closed is None or used + size > CHUNK_BYTES:
            closed, used = Closed(holdout=terms.holdout, rollout=terms.rollout), 0
            self.update(name, terms.lineage).closed = closed
        self._closed[name, terms] = closed, used + size
        return closed

    def needs_whole_outcomes(self, chunk: Chunk) -> bool:
        """Whether they may be void, or may teach a model that encodes features otherwise."""
        entry = self._catalog.entries.get(chunk.experiment)
        if entry is None or not entry.continues(chunk.terms.lineage):
            return False
        return (
            entry.name in self._catalog.relearnings
            or entry.terms.lineage != chunk.terms.lineage
            or entry.experiment.has_void_within(chunk.time - chunk.spread, chunk.time)
        )

    def send_whole(self, chunk: Chunk, records: list[bytes]) -> None:
        """Send the learner some of a chunk's outcomes as they were written."""
        whole, room = WholeOutcomes(chunk.terms, []), 0
        for record in records:
            if len(record) > room:
                whole, room = WholeOutcomes(chunk.terms, []), CHUNK_BYTES
                update = self.update(chunk.experiment, chunk.terms.lineage)
                update.outcomes = whole
                update.relearning = self._catalog.relearnings.get(chunk.experiment, 0)
            whole.records.append(record)
            room -= len(record)

    def has_contest(self, name: str) -> bool:
        """Whether the experiment's learner compares its arms to find one winner."""
        entry = self._catalog.entries.get(name)
        return entry is not None and why_no_one_winner(entry.experiment) is None

    def relayed(self) -> dict[int, list[Write]]:
        """The records for `relay`, by partition."""
        return self.relay

    def updates(self) -> dict[int, list[Write]]:
        """The records for `updates`, by partition."""
        records: dict[int, list[Write]] = defaultdict(list)
        for update in self._updates:
            key = update.experiment.encode()
            records[slot_of(key, self.slots)].append((key, pack(update)))
        return records
