"""The models that a worker's shards decide with: the latest snapshots, plus their own pulls."""

from collections import deque
from dataclasses import dataclass, field

from armstream.decide.catalog import Catalog, Entry
from armstream.formats.snapshots import Snapshot, Snapshots
from armstream.formats.updates import Update
from armstream.model.model import Model

# While a learner is away, older pulls are left out when its next snapshot is loaded.
_OWN_BATCHES = 1_000


@dataclass
class _Loaded:
    entry: Entry
    model: Model
    snapshot: Snapshot | None = None
    own: deque[Update] = field(default_factory=lambda: deque(maxlen=_OWN_BATCHES))


class Models:
    """Shared by the shards of one worker, so that each snapshot is opened once."""

    def __init__(self, catalog: Catalog, snapshots: Snapshots) -> None:
        self._catalog = catalog
        self._snapshots = snapshots
        self._loaded: dict[str, _Loaded] = {}

    def get(self, entry: Entry) -> tuple[Model, int]:
        """The experiment's model, and its version: 0 until there is a snapshot."""
        lineage = entry.terms.lineage
        loaded = self._loaded.get(entry.name)
        if loaded is None or loaded.entry.terms.lineage != lineage:
            for deleted in self._loaded.keys() - self._catalog.entries.keys():
                del self._loaded[deleted]
            loaded = self._loaded[entry.name] = _Loaded(entry, Model(entry.experiment))
        snapshot = self._snapshots.latest.get(entry.name)
        if snapshot and snapshot is not loaded.snapshot and snapshot.lineage == lineage:
            loaded.snapshot = snapshot
            loaded.model = Model(entry.experiment, snapshot.model)
            later = [it for it in loaded.own if it.batch > snapshot.batches.get(it.shard, 0)]
            loaded.own.clear()
            for update in later:
                self.add_pulls(update)
        elif loaded.entry is not entry:
            loaded.model.configure(entry.experiment)
        loaded.entry = entry
        return loaded.model, loaded.snapshot.version if loaded.snapshot else 0

    def add_pulls(self, update: Update) -> None:
        """Count pulls that the learner has not told of yet, so that a burst is spread over arms."""
        loaded = self._loaded.get(update.experiment)
        if update.opened and loaded and loaded.entry.terms.lineage == update.lineage:
            loaded.model.opened(update.opened.teaching, update.opened.time)
            loaded.own.append(update)
