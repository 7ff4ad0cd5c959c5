"""The model and the books that are being made again from an experiment's outcomes."""

from collections import Counter
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from itertools import islice

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from armstream.decide.catalog import Entry
from armstream.decide.store import open_snapshot
from armstream.engine.learn.trainer import Trainer
from armstream.engine.relearn.whole_outcomes import (
    WholeOutcome,
    apart_from_void,
    closed_of,
    read_outcome,
)
from armstream.formats.chunks import Terms
from armstream.formats.experiments import read_stored, write_stored
from armstream.formats.snapshots import ItemRows, Snapshot
from armstream.formats.stored import pack, unpack
from armstream.formats.updates import TEACHING, Closed, Opened, Update
from armstream.model import Model
from armstream.results.books.ledger import Ledger, is_one_choice, ledger_names
from armstream.results.books.lift import Holdout
from armstream.results.books.offers import count_offers
from armstream.results.books.positions import by_position
from armstream.results.books.repair import Correction, repaired

# Some policies take one step for each batch, so batches start small, as live ones would.
_FEWEST_IN_A_BATCH, _MOST_IN_A_BATCH, _BATCHES_IN_THE_PAST = 20, 2_000, 50
_FORGOTTEN_AT_ONCE = 100_000
_NEVER = 2**62


class Succession(Struct):
    """What a standby carries beside its model and ledger, so that a learner can finish it."""

    # The stored definition that it replaces.
    before: bytes
    correction: Correction = field(default_factory=Correction)
    # The live lift's comparison: the first decision time that it covers, and its rollouts.
    lift_since: int = 0
    rollout_steps: list[float] = []
    # Digests of the outcomes that were taught after the announcement, and so may be parked too.
    taught: list[bytes] = []


