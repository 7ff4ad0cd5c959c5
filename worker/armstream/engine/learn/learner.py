"""A learner: it updates the models and ledgers of the experiments whose names hash to its slot."""

from collections.abc import Iterator

from armstream.engine.changelog import Changelog
from armstream.engine.learn.parking import Parking
from armstream.engine.learn.student import SNAPSHOT_MS, Student
from armstream.engine.outbox import Outbox
from armstream.engine.shared import Shared
from armstream.formats.history import History
from armstream.formats.snapshots import UNKNOWN, part_key, split
from armstream.formats.updates import Update
from armstream_schemas import ArmstreamError, slot_of

# Every worker loads each snapshot, so with many experiments a learner writes few at each turn.
_SNAPSHOTS_IN_A_TURN = 5
# It adds those whose changes have waited this long, while the turn is under so many bytes.
_OVERDUE_MS = 1_000
_TURN_BYTES = 2_000_000


class Learner:
    """Build it only when the shared snapshots hold all that this slot ever committed."""

    def __init__(self, slot: int, shared: Shared, changelog: Changelog) -> None:
        self._catalog = shared.catalog
        self._models = shared.models
        self._checked = -1
        self._restored = {
            name: snapshot
            for name, snapshot in shared.snapshots.latest.items()
            if slot_of(name.encode(), shared.slots) == slot
        }
        self._part_counts = {name: shared.snapshots.part_counts[name] for name in self._restored}
        # A snapshot that does not say its lineage is taken to be current, until the next reset.
        self._lineages = {
            name: self._catalog.lineage(name) if it.lineage == UNKNOWN else it.lineage
            for name, it in self._restored.items()
        }
        self._students: dict[str, Student] = {}
        self._parking = Parking(changelog)
        self._unopened: set[str] = set()
        # The offset and time of the first update that each snapshot lacks; the oldest is first.
        self._unsaved: dict[str, tuple[int, int]] = {}
        self._next_turn = 0

    def resume_offset(self, read: int) -> int:
        """Where a restart must read `updates` from, if it has been read up to `read`."""
        return next((offset for offset, _ in self._unsaved.values()), read)

    def has_work(self, now: int) -> bool:
        return self._checked != self._catalog.version or next(self._due(now), None) is not None

    def learn(self, updates: list[tuple[int, Update | History]], now: int, out: Outbox) -> None:
        if self._checked != self._catalog.version:
            self._checked = self._catalog.version
            self._drop_outdated(out)
            self._learn_parked(now, out)
        for offset, update in updates:
            name = update.experiment
            if self._catalog.lineage(name) != update.lineage:
                continue
            if (student := self._student(name)) is None:
                self._parking.add(offset, update)
            elif student.take(offset, update):
                self._unsaved.setdefault(name, (offset, now))

    def publish(self, now: int, out: Outbox) -> None:
        """Write the snapshots whose turn it is."""
        size = 0
        for count, name in enumerate(list(self._due(now))):
            if size > (out.budget.size if count < _SNAPSHOTS_IN_A_TURN else _turn_bytes(out)):
                break
            self._next_turn = now + SNAPSHOT_MS
            del self._unsaved[name]
            size += self._store(name, list(split(self._students[name].snapshot(now))), out)

    def _due(self, now: int) -> Iterator[str]:
        if now < self._next_turn:
            return
        count = 0
        for name, (_, since) in self._unsaved.items():
            if count >= _SNAPSHOTS_IN_A_TURN and now - since < _OVERDUE_MS:
                return
            if self._students[name].due <= now:
                count += 1
                yield name

    def _student(self, name: str) -> Student | None:
        """None if the experiment's snapshot cannot be opened."""
        entry, student = self._catalog.entries[name], self._students.get(name)
        if student and student.entry is not entry:
            student.entry = entry
            student.model.configure(entry.experiment)
        if student or name in self._unopened:
            return student
        try:
            student = self._students[name] = Student(entry, self._restored.get(name))
        except ArmstreamError as error:
            self._unopened.add(name)
            self._models.cannot_open(name, self._restored[name], error)
            return None
        self._restored.pop(name, None)
        self._lineages[name] = entry.terms.lineage
        return student

    def _learn_parked(self, now: int, out: Outbox) -> None:
        """The snapshot is written at once, because the updates leave `state` in this step."""
        for name in self._parking.experiments() & self._catalog.entries.keys():
            if student := self._student(name):
                for offset, update in self._parking.take(name):
                    student.take(offset, update)
                self._store(name, list(split(student.snapshot(now))), out)

    def _drop_outdated(self, out: Outbox) -> None:
        """Remove the models of experiments that were deleted or reset."""
        for name, lineage in list(self._lineages.items()):
            current = self._catalog.lineage(name)
            # An experiment that this worker cannot read is not deleted.
            if current != lineage if current else name not in self._catalog.faulty:
                for table in (self._restored, self._students, self._unsaved, self._lineages):
                    table.pop(name, None)
                self._unopened.discard(name)
                self._parking.take(name)
                self._store(name, [], out)

    def _store(self, name: str, parts: list[bytes], out: Outbox) -> int:
        surplus = [None] * (self._part_counts.pop(name, 0) - len(parts))
        out.policies += [(part_key(name, i), part) for i, part in enumerate([*parts, *surplus])]
        if parts:
            self._part_counts[name] = len(parts)
        return sum(map(len, parts))


def _turn_bytes(out: Outbox) -> int:
    return min(_TURN_BYTES, out.budget.size)
