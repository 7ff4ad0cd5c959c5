"""One experiment's model and ledger, as its learner keeps them."""

from itertools import chain, compress

import numpy as np
from msgspec.structs import replace

from armstream.decide.catalog import Entry
from armstream.decide.store import open_snapshot
from armstream.engine.learn.gathering import can_wait, merge
from armstream.engine.learn.spending import count_spend, open_accounts
from armstream.engine.relearn.whole_outcomes import apart_from_void, closed_of, read_outcome
from armstream.formats.history import History
from armstream.formats.snapshots import ItemRows, Snapshot
from armstream.formats.stored import pack, unpack
from armstream.formats.updates import TEACHING, AnyUpdate, Closed, Update, WholeOutcomes
from armstream.model import Model, Shown
from armstream.policies.offers import take
from armstream.results.books.guards import new_stops
from armstream.results.books.ledger import Ledger, scaled_rewards
from armstream.results.books.positions import by_position
from armstream.results.judging import judge, start_tally_if_due
from armstream_schemas import Experiment

SNAPSHOT_MS = 200
_SNAPSHOT_BYTES_PER_MS = 1_000
# News of a change may take the turns of so many later snapshots. Those are then further apart.
_URGENT_SNAPSHOTS = 8
# From so many outcomes on, a model is published whole whenever they have doubled.
_FIRST_WHOLE = 16


