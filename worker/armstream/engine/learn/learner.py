"""A learner: it updates the models and ledgers of the experiments whose names hash to its slot."""

import numpy as np

from armstream.decide.catalog import Catalog, Entry
from armstream.engine.outbox import Outbox
from armstream.formats.history import History, teach
from armstream.formats.snapshots import Snapshot, Snapshots, part_key, split
from armstream.formats.stored import pack, unpack
from armstream.formats.updates import TEACHING, Closed, Update
from armstream.model.model import Model
from armstream.stats.ledger import Ledger, scaled_rewards
from armstream_schemas import slot_of

SNAPSHOT_MS = 200
_SNAPSHOT_BYTES_PER_MS = 1_000
# Every worker loads each snapshot, so a learner with many experiments takes them in turns.
_SNAPSHOTS_IN_A_TURN = 5


class _Student:
    """One experiment's model and ledger, from the last snapshot on."""

    def __init__(self, entry: Entry, snapshot: Snapshot | None) -> None:
        self.entry = entry
        self.model = Model(entry.experiment, snapshot.model if snapshot else None)
        self.ledger = unpack(snapshot.ledger, Ledger) if snapshot else Ledger()
        self.version = snapshot.version if snapshot else 0
        self.offset = snapshot.offset if snapshot else 0
        self.batches = dict(snapshot.batches) if snapshot else {}
        self.due = 0

    def take(self, update: Update) -> None:
        self.batches[update.shard] = update.batch
        self.ledger.record(update, self.entry.experiment)
        if opened := update.opened:
            self.model.opened(opened.teaching, opened.time)
        if hints := update.hints:
            self.model.hinted(hints.arms, hints.changes, hints.times)
        if update.closed:
            self._learn(update.closed)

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

    def snapshot(self, now: int) -> Snapshot:
        self.version += 1
        model, ledger = self.model.dump(), pack(self.ledger)
        self.due = now + max(SNAPSHOT_MS, (len(model) + len(ledger)) // _SNAPSHOT_BYTES_PER_MS)
        lineage = self.entry.terms.lineage
        return Snapshot(lineage, self.version, now, self.offset, self.batches, model, ledger)


class Learner:
    """Build it only when `snapshots` holds all that this slot ever committed."""

    def __init__(self, slot: int, slots: int, catalog: Catalog, snapshots: Snapshots) -> None:
        self._catalog = catalog
        self._checked = -1
        self._restored = {
            name: snapshot
            for name, snapshot in snapshots.latest.items()
            if slot_of(name.encode(), slots) == slot
        }
        self._part_counts = {name: snapshots.part_counts[name] for name in self._restored}
        self._students: dict[str, _Student] = {}
        # For each experiment, the first offset that its snapshot lacks; the oldest is first.
        self._unsaved: dict[str, int] = {}
        self._next_turn = 0

    def resume_offset(self, read: int) -> int:
        """Where a restart must read `updates` from, if it has been read up to `read`."""
        return next(iter(self._unsaved.values()), read)

    def has_work(self, now: int) -> bool:
        return self._checked != self._catalog.version or bool(self._due(now))

    def step(self, updates: list[tuple[int, Update | History]], now: int, out: Outbox) -> None:
        if self._checked != self._catalog.version:
            self._checked = self._catalog.version
            self._drop_outdated(out)
        for offset, update in updates:
            student = self._student(update.experiment, update.lineage)
            if student is None or offset < student.offset:
                continue
            if isinstance(update, History):
                teach(update, student.model, student.ledger, student.entry.experiment)
            else:
                student.take(update)
            student.offset = offset + 1
            self._unsaved.setdefault(update.experiment, offset)
        for name in self._due(now):
            self._next_turn = now + SNAPSHOT_MS
            del self._unsaved[name]
            self._store(name, list(split(self._students[name].snapshot(now))), out)

    def _due(self, now: int) -> list[str]:
        if now < self._next_turn:
            return []
        due = [name for name in self._unsaved if self._students[name].due <= now]
        return due[:_SNAPSHOTS_IN_A_TURN]

    def _student(self, name: str, lineage: str) -> _Student | None:
        entry = self._catalog.entries.get(name)
        if entry is None or entry.terms.lineage != lineage:
            return None
        student = self._students.get(name)
        if student is None:
            student = self._students[name] = _Student(entry, self._restored.pop(name, None))
        elif student.entry is not entry:
            student.entry = entry
            student.model.configure(entry.experiment)
        return student

    def _drop_outdated(self, out: Outbox) -> None:
        """Remove the models of experiments that were deleted or reset."""
        held = {name: snapshot.lineage for name, snapshot in self._restored.items()}
        held |= {name: student.entry.terms.lineage for name, student in self._students.items()}
        for name, lineage in held.items():
            current = self._catalog.lineage(name)
            # An experiment that this worker cannot read is not deleted.
            if current != lineage and (current or name not in self._catalog.faulty):
                for table in (self._restored, self._students, self._unsaved):
                    table.pop(name, None)
                self._store(name, [], out)

    def _store(self, name: str, parts: list[bytes], out: Outbox) -> None:
        surplus = [None] * (self._part_counts.pop(name, 0) - len(parts))
        out.policies += [(part_key(name, i), part) for i, part in enumerate([*parts, *surplus])]
        if parts:
            self._part_counts[name] = len(parts)
