"""One experiment's model and ledger, as its learner keeps them."""

import numpy as np

from armstream.decide.catalog import Entry
from armstream.decide.store import item_policy, open_snapshot
from armstream.formats.history import History
from armstream.formats.snapshots import ItemRows, Snapshot
from armstream.formats.stored import pack, unpack
from armstream.formats.updates import TEACHING, Closed, Update
from armstream.model.model import Model
from armstream.model.offer_model import AnyModel, OfferModel
from armstream.results.books.ledger import Ledger, scaled_rewards
from armstream.results.books.positions import by_position
from armstream_schemas import Experiment

SNAPSHOT_MS = 200
_SNAPSHOT_BYTES_PER_MS = 1_000


class Student:
    """It goes on from a snapshot. Raises ArmstreamError if that cannot be opened."""

    def __init__(self, entry: Entry, snapshot: Snapshot | None) -> None:
        self.entry = entry
        self.model = open_snapshot(entry.experiment, snapshot)
        self._pooled = item_policy(self.model)
        self.ledger = unpack(snapshot.ledger, Ledger) if snapshot else Ledger()
        self.version = snapshot.version if snapshot else 0
        self.offset = snapshot.offset if snapshot else 0
        self.batches = dict(snapshot.batches) if snapshot else {}
        # The earliest time for its next snapshot: the larger they are, the further apart.
        self.due = 0

    @property
    def unsent_bytes(self) -> int:
        """Of the items that the next snapshot must go with."""
        return self._pooled.items.unsent_bytes if self._pooled else 0

    def take(self, offset: int, update: Update | History, now: int) -> bool:
        """Learn from a record of `updates`. Returns False if it has done so before."""
        if offset < self.offset:
            return False
        self.offset = offset + 1
        self.ledger.follow_conclusion(self.entry.experiment, self.model)
        if self._pooled:
            self._pooled.tell_time(now)
        if isinstance(update, History):
            teach(update, self.model, self.ledger, self.entry.experiment)
            return True
        self.batches[update.shard] = update.batch
        self.ledger.record(update, self.entry.experiment)
        if isinstance(self.model, Model):
            _learn(self.model, update, self.entry.experiment)
        elif update.closed:
            _learn_positions(self.model, update.closed, self.entry.experiment)
        return True

    def forget_items(self, now: int, most: int) -> int:
        if not self._pooled:
            return 0
        self._pooled.tell_time(now)
        return self._pooled.forget(most)

    def confirm(self, followed: Snapshot | None) -> None:
        """Note the latest snapshot that has come back from Kafka, after its items."""
        if self._pooled and followed and followed.lineage == self.entry.terms.lineage:
            self._pooled.items.confirm(followed.version, followed.items or {})

    def snapshot(self, now: int) -> tuple[Snapshot, ItemRows]:
        """The next snapshot, and the items that changed since the last."""
        self.version += 1
        items = self._pooled.items.send(self.version) if self._pooled else {}
        model, ledger = self.model.dump(), pack(self.ledger)
        self.due = now + max(SNAPSHOT_MS, (len(model) + len(ledger)) // _SNAPSHOT_BYTES_PER_MS)
        heading = self.entry.terms.lineage, self.version, now, self.offset, self.batches
        return Snapshot(*heading, model, ledger, self.ledger.decisions), items


def _learn(model: Model, update: Update, experiment: Experiment) -> None:
    if opened := update.opened:
        model.opened(opened.teaching, opened.time)
    if hints := update.hints:
        model.hinted(hints.arms, hints.changes, hints.times)
    if not (closed := update.closed):
        return
    count = len(closed.arms)
    rewards = scaled_rewards(closed, experiment)
    features = np.frombuffer(closed.features, np.float32).reshape(count, -1)
    actions = np.frombuffer(closed.actions, np.float32).reshape(count, -1)
    arms, times, delays, hinted = closed.arms, closed.times, closed.delays, closed.hinted
    if not TEACHING.issuperset(closed.reasons):
        keep = [index for index, reason in enumerate(closed.reasons) if reason in TEACHING]
        rewards, features, actions = rewards[keep], features[keep], actions[keep]
        arms, times = [arms[i] for i in keep], [times[i] for i in keep]
        delays, hinted = [delays[i] for i in keep], hinted and [hinted[i] for i in keep]
    model.closed(
        arms,
        features,
        rewards,
        times,
        actions=actions.astype(float) if closed.actions else None,
        delays=delays,
        hinted=hinted or None,
    )


def _learn_positions(model: OfferModel, closed: Closed, experiment: Experiment) -> None:
    kept = np.frombuffer(closed.features, np.float32).reshape(len(closed.arms), -1)
    shown, rows, positions = by_position(closed)
    rewards = scaled_rewards(shown, experiment)
    rewards[[reason not in TEACHING for reason in shown.reasons]] = np.nan
    x = model.by_position(kept, np.array(rows, np.intp), np.array(positions, np.intp))
    model.taught(shown.arms, x, rewards, shown.times, items=shown.items, positions=positions)


def teach(history: History, model: AnyModel, ledger: Ledger, experiment: Experiment) -> None:
    """Take in one part of a warm start."""
    if history.before != ledger.taught:
        return
    ledger.taught = history.after
    rows = len(history.arms)
    if not rows:
        return
    x = np.frombuffer(history.features, np.float32).reshape(rows, model.width)
    taught = history.arms, x, np.array(history.rewards), history.times
    if isinstance(model, OfferModel):
        model.taught(*taught, items=history.items, positions=history.positions)
    else:
        actions = np.frombuffer(history.actions, np.float32).reshape(rows, -1).astype(np.float64)
        model.taught(*taught, actions=actions if history.actions else None)
    ledger.recall(history.arms, history.rewards, history.times, experiment)