class Trainer:
    """Teaches one experiment's model and ledger from updates, and makes their snapshots.

    It goes on from a snapshot. Raises ArmstreamError if that cannot be opened.
    """

    def __init__(self, entry: Entry, snapshot: Snapshot | None) -> None:
        self.entry = entry
        self.model = open_snapshot(entry.experiment, snapshot)
        self.ledger = unpack(snapshot.ledger, Ledger) if snapshot else Ledger()
        self.version = snapshot.version if snapshot else 0
        self.offset = snapshot.offset if snapshot else 0
        self.batches = dict(snapshot.batches) if snapshot else {}
        # The earliest time for its next snapshot: the larger they are, the further apart.
        self.due = 0
        # That time for news of a change, and until when the snapshots so far have used their turns.
        self._due_if_urgent = self._booked_until = 0
        self.stops = snapshot.stops if snapshot else ()
        # Whether a guard has stopped it since its last snapshot, which then must not wait.
        self.is_urgent = False
        # Updates that it has taken, merged into one, and will learn from before its next snapshot.
        self._gathered: Update | None = None
        # Whether its last snapshot must be written whole. Clients of release 0.2.0 read no patch
        # and no journal, and would otherwise decide from an empty model for hundreds of outcomes.
        self.has_doubled = False
        self._doublings = _doublings_in(self.ledger)

    @property
    def unsent_bytes(self) -> int:
        """Of the items that the next snapshot must go with."""
        return self.model.items.unsent_bytes

    def follow(self, entry: Entry, now: int) -> None:
        """Go on under a new definition, with the same model."""
        self._learn_gathered(now)
        self.entry = entry
        self.model.configure(entry.experiment)

    def take(self, offset: int, update: AnyUpdate, now: int, *, gathers: bool = False) -> bool:
        """Learn from a record of `updates`. Returns False if it has done so before.

        If it `gathers`, the learning may be put off until the next snapshot.
        """
        if offset < self.offset:
            return False
        self.offset = offset + 1
        if isinstance(update, Update):
            self.batches[update.shard] = update.batch
            is_own = update.lineage == self.entry.terms.lineage
            if gathers and is_own and can_wait(update, self.entry.experiment):
                if not (self._gathered and merge(self._gathered, update)):
                    self._learn_gathered(now)
                    self._gathered = update
                return True
        self._learn_gathered(now)
        self._learn(update, now)
        return True

    def _learn_gathered(self, now: int) -> None:
        if update := self._gathered:
            self._gathered = None
            self._learn(update, now)

    def _learn(self, update: AnyUpdate, now: int) -> None:
        self.ledger.follow_conclusion(self.entry.experiment, self.model)
        self.model.tell_time(now)
        is_encoded_alike = update.lineage == self.entry.terms.lineage
        if isinstance(update, History) and is_encoded_alike:
            teach(update, self.model, self.ledger, self.entry.experiment)
        if not isinstance(update, Update):
            return
        if not is_encoded_alike:
            # It is of decisions from before a relearning, whose outcomes come whole.
            opened = update.opened and replace(update.opened, arms=[], features=b"")
            update = replace(update, opened=opened, closed=None)
        if self.model.spending:
            open_accounts(self.model, self.ledger)
        if update.outcomes:
            update = replace(update, closed=self._unless_void(update.outcomes))
        if self.model.spending:
            count_spend(update, self.model)
        start_tally_if_due(self.ledger, self.model)
        self.ledger.record(update, self.entry.experiment)
        alerts = self.model.alerts
        learn_from(update, self.model)
        if self.model.alerts != alerts:
            self.due = min(self.due, self._due_if_urgent)
        if update.closed:
            judge(update.closed, self.ledger, self.model)
            self._check_guards(now)

    def _unless_void(self, whole: WholeOutcomes) -> Closed | None:
        """The outcomes that count. The decisions of the others are taken back."""
        experiment = self.entry.experiment
        counted, void = apart_from_void(list(map(read_outcome, whole.records)), experiment)
        if void:
            closed = closed_of(void, whole.terms, self.model)
            update = Update(self.entry.name, self.entry.terms.lineage, 0, 0, closed=closed)
            if self.model.spending:
                # Money that was spent stays spent.
                count_spend(update, self.model)
            self.ledger.take_back(closed, experiment)
            # An outcome that nobody saw ends its pending pull, and teaches nothing.
            closed.statuses = ["not_shown"] * len(void)
            for place in chain.from_iterable(closed.rankings):
                place.shown = False
            learn_from(update, self.model)
        return closed_of(counted, whole.terms, self.model) if counted else None

    def _check_guards(self, now: int) -> None:
        experiment, holdout = self.entry.experiment, self.ledger.holdout
        self.stops = experiment.standing(self.stops)
        if holdout and (found := [*new_stops(holdout.guards, self.stops, experiment, now)]):
            self.stops, self.is_urgent = (*self.stops, *found), True

    def confirm(self, followed: Snapshot | None) -> None:
        """Note the latest snapshot that has come back from Kafka, after its items."""
        if followed and followed.lineage == self.entry.terms.lineage:
            self.model.items.confirm(followed.version, followed.items or {})

    def snapshot(self, now: int) -> tuple[Snapshot, ItemRows]:
        """The next snapshot, and the items that changed since the last."""
        self._learn_gathered(now)
        self.version, self.is_urgent = self.version + 1, False
        items = self.model.items.send(self.version)
        doublings = _doublings_in(self.ledger)
        self.has_doubled, self._doublings = doublings > self._doublings, doublings
        if self.has_doubled:
            self.model.restart_journal()
        model, ledger = self.model.dump(to_publish=True), pack(self.ledger)
        turn = max(SNAPSHOT_MS, (len(model) + len(ledger)) // _SNAPSHOT_BYTES_PER_MS)
        # Each ordinary snapshot waits up to a turn longer, to pay for those that urgent ones took.
        self._booked_until = max(self._booked_until, now) + turn
        self.due = min(self._booked_until, now + 2 * turn)
        self._due_if_urgent = max(now + SNAPSHOT_MS, self._booked_until - _URGENT_SNAPSHOTS * turn)
        heading = self.entry.terms.lineage, self.version, now, self.offset, self.batches
        snapshot = Snapshot(*heading, model, ledger, self.ledger.decisions, stops=self.stops)
        snapshot.spends = self.model.spending.spends()
        return snapshot, items


def _doublings_in(ledger: Ledger) -> int:
    return ((ledger.outcomes + ledger.taught_rows) // _FIRST_WHOLE).bit_length()


def learn_from(update: Update, model: Model) -> None:
    if opened := update.opened:
        model.opened(opened.teaching, opened.time)
    if hints := update.hints:
        model.hinted(hints.arms, hints.changes, hints.times)
    if not (closed := update.closed):
        return
    shown, delays, hinted = shown_in(closed, model.experiment), closed.delays, closed.hinted
    if not TEACHING.issuperset(closed.reasons):
        teaches = [reason in TEACHING for reason in closed.reasons]
        sizes = list(map(len, closed.rankings)) or 1
        shown = take(shown, np.flatnonzero(np.repeat(teaches, sizes)))
        delays, hinted = list(compress(delays, teaches)), list(compress(hinted, teaches))
    model.closed(shown, delays, hinted)


def shown_in(closed: Closed, experiment: Experiment) -> Shown:
    """A row for each position of each outcome."""
    placed = by_position(closed)[0] if closed.rankings else closed
    return Shown.of(
        experiment,
        placed.arms,
        np.frombuffer(closed.features, np.float32).reshape(len(closed.arms), -1),
        scaled_rewards(placed, experiment),
        closed.times,
        items=closed.items,
        sizes=list(map(len, closed.rankings)),
        actions=np.frombuffer(closed.actions, np.float32),
    )


def teach(history: History, model: Model, ledger: Ledger, experiment: Experiment) -> None:
    """Take in one part of a warm start."""
    if history.before != ledger.taught:
        return
    ledger.taught = history.after
    rows = len(history.arms)
    if not rows:
        return
    shown = Shown.of(
        experiment,
        history.arms,
        np.frombuffer(history.features, np.float32).reshape(rows, -1),
        history.rewards,
        history.times,
        items=history.items,
        positions=history.positions,
        actions=np.frombuffer(history.actions, np.float32),
    )
    model.learn(shown)
    ledger.recall(history.arms, history.rewards, history.times, experiment)
