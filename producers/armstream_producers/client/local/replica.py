"""This process's copy of the experiments and their models."""

import logging
import threading
import time
from collections.abc import Collection
from typing import Any

from msgspec.structs import replace

from armstream.connect.tail import Offsets
from armstream.decide.catalog import Catalog, Entry
from armstream.decide.store import Loaded, ModelStore, UnreadableModel
from armstream.formats.snapshots import Snapshot, Snapshots, read_key
from armstream_producers.client.answers import RefusedError
from armstream_schemas import Experiment, Topics

log = logging.getLogger(__name__)

MODEL_BYTES = 256 * 2**20
# A hint compares a name with each experiment's.
_MOST_FOR_HINTS = 100
# What Python needs for an item, beside its row.
_ITEM_BYTES = 115


class Replica:
    """It has no thread, so a forked child keeps it, and reads on from `offsets`.

    `names` are the experiments to follow, or None for all.
    """

    def __init__(self, topics: Topics, names: Collection[str] | None, model_bytes: int) -> None:
        self.lock = threading.Lock()
        self.offsets: Offsets = {}
        # By time.monotonic(): all that was published before then has been read.
        self.current_at = 0.0
        self._topics = topics
        self._names = names
        self._catalog = Catalog()
        self._snapshots = Snapshots()
        self._store = ModelStore(self._catalog, self._snapshots)
        self._ready: dict[str, Loaded | None] = {}
        self._room = model_bytes
        self._sizes: dict[str, int] = {}
        self._too_large: set[str] = set()
        # By experiment: the lineage of its items, and their size, or None if they did not fit.
        self._items: dict[str, tuple[str, int | None]] = {}
        self._warned: set[str] = set()

    def model(self, name: str) -> Loaded | None:
        """None if the worker must decide. Raises Refused. Hold `lock` while you use it."""
        if name not in self._ready:
            if name not in self._catalog.entries and name not in self._catalog.faulty:
                if not self._follows(name):
                    return None
                raise self._catalog.unknown(str(name), len(self._catalog.entries) < _MOST_FOR_HINTS)
            self._ready[name] = self._open(name)
        return self._ready[name]

    def age(self, name: str) -> float:
        if name not in self._catalog.entries and name not in self._catalog.faulty:
            raise RefusedError("unknown_experiment", f"this client follows no experiment {name!r}")
        return time.monotonic() - self.current_at

    def entry(self, name: str) -> Entry | None:
        return self._catalog.entries.get(name)

    def feeds(self, name: str) -> tuple[str, ...]:
        """The names of the experiment's sources."""
        return self._catalog.sources_of(name)

    def state(self) -> tuple[dict[str, Experiment], dict[str, Snapshot]]:
        with self.lock:
            entries, snapshots = self._catalog.entries.copy(), self._snapshots.latest.copy()
        return {name: entry.experiment for name, entry in entries.items()}, snapshots

    def apply(self, records: list[Any]) -> None:
        """Take in records of `experiments` and `policies`, and reopen the models in use."""
        changed = set()
        for record in records:
            with self.lock:
                if record.topic == self._topics.experiments:
                    changed.add(self._apply_experiment(record))
                else:
                    changed.add(self._apply_policy(record.key or b"", record.value))
        for name in filter(None, changed):
            with self.lock:
                if name in self._ready and name in self._catalog.entries:
                    self._ready[name] = self._open(name)
                else:
                    self._ready.pop(name, None)

    def _follows(self, name: str) -> bool:
        return self._names is None or name in self._names

    def _apply_experiment(self, record: Any) -> str | None:
        """Returns the experiment whose model to open again, as does `_apply_policy`."""
        if not self._follows(name := (record.key or b"").decode(errors="replace")):
            return None
        self._catalog.apply(record.key, record.value, record.headers)
        return name

    def _apply_policy(self, key: bytes, value: bytes | None) -> str | None:
        read = read_key(key)
        if read is None or not self._follows(read[0]):
            return None
        name, lineage, number = read
        if lineage is None:
            self._apply_part(name, number, value)
        else:
            self._apply_item(name, lineage, number, value)
        return name

    def _apply_item(self, name: str, lineage: str, key: int, value: bytes | None) -> None:
        """Items that do not fit are dropped whole: a model with some of them would be wrong."""
        if name not in self._items or self._items[name][0] != lineage:
            if value is None:
                return
            self._drop_items(name)
            self._items[name] = lineage, 0
        if (size := self._items[name][1]) is None:
            return
        before = self._size_of_item(name, lineage, key)
        self._snapshots.apply_item(name, lineage, key, value)
        growth = self._size_of_item(name, lineage, key) - before
        self._items[name] = lineage, size + growth
        self._room -= growth
        if self._room < 0:
            self._drop_items(name)
            self._items[name] = lineage, None

    def _size_of_item(self, name: str, lineage: str, key: int) -> int:
        row = self._snapshots.items.get((name, lineage), {}).get(key)
        return len(row) + _ITEM_BYTES if row else 0

    def _drop_items(self, name: str) -> None:
        lineage, size = self._items.pop(name, ("", 0))
        self._room += size or 0
        self._snapshots.items.pop((name, lineage), None)
        if (snapshot := self._snapshots.latest.get(name)) and snapshot.lineage == lineage:
            self._snapshots.latest[name] = replace(snapshot, items=None)

    def _apply_part(self, name: str, index: int, value: bytes | None) -> None:
        """A snapshot that does not fit beside the others is not kept."""
        self._snapshots.apply_part(name, index, value)
        if value is None and index == 0:
            self._drop_items(name)
        snapshot = self._snapshots.latest.get(name)
        if snapshot and self._items.get(name) == (snapshot.lineage, None):
            snapshot.items = None
        self._room += self._sizes.pop(name, 0)
        if snapshot is None:
            if name not in self._snapshots.part_counts:
                self._too_large.discard(name)
        elif (size := len(snapshot.model) + len(snapshot.ledger)) <= self._room:
            self._sizes[name] = size
            self._room -= size
            self._too_large.discard(name)
        else:
            del self._snapshots.latest[name]
            self._too_large.add(name)

    def _open(self, name: str) -> Loaded | None:
        problem = self._catalog.faulty.get(name)
        if name in self._too_large:
            problem = "its model does not fit in model_bytes"
        if problem is None:
            entry = self._catalog.entries[name]
            try:
                return None if entry.lock_ms else self._store.get(entry)
            except UnreadableModel as error:
                problem = error.detail
        if name not in self._warned:
            self._warned.add(name)
            log.warning("decisions of %r take the round trip: %s", name, problem)
        return None
