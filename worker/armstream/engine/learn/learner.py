"""A learner: it updates the models and ledgers of the experiments whose names hash to its slot."""

from collections.abc import Iterator
from dataclasses import dataclass

from armstream.decide.catalog import Entry
from armstream.engine.budget import OverBudget
from armstream.engine.changelog import Changelog
from armstream.engine.learn.parking import Parking
from armstream.engine.learn.patching import Patcher
from armstream.engine.learn.spending import still_counting
from armstream.engine.learn.sweeper import Sweeper
from armstream.engine.learn.trainer import SNAPSHOT_MS, Trainer
from armstream.engine.outbox import Outbox
from armstream.engine.relearn.handover import Relearnings
from armstream.engine.shared import Shared
from armstream.formats.experiments import relearning_in
from armstream.formats.history import History
from armstream.formats.snapshots import UNKNOWN, Snapshot, is_standby, item_record, part_key, split
from armstream.formats.updates import AnyUpdate, Update
from armstream_schemas import ArmstreamError, slot_of

# Every worker loads each snapshot, so with many experiments a learner writes few at each turn.
_SNAPSHOTS_IN_A_TURN = 5
# It adds those whose changes have waited this long, while the turn is under so many bytes.
_OVERDUE_MS = 500
_TURN_BYTES = 8_000_000
# With more busy experiments than this, they wait longer, or snapshots would take all the CPU.
_MANY_BUSY, _MS_FOR_EACH_MORE = 1_000, 2
# How often it looks for items to forget.
_TIDY_MS = 10_000
# A short outcome may change a long row, so the input's budget does not bound these.
_ITEM_BYTES_IN_A_STEP = 64 * 2**20


@dataclass
class _Kept:
    """One experiment's model. It is opened, as a `trainer`, when its first update comes."""

    lineage: str | None
    # How many records of `policies` it takes up.
    parts: int = 0
    trainer: Trainer | None = None
    failed_to_open: Snapshot | None = None


