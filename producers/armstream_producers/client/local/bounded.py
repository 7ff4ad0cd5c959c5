"""Keep the snapshots that a client follows within its `model_bytes`."""

from msgspec.structs import replace

from armstream.formats.snapshots import Snapshots

# What Python needs for an item, beside its row.
_ITEM_BYTES = 115


class BoundedSnapshots(Snapshots):
    """Snapshots that take at most `room` bytes. `too_large` names those that were not kept."""

    def __init__(self, room: int) -> None:
        super().__init__()
        self.too_large: set[str] = set()
        self._room = room
        self._sizes: dict[str, int] = {}
        # By experiment: the lineage of its items, and their size, or None if they did not fit.
        self._item_sizes: dict[str, tuple[str, int | None]] = {}

    def apply_part(self, name: str, index: int, value: bytes | None) -> None:
        super().apply_part(name, index, value)
        if value is None and index == 0:
            self._drop_items(name)
        snapshot = self.latest.get(name)
        if snapshot and self._item_sizes.get(name) == (snapshot.lineage, None):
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

    def apply_item(self, name: str, lineage: str, key: int, value: bytes | None) -> None:
        """Items that do not fit are all dropped: a model with only some of them would be wrong."""
        if name not in self._item_sizes or self._item_sizes[name][0] != lineage:
            if value is None:
                return
            self._drop_items(name)
            self._item_sizes[name] = lineage, 0
        if (size := self._item_sizes[name][1]) is None:
            return
        before = self._size_of_item(name, lineage, key)
        super().apply_item(name, lineage, key, value)
        growth = self._size_of_item(name, lineage, key) - before
        self._item_sizes[name] = lineage, size + growth
        self._room -= growth
        if self._room < 0:
            self._drop_items(name)
            self._item_sizes[name] = lineage, None

    def _size_of_item(self, name: str, lineage: str, key: int) -> int:
        row = self.items.get((name, lineage), {}).get(key)
        return len(row) + _ITEM_BYTES if row else 0

    def _drop_items(self, name: str) -> None:
        lineage, size = self._item_sizes.pop(name, ("", 0))
        self._room += size or 0
        self.items.pop((name, lineage), None)
        if (snapshot := self.latest.get(name)) and snapshot.lineage == lineage:
            self.latest[name] = replace(snapshot, items=None)
