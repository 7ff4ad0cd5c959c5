"""One experiment's model and ledger, as its learner keeps them."""

import numpy as np

from armstream.decide.catalog import Entry
from armstream.formats.history import History
from armstream.formats.snapshots import Snapshot
from armstream.formats.stored import pack, unpack
from armstream.formats.updates import TEACHING, Closed, Update
from armstream.model.model import Model
from armstream.stats.ledger import Ledger, scaled_rewards
from armstream_schemas import Experiment

SNAPSHOT_MS = 200
_SNAPSHOT_BYTES_PER_MS = 1_000


class Student:
    """It goes on from a snapshot. Raises ArmstreamError if that cannot be opened."""

    def __init__(self, entry: Entry, snapshot: Snapshot | None) -> None:
        self.entry = entry
        self.model = Model(entry.experiment, snapshot.model if snapshot else None)
        self.ledger = unpack(snapshot.ledger, Ledger) if snapshot else Ledger()
        self.version = snapshot.version if snapshot else 0
        self.offset = snapshot.offset if snapshot else 0
        self.batches = dict(snapshot.batches) if snapshot else {}
        # The earliest time for its next snapshot: the larger they are, the further apart.
        self.due = 0

    def take(self, offset: int, update: Update | History) -> bool:
        """Learn from a record of `updates`. Returns False if it has done so before."""
        if offset < self.offset:
            return False
        self.offset = offset + 1
        if isinstance(update, History):
            teach(update, self.model, self.ledger, self.entry.experiment)
            return True
        self.batches[update.shard] = update.batch
        self.ledger.record(update, self.entry.experiment)
        if opened := update.opened:
            self.model.opened(opened.teaching, opened.time)
        if hints := update.hints:
            self.model.hinted(hints.arms, hints.changes, hints.times)
        if update.closed:
            self._learn(update.closed)
        return True

    def snapshot(self, now: int) -> Snapshot:
        self.version += 1
        model, ledger = self.model.dump(), pack(self.ledger)
        self.due = now + max(SNAPSHOT_MS, (len(model) + len(ledger)) // _SNAPSHOT_BYTES_PER_MS)
        heading = self.entry.terms.lineage, self.version, now, self.offset, self.batches
        return Snapshot(*heading, model, ledger, self.ledger.decisions)

    def _learn(self, closed: Closed) -> None:
        count = len(closed.arms)
        rewards = scaled_rewards(closed, self.entry.experiment)
        features = np.frombuffer(closed.features, np.float32).reshape(count, -1)
        actions = np.frombuffer(closed.actions, np.float32).reshape(count, -1)
        arms, times, delays, hinted = closed.arms, closed.times, closed.delays, closed.hinted
        if not TEACHING.issuperset(closed.reasons):
            keep = [index for index, reason in enumerate(closed.reasons) if reason in TEACHING]
            rewards, features, actions = rewards[keep], features[keep], actions[keep]
            arms, times = [arms[i] for i in keep], [times[i] for i in keep]
            delays, hinted = [delays[i] for i in keep], hinted and [hinted[i] for i in keep]
        if arms:
            self.model.closed(
                arms,
                features,
                rewards,
                times,
                actions=actions.astype(float) if closed.actions else None,
                delays=delays,
                hinted=hinted or None,
            )


def teach(history: History, model: Model, ledger: Ledger, experiment: Experiment) -> None:
    """Take in one part of a warm start."""
    if history.before != ledger.taught:
        return
    ledger.taught = history.after
    rows = len(history.arms)
    if not rows:
        return
    actions = np.frombuffer(history.actions, np.float32).reshape(rows, -1).astype(np.float64)
    model.taught(
        history.arms,
        np.frombuffer(history.features, np.float32).reshape(rows, model.width),
        np.array(history.rewards),
        history.times,
        actions=actions if history.actions else None,
    )
    ledger.recall(history.arms, history.rewards, history.times, experiment)
