"""Keep the snapshots that a client follows within its `model_bytes`."""

from collections.abc import Iterable

from msgspec.structs import replace

from armstream.formats.snapshots import ItemRows, Snapshots, experiment_of, standby_of

# What Python needs for an item, beside its row.
_ITEM_BYTES = 115


class BoundedSnapshots(Snapshots):
    """Snapshots that take at most `room` bytes. `too_large` names those that were not kept."""

    def __init__(self, room: int) -> None:
        super().__init__()
        self.too_large: set[str] = set()
        self._room = room
        self._sizes: dict[str, int] = {}
        # By experiment and lineage, the oldest first: the size of the items, or None if they did
        # not fit. An experiment has two lineages for a while after a reset, and as it relearns.
        self._item_sizes: dict[str, dict[str, int | None]] = {}

    def apply_part(self, name: str, index: int, value: bytes | None) -> None:
        super().apply_part(name, index, value)
        if value is None and index == 0:
            for lineage in self._item_sizes.get(name, ()):
                self._drop_items(name, lineage)
            self._item_sizes.pop(name, None)
        snapshot, sizes = self.latest.get(name), self._item_sizes.get(experiment_of(name), {})
        if snapshot and sizes.get(snapshot.lineage, 0) is None:
            snapshot.items = None
        self._room += self._sizes.pop(name, 0)
        if snapshot is None:
            if name not in self.part_counts:
                self.too_large.discard(name)
        elif (size := len(snapshot.model) + len(snapshot.ledger)) <= self._room:
            self._sizes[name] = size
            self._room -= size
            self.too_large.discard(name)
        else:
            del self.latest[name]
            self.too_large.add(name)

    def apply_items(self, name: str, lineage: str, changed: ItemRows) -> None:
        """Items that do not fit are all dropped: a model with only some of them would be wrong."""
        sizes = self._item_sizes.setdefault(name, {})
        if (size := sizes.get(lineage, 0)) is None:
            return
        before = self.items.get((name, lineage), {})
        growth = _size_of(changed.values()) - _size_of(map(before.get, changed))
        super().apply_items(name, lineage, changed)
        sizes[lineage] = size + growth
        self._room -= growth
        if not sizes[lineage]:
            del sizes[lineage]
        for oldest in sizes:
            if self._room < 0:
                self._drop_items(name, oldest)

    def _drop_items(self, name: str, lineage: str) -> None:
        sizes = self._item_sizes[name]
        self._room += sizes[lineage] or 0
        sizes[lineage] = None
        self.items.pop((name, lineage), None)
        for snapshots in (self.latest, self._former):
            for key in (name, standby_of(name)):
                if (snapshot := snapshots.get(key)) and snapshot.lineage == lineage:
                    snapshots[key] = replace(snapshot, items=None)


def _size_of(rows: Iterable[bytes | None]) -> int:
    present = list(filter(None, rows))
    return sum(map(len, present)) + _ITEM_BYTES * len(present)
