"""How a successor gets from the command to `policies`, and the learner's side of a relearning."""

from collections.abc import Container, Iterable, Iterator

from armstream.decide.catalog import Entry
from armstream.engine.changelog import Changelog
from armstream.engine.learn.parking import Parking
from armstream.engine.learn.trainer import Trainer
from armstream.engine.outbox import Outbox
from armstream.engine.relearn.successor import Successor
from armstream.engine.shared import Shared
from armstream.formats.experiments import relearning_in
from armstream.formats.snapshots import (
    PART_BYTES,
    ItemRows,
    Snapshot,
    item_record,
    part_key,
    split,
    standby_of,
)
from armstream.formats.updates import Handover, Update

# A handover is refused once so much is parked, as only a command that has stalled or died lets that
# happen. Parking goes on up to twice as much, for a command that is just about to finish.
MOST_PARKED_BYTES = 128 * 2**20


def handovers(
    live: Entry, relearning: int, standby: Snapshot, items: ItemRows
) -> Iterator[Handover]:
    """The records of `updates` that carry a standby: its items, and then its snapshot."""
    part, size = Handover(live.name, live.terms.lineage, relearning, []), 0
    while items:
        key, value = item_record(live.name, standby.lineage, *items.popitem())
        if part.records and size + len(value or b"") > PART_BYTES:
            yield part
            part, size = Handover(live.name, live.terms.lineage, relearning, []), 0
        part.records.append((key, value))
        size += len(key or b"") + len(value or b"")
    if part.records:
        yield part
    values = list(split(standby))
    for index, value in enumerate(values):
        record = part_key(standby_of(live.name), index), value
        yield Handover(live.name, live.terms.lineage, relearning, [record], index, len(values))


class Relearnings:
    """What one learner does for the relearnings of its experiments."""

    def __init__(self, shared: Shared, changelog: Changelog, names: Iterable[str]) -> None:
        self._catalog = shared.catalog
        self._parking = Parking(changelog, "relearning")
        # The relearning that each published standby is for, and how many records it takes up.
        self._standbys: dict[str, tuple[int, int]] = {}
        for name in names:
            if standby := shared.snapshots.latest.get(standby_of(name)):
                parts = shared.snapshots.part_counts[standby_of(name)]
                self._standbys[name] = relearning_in(standby.lineage), parts

    def take(self, offset: int, update: Update | Handover, out: Outbox) -> bool:
        """Act on an update of a relearning, which the live trainer has just taken.

        Returns whether that trainer must be saved now. The command has taught the successor some
        of the updates before the handover, so a restart must not read those again.
        """
        name, relearning = update.experiment, update.relearning
        if relearning != self._catalog.relearnings.get(name):
            return False
        parked = self._parking.size(name, str(relearning))
        if isinstance(update, Update):
            if update.outcomes and parked < 2 * MOST_PARKED_BYTES:
                self._parking.add(offset, update, str(relearning))
            return False
        if parked >= MOST_PARKED_BYTES:
            return False
        out.policies += update.records
        if update.parts:
            self._standbys[name] = relearning, update.part + 1
        return update.is_last

    def succeed(self, entry: Entry, standby: Snapshot, live: Snapshot) -> Trainer:
        """The standby's trainer, brought up to where the live snapshot is."""
        successor = Successor.open(entry, standby)
        # After a restart, the updates that the snapshot lacks are read again.
        parked = self._parking.read(entry.name, str(entry.experiment.relearned))
        updates = (update for offset, update in parked if offset < live.offset)
        return successor.succeed(live, (one for one in updates if isinstance(one, Update)))

    def clear_up(self, spared: Container[str], out: Outbox) -> None:
        """Remove what is left of relearnings that have ended or were given up."""

        def is_over(name: str, relearning: int) -> bool:
            return relearning != self._catalog.relearnings.get(name) and name not in spared

        for name, label in self._parking.models():
            if is_over(name, int(label)):
                self._parking.drop(name, label)
        for name, (relearning, parts) in list(self._standbys.items()):
            if is_over(name, relearning):
                out.policies += [(part_key(standby_of(name), part), None) for part in range(parts)]
                del self._standbys[name]
