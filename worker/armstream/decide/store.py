"""The model to decide with for each experiment: its latest snapshot, opened once."""

from collections import deque
from dataclasses import dataclass, field

from armstream.decide.catalog import Catalog, Entry
from armstream.formats.records import Refused
from armstream.formats.snapshots import Snapshot, Snapshots
from armstream.formats.stored import check_format
from armstream.formats.updates import Update
from armstream.model import Model
from armstream_schemas import ArmstreamError, Experiment

# While a learner is away, older pulls are left out when its next snapshot is loaded.
_OWN_BATCHES = 1_000
# An application cannot know how many processes decide beside it, so it assumes this many.
_PROCESSES = 16


class UnreadableModel(Refused):
    """The experiment's snapshot is damaged, or from a later release."""

    def __init__(self, name: str, cause: str) -> None:
        super().__init__("unknown_experiment", f"the model of {name!r} cannot be opened: {cause}")


def open_snapshot(experiment: Experiment, snapshot: Snapshot | None) -> Model:
    """A model of the caller's own, which reads the snapshot's items. Raises ArmstreamError."""
    model = Model(experiment, snapshot.model if snapshot else None)
    if snapshot:
        _open_items(model, snapshot)
    return model


def _open_items(model: Model, snapshot: Snapshot) -> None:
    if snapshot.items is None:
        raise ArmstreamError("its items do not fit in the client's model_bytes")
    model.items.open(snapshot.items)


@dataclass(slots=True)
class Loaded:
    """A model that is ready to decide. `version` is 0 until there is a snapshot."""

    entry: Entry
    model: Model
    version: int = 0
    snapshot: Snapshot | None = None
    # The decisions that everyone made for each of the last snapshots, and this process since.
    pace: int = 0
    made: int = 0
    own: deque[Update] = field(default_factory=lambda: deque(maxlen=_OWN_BATCHES))

    def crowd(self, decisions: int) -> int:
        """Note that an application makes so many more decisions, and return `decide`'s `crowd`.

        It is a power of two, so that the probabilities that depend on it can be cached.
        """
        self.made += decisions
        assumed = _PROCESSES * self.made
        return 1 << ((self.pace if self.pace > assumed else assumed) - 1).bit_length()


class ModelStore:
    """One for each process. It reads a catalog and snapshots that something else keeps current."""

    def __init__(self, catalog: Catalog, snapshots: Snapshots) -> None:
        self._catalog = catalog
        self._snapshots = snapshots
        self._loaded: dict[str, Loaded] = {}
        self._faults: dict[str, tuple[Snapshot, str]] = {}
        self._checked = -1

    def get(self, entry: Entry) -> Loaded:
        """Raises UnreadableModel."""
        name = entry.name
        loaded, snapshot = self._loaded.get(name), self._snapshots.of(name, entry.terms.lineage)
        if self._checked != self._catalog.version:
            self._forget_deleted()
        if (fault := self._faults.get(name)) and fault[0] is snapshot:
            raise UnreadableModel(name, fault[1])
        if loaded is None or loaded.entry.terms.lineage != entry.terms.lineage:
            loaded = self._loaded[name] = Loaded(entry, Model(entry.experiment))
        elif loaded.entry is not entry:
            loaded.entry = entry
            loaded.model.configure(entry.experiment)
        if snapshot and snapshot is not loaded.snapshot:
            self._load(loaded, snapshot)
        return loaded

    def add_spend(self, update: Update) -> None:
        """Count decisions against their limits, in case the learner is slow to."""
        loaded = self._loaded.get(update.experiment)
        if loaded and loaded.model.spending and update.opened:
            loaded.model.spending.served(update.opened.pulls, update.opened.time)

    def add_pulls(self, update: Update) -> None:
        """Count pulls that the learner has not told of yet, so that a burst is spread over arms."""
        loaded = self._loaded.get(update.experiment)
        is_current = loaded and loaded.entry.terms.lineage == update.lineage
        if update.opened and update.opened.teaching and loaded and is_current:
            loaded.model.opened(update.opened.teaching, update.opened.time)
            loaded.own.append(update)

    def cannot_open(self, name: str, snapshot: Snapshot, error: ArmstreamError) -> None:
        """Refuse the experiment for as long as this snapshot is its latest."""
        self._faults[name] = snapshot, str(error)

    @property
    def unreadable(self) -> dict[str, str]:
        """Why each such model cannot be opened, by experiment. Any thread may ask."""
        return {
            name: cause
            for name, (snapshot, cause) in dict(self._faults).items()
            if snapshot is self._snapshots.of(name, self._catalog.lineage(name))
        }

    def _load(self, loaded: Loaded, snapshot: Snapshot) -> None:
        name = loaded.entry.name
        try:
            check_format(snapshot.ledger)
            loaded.model.load(snapshot.model)
            _open_items(loaded.model, snapshot)
        except ArmstreamError as error:
            self.cannot_open(name, snapshot, error)
            del self._loaded[name]
            raise UnreadableModel(name, str(error)) from None
        if last := loaded.snapshot:
            versions = max(snapshot.version - last.version, 1)
            loaded.pace = (snapshot.decisions - (last.decisions or snapshot.decisions)) // versions
        loaded.snapshot, loaded.version, loaded.made = snapshot, snapshot.version, 0
        later = [it for it in loaded.own if it.batch > snapshot.batches.get(it.shard, 0)]
        loaded.own.clear()
        for update in later:
            self.add_pulls(update)

    def _forget_deleted(self) -> None:
        self._checked = self._catalog.version
        for name in (self._loaded.keys() | self._faults.keys()) - self._catalog.entries.keys():
            self._loaded.pop(name, None)
            self._faults.pop(name, None)