class Learner:
    """Build it only when the shared snapshots hold all that this slot ever committed."""

    def __init__(self, slot: int, shared: Shared, changelog: Changelog) -> None:
        self._slot = slot
        self._shared = shared
        self._catalog = shared.catalog
        self._checked = -1
        self._parking = Parking(changelog, "parked")
        self._sweeper = Sweeper()
        self._patcher = Patcher(shared.snapshots)
        self._kept = {
            name: _Kept(self._lineage_of(name, snapshot), shared.snapshots.part_counts[name])
            for name, snapshot in shared.snapshots.latest.items()
            if self._owns(name) and not is_standby(name)
        }
        self._relearnings = Relearnings(shared, changelog, self._kept)
        # The offset and time of the first update that each snapshot lacks; the oldest is first.
        self._unsaved: dict[str, tuple[int, int]] = {}
        self._next_turn = self._next_tidying = 0

    def resume_offset(self, read: int) -> int:
        """Where a restart must read `updates` from, if it has been read up to `read`."""
        return next((offset for offset, _ in self._unsaved.values()), read)

    def has_work(self, now: int) -> bool:
        return (
            self._checked != self._catalog.version
            or next(self._due(now), None) is not None
            or self._sweeper.is_busy
            or self._is_time_to_tidy(now)
        )

    def learn(self, updates: list[tuple[int, AnyUpdate]], now: int, out: Outbox) -> None:
        if self._checked != self._catalog.version:
            self._follow_catalog(now, out)
        item_bytes = 0
        for offset, update in updates:
            name = update.experiment
            if trainer := self._trainer(name, update.lineage, now, out):
                item_bytes -= trainer.unsent_bytes
                self._take(trainer, offset, update, now, out)
                item_bytes += trainer.unsent_bytes
                if item_bytes > _ITEM_BYTES_IN_A_STEP and len(updates) > 1:
                    raise OverBudget
                # Items and their snapshot share a transaction, so they must not pile up.
                if trainer.unsent_bytes > out.budget.size or trainer.is_urgent:
                    self._save(trainer, now, out)
            elif not self._has_ended(name, update.lineage):
                self._parking.add(offset, update, update.lineage)

    def _take(
        self, trainer: Trainer, offset: int, update: AnyUpdate, now: int, out: Outbox
    ) -> None:
        # With many busy experiments a snapshot waits for its turn, so its updates may wait too.
        gathers = len(self._unsaved) > _SNAPSHOTS_IN_A_TURN and trainer.due <= now + _OVERDUE_MS
        if trainer.take(offset, update, now, gathers=gathers):
            since = min(update.time or now, now) if isinstance(update, Update) else now
            self._unsaved.setdefault(update.experiment, (offset, since))
            if not isinstance(update, History) and update.relearning:
                trainer.is_urgent |= self._relearnings.take(offset, update, out)

    def publish(self, now: int, out: Outbox) -> None:
        """Write the snapshots whose turn it is."""
        size = 0
        for count, trainer in enumerate(list(self._due(now))):
            if size > out.budget.size or (count >= _SNAPSHOTS_IN_A_TURN and size > _TURN_BYTES):
                break
            self._next_turn = now + SNAPSHOT_MS
            size += self._save(trainer, now, out)
        if self._is_time_to_tidy(now):
            self._tidy(now, out)
        self._sweeper.sweep(out)

    def _is_time_to_tidy(self, now: int) -> bool:
        return now >= self._next_tidying and bool(self._shared.snapshots.items)

    def _tidy(self, now: int, out: Outbox) -> None:
        """Forget quiet items, even with no traffic, and find those of models that have ended."""
        own = {it: rows for it, rows in self._shared.snapshots.items.items() if self._owns(it[0])}
        self._sweeper.start({model: rows for model, rows in own.items() if self._is_unused(*model)})
        room, size = out.budget.rows, 0
        for name, lineage in own:
            if lineage != self._catalog.lineage(name):
                continue
            trainer = self._trainer(name, lineage, now, out)
            if trainer and (forgotten := trainer.model.forget_items(now, room)):
                room -= forgotten
                size += self._save(trainer, now, out)
            if room <= 0 or size > out.budget.size:
                return
        self._next_tidying = now + _TIDY_MS

    def _owns(self, name: str) -> bool:
        return slot_of(name.encode(), self._shared.slots) == self._slot

    def _due(self, now: int) -> Iterator[Trainer]:
        if now < self._next_turn:
            return
        busy, count = len(self._unsaved) * self._shared.slots, 0
        overdue = _OVERDUE_MS + _MS_FOR_EACH_MORE * max(busy - _MANY_BUSY, 0)
        for name, (_, since) in self._unsaved.items():
            if count >= _SNAPSHOTS_IN_A_TURN and now - since < overdue:
                return
            if (trainer := self._kept[name].trainer) and trainer.due <= now:
                count += 1
                yield trainer

    def _trainer(self, name: str, lineage: str, now: int, out: Outbox) -> Trainer | None:
        """None if that lineage is not in force, or its snapshot cannot be opened.

        A trainer that is returned has learned all that was parked for it.
        """
        entry = self._catalog.entries.get(name)
        if entry is None or not entry.continues(lineage):
            return None
        kept, label, lineage = self._kept.get(name), lineage, entry.terms.lineage
        if kept is None or not entry.continues(kept.lineage or ""):
            parts = kept.parts if kept else self._shared.snapshots.part_counts.get(name, 0)
            kept = self._kept[name] = _Kept(lineage, parts)
        if kept.trainer is None or kept.lineage != lineage:
            snapshot = self._shared.snapshots.of(name, lineage)
            if snapshot is None or snapshot is not kept.failed_to_open:
                self._open(kept, entry, snapshot, now, out)
            if kept.lineage != lineage:
                return None
        elif kept.trainer.entry is not entry:
            kept.trainer.follow(entry, now)
        if kept.trainer:
            kept.trainer.confirm(self._shared.snapshots.latest.get(name))
        if kept.trainer and self._parking.size(name, label):
            for offset, update in self._parking.read(name, label):
                self._take(kept.trainer, offset, update, now, out)
            self._parking.drop(name, label)
            # At once, because those updates leave `state` in this step.
            self._save(kept.trainer, now, out)
        return kept.trainer

    def _open(
        self, kept: _Kept, entry: Entry, snapshot: Snapshot | None, now: int, out: Outbox
    ) -> None:
        """Open the model. If the snapshot is a standby, it takes the place of the one before."""
        try:
            if snapshot and snapshot.succession:
                latest = self._shared.snapshots.latest[entry.name]
                live = kept.trainer.snapshot(now)[0] if kept.trainer else latest
                kept.trainer = self._relearnings.succeed(entry, snapshot, live)
                self._save(kept.trainer, now, out)
            else:
                kept.trainer = Trainer(entry, snapshot)
            kept.lineage, kept.failed_to_open = entry.terms.lineage, None
        except ArmstreamError as error:
            if snapshot is None:
                raise
            kept.failed_to_open = snapshot
            self._shared.models.cannot_open(entry.name, snapshot, error)

    def _follow_catalog(self, now: int, out: Outbox) -> None:
        """Follow deletions, resets and relearnings, and try parked updates again."""
        self._checked, self._next_tidying = self._catalog.version, now
        for name in [name for name, it in self._kept.items() if self._has_ended(name, it.lineage)]:
            self._end(name, now, out)
        for name, kept in self._kept.items():
            if kept.lineage and kept.lineage != self._catalog.lineage(name):
                self._trainer(name, kept.lineage, now, out)
        for name, lineage in self._parking.models():
            if self._has_ended(name, lineage):
                self._parking.drop(name, lineage)
            else:
                self._trainer(name, lineage, now, out)
        unopened = {name for name, kept in self._kept.items() if kept.failed_to_open}
        self._relearnings.clear_up(unopened | self._catalog.faulty.keys(), out)

    def _end(self, name: str, now: int, out: Outbox) -> None:
        """Remove a model. After a reset the next one takes over what the period has spent."""
        entry, trainer = self._catalog.entries.get(name), self._kept[name].trainer
        last = self._shared.snapshots.latest.get(name)
        if trainer and trainer.model.spending:
            last, _ = trainer.snapshot(now)
        self._write(name, None, out)
        del self._kept[name]
        self._unsaved.pop(name, None)
        if not (entry and last and (spends := still_counting(last.spends, entry.experiment, now))):
            return
        if successor := self._trainer(name, entry.terms.lineage, now, out):
            for spend in spends:
                successor.model.spending.carry_over(spend)
            self._save(successor, now, out)

    def _has_ended(self, name: str, lineage: str | None) -> bool:
        """Nothing ends while this worker cannot read the experiment's latest record."""
        entry = self._catalog.entries.get(name)
        is_in_force = entry is not None and entry.continues(lineage or "")
        return not is_in_force and name not in self._catalog.faulty

    def _is_unused(self, name: str, lineage: str) -> bool:
        """Whether neither the model in force nor a standby needs the items of this lineage."""
        catalog = self._catalog
        if lineage == catalog.lineage(name) or name in catalog.faulty:
            return False
        return relearning_in(lineage) != catalog.relearnings.get(name)

    def _lineage_of(self, name: str, snapshot: Snapshot) -> str | None:
        """One that cannot say belongs to the updates parked for it, or else is current."""
        if snapshot.lineage != UNKNOWN:
            return snapshot.lineage
        return dict(self._parking.models()).get(name) or self._catalog.lineage(name)

    def _save(self, trainer: Trainer, now: int, out: Outbox) -> int:
        """Write the items that changed, and then the snapshot. Returns the bytes written."""
        entry, (snapshot, items) = trainer.entry, trainer.snapshot(now)
        self._unsaved.pop(entry.name, None)
        out.policies += [item_record(entry.name, snapshot.lineage, *it) for it in items.items()]
        size = self._write(entry.name, snapshot, out, may_patch=not trainer.has_doubled)
        return sum(map(len, items.values())) + size

    def _write(
        self, name: str, snapshot: Snapshot | None, out: Outbox, *, may_patch: bool = False
    ) -> int:
        """Replace the experiment's records in `policies`. Returns the snapshot's size."""
        if snapshot and may_patch and (patch := self._patcher.patch(name, snapshot)):
            out.policies.append(patch)
            # Making a patch and applying it is work on the whole snapshot.
            out.patched_bytes += (size := len(snapshot.model) + len(snapshot.ledger))
            return size
        kept, parts = self._kept[name], list(split(snapshot)) if snapshot else []
        surplus = [None] * (kept.parts - len(parts))
        out.policies += [(part_key(name, i), part) for i, part in enumerate([*parts, *surplus])]
        out.policies += self._patcher.clear(name)
        kept.parts = len(parts)
        return sum(map(len, parts))