class Successor:
    """Learns one experiment's outcomes again, under the definition in `entry`."""

    def __init__(self, entry: Entry, succession: Succession, standby: Snapshot | None) -> None:
        self.trainer = Trainer(entry, standby)
        self.succession = succession
        self.before = Entry.of(entry.name, read_stored(entry.name, succession.before))
        self._model_before = Model(self.before.experiment)
        # The outcomes that it has been given, those that are void, and the first one's time.
        self.outcomes = self.voided = self.earliest = 0
        # How many of those were not void before, and how many were void and no longer are.
        self.newly_void = self.restored = 0

    @classmethod
    def begin(cls, before: Entry, after: Entry, live: Ledger) -> "Successor":
        """A successor that knows nothing yet. `live` is the ledger as it stands."""
        succession = Succession(write_stored(before.experiment, frozenset())[0])
        if live.holdout and live.holdout.describes(before.experiment):
            succession.lift_since = live.holdout.first_decided
            succession.rollout_steps = live.holdout.rollout_steps
        elif live.outcomes:
            # The holdout has changed since the last outcome, so its lift has yet to begin.
            succession.lift_since = _NEVER
        return cls(after, succession, None)

    @classmethod
    def open(cls, entry: Entry, standby: Snapshot) -> "Successor":
        """Go on from a standby. Raises ArmstreamError if it cannot be opened."""
        return cls(entry, unpack(standby.succession, Succession), standby)

    def teach(self, records: Iterable[bytes], *, may_be_parked: bool = False) -> None:
        """Take in records of `outcomes`, oldest first. Those of others are passed over."""
        outcomes = self._own(records, may_be_parked)
        while True:
            size = sum(self.trainer.ledger.statuses.values()) // _BATCHES_IN_THE_PAST
            size = min(max(size, _FEWEST_IN_A_BATCH), _MOST_IN_A_BATCH)
            if not (batch := list(islice(outcomes, size))):
                return
            alike: dict[tuple[bool, bool], list[WholeOutcome]] = {}
            for outcome in batch:
                key = bool(outcome.ranking), outcome.time >= self.succession.lift_since
                alike.setdefault(key, []).append(outcome)
            for (_, is_in_lift), group in alike.items():
                self._teach(group, is_in_lift)

    def standby(self, entry: Entry, live: Snapshot | None, now: int) -> tuple[Snapshot, ItemRows]:
        """Its snapshot and items, under the `entry` that will put it in force."""
        trainer = self.trainer
        trainer.entry = entry
        if live:
            self._take_over(live)
        snapshot, items = trainer.snapshot(now)
        snapshot.succession = pack(self.succession)
        return snapshot, items

    def succeed(self, live: Snapshot, parked: Iterable[Update]) -> Trainer:
        """The trainer that goes on from the `live` snapshot, with this model in place of its own.

        `parked` are the updates that the snapshot has taken in since the announcement.
        """
        taught = set(self.succession.taught)
        whole = (update.outcomes.records for update in parked if update.outcomes)
        self.teach(record for some in whole for record in some if _digest(record) not in taught)
        trainer = self.trainer
        self._take_over(live)
        trainer.ledger = repaired(
            unpack(live.ledger, Ledger),
            trainer.ledger,
            self.succession.correction,
            self.before.experiment,
            trainer.entry.experiment,
        )
        trainer.offset, trainer.batches = live.offset, dict(live.batches)
        return trainer

    def _take_over(self, live: Snapshot) -> None:
        """Take from the live snapshot what outcomes cannot tell."""
        self.trainer.model.take_over(open_snapshot(self.before.experiment, live))
        self.trainer.stops = live.stops
        self.trainer.version = max(self.trainer.version, live.version)

    def _own(self, records: Iterable[bytes], may_be_parked: bool) -> Iterator[WholeOutcome]:
        name, epoch = self.before.name, self.before.terms.epoch
        for record in records:
            try:
                outcome = read_outcome(record)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                # Workers write no such record, so no ledger has counted it.
                continue
            is_own = outcome.experiment == name and outcome.epoch == epoch
            if is_own and outcome.reason != "excluded":
                if may_be_parked:
                    self.succession.taught.append(_digest(record))
                yield outcome

    def _teach(self, outcomes: list[WholeOutcome], is_in_lift: bool) -> None:
        trainer, entry = self.trainer, self.trainer.entry
        counted, void = apart_from_void(outcomes, entry.experiment)
        self.outcomes += len(outcomes)
        self.voided += len(void)
        self.earliest = self.earliest or min(outcome.time for outcome in outcomes)
        trainer.ledger.voided += len(void)
        self._correct(outcomes, counted, is_in_lift)
        if not counted:
            return
        closed = self._closed(counted, entry, trainer.model, trainer.ledger, is_in_lift)
        time, opened = max(closed.times), _opened(closed, counted, entry)
        update = Update(entry.name, entry.terms.lineage, 0, 0, opened, closed=closed, time=time)
        trainer.take(trainer.offset, update, time)
        trainer.model.forget_items(time, _FORGOTTEN_AT_ONCE)

    def _correct(
        self, outcomes: list[WholeOutcome], counted: list[WholeOutcome], is_in_lift: bool
    ) -> None:
        """Add up the outcomes that the live ledger has counted in another way, in both ways."""
        before, after, correction = self.before, self.trainer.entry, self.succession.correction
        removed, added = apart_from_void(outcomes, before.experiment)[0], counted
        unchanged = set(map(id, removed)) & set(map(id, added))
        self.newly_void += len(removed) - len(unchanged)
        self.restored += len(added) - len(unchanged)
        if before.experiment.scores_like(after.experiment):
            removed, added = (
                [outcome for outcome in side if id(outcome) not in unchanged]
                for side in (removed, added)
            )
        for side, entry, model, ledger in (
            (removed, before, self._model_before, correction.removed),
            (added, after, self.trainer.model, correction.added),
        ):
            if side:
                closed = self._closed(side, entry, model, ledger, is_in_lift)
                ledger.add_totals(closed, entry.experiment)

    def _closed(
        self,
        outcomes: list[WholeOutcome],
        entry: Entry,
        model: Model,
        ledger: Ledger,
        is_in_lift: bool,
    ) -> Closed:
        """The outcomes in columns, for a ledger whose lift covers what the live one's does."""
        has_lift = is_in_lift and Holdout.start(self.before.experiment).describes(entry.experiment)
        terms: Terms = replace(
            entry.terms, holdout=entry.terms.holdout * has_lift, rollout=1.0, learn="at_close"
        )
        if terms.holdout and not ledger.holdout:
            ledger.holdout = Holdout.start(entry.experiment, self.succession.lift_since)
            ledger.holdout.rollout_steps = self.succession.rollout_steps
        return closed_of(outcomes, terms, model)


def _opened(closed: Closed, outcomes: list[WholeOutcome], entry: Entry) -> Opened:
    """What a shard would have told of these outcomes' decisions."""
    experiment, placed = entry.experiment, by_position(closed)[0] if closed.rankings else closed
    names = ledger_names(placed.arms, experiment)
    teaching: Counter[str] = Counter()
    if not (experiment.any_arms or experiment.per_item):
        rows = zip(names, placed.reasons, strict=True)
        teaching.update(name for name, reason in rows if reason in TEACHING)
    offered = (outcome.arms for outcome in outcomes)
    offers = count_offers(offered) if is_one_choice(experiment) else {}
    return Opened(max(closed.times), Counter(names), teaching, offers, len(names) - len(outcomes))


def _digest(record: bytes) -> bytes:
    return blake2b(record, digest_size=8).digest()
