"""What a local client decides from: its replica, the models that it has opened, and open ids."""

import logging
import threading
import time
from collections.abc import Collection, Iterable, Sequence

from armstream.admin.history import revisions_of
from armstream.connect.admin_client import Ends
from armstream.connect.kafka_clients import Offsets
from armstream.decide.catalog import Entry
from armstream.decide.replica import Replica, State
from armstream.decide.store import Loaded, ModelStore, UnreadableModel
from armstream.formats.records import Record
from armstream.formats.revisions import Revision
from armstream_producers.client.answers import RefusedError
from armstream_producers.client.local.bounded import BoundedSnapshots
from armstream_producers.client.local.open_ids import OpenIds
from armstream_schemas import Topics

log = logging.getLogger(__name__)

MODEL_BYTES = 256 * 2**20
# A hint compares a name with each experiment's.
_MOST_FOR_HINTS = 100
# A decision may have to wait while so many records are taken in.
_RECORDS_UNDER_LOCK = 500


class LocalState:
    """The state of local deciding. It has no thread, so a forked child keeps it and reads on.

    `names` are the experiments to decide for, or None for all.
    """

    def __init__(self, topics: Topics, names: Collection[str] | None, model_bytes: int) -> None:
        # A signal handler may interrupt a thread that holds this, and then end the process.
        self.lock = threading.RLock()
        # By time.monotonic(): all that was published before then has been read.
        self.current_at = 0.0
        self._topics = topics
        self.names = names
        self._model_bytes = model_bytes
        self.start_over()

    def start_over(self) -> None:
        """Forget everything, so that the topics can be read from their start."""
        with self.lock:
            # The next offsets to read, and the latest ends that reading has reached.
            self.offsets: Offsets = {}
            self.reached: Ends | None = None
            self.open_ids = OpenIds()
            self._snapshots = BoundedSnapshots(self._model_bytes)
            self._replica = Replica(self._topics, names=self.names, snapshots=self._snapshots)
            self._catalog = self._replica.catalog
            self._store = ModelStore(self._catalog, self._snapshots)
            self._ready: dict[str, Loaded | None] = {}
            self._problems: dict[str, str] = {}

    def apply(self, records: Iterable[Record]) -> None:
        """Take in records of `experiments` and `policies`, and reopen the models in use."""
        changed = set()
        for record in records:
            with self.lock:
                changed.add(self._replica.apply(record))
        self._reopen(filter(None, changed))

    def apply_policies(self, keys: Sequence[bytes], values: Sequence[bytes | None]) -> None:
        """`apply` for many records of `policies`."""
        changed = set()
        for start in range(0, len(keys), _RECORDS_UNDER_LOCK):
            some = slice(start, start + _RECORDS_UNDER_LOCK)
            with self.lock:
                changed |= self._replica.apply_policies(keys[some], values[some])
        self._reopen(changed)

    def _reopen(self, names: Iterable[str]) -> None:
        for name in names:
            with self.lock:
                if name in self._ready and name in self._catalog.entries:
                    self._ready[name] = self._open(name)
                else:
                    self._ready.pop(name, None)

    def model(self, name: str) -> Loaded | None:
        """The model, or None if the worker must decide. Hold `lock` to use it. Raises Refused."""
        if name not in self._ready:
            if self.reached is None or not self._replica.follows(name):
                return None
            if not self._knows(name):
                raise self._catalog.unknown(str(name), len(self._catalog.entries) < _MOST_FOR_HINTS)
            self._ready[name] = self._open(name)
        return self._ready[name]

    def age(self, name: str) -> float:
        if not (self._replica.follows(name) and self._knows(name)):
            raise RefusedError("unknown_experiment", f"this client follows no experiment {name!r}")
        return time.monotonic() - self.current_at

    def entry(self, name: str) -> Entry | None:
        return self._catalog.entries.get(name)

    def feeds(self, name: str) -> tuple[str, ...]:
        """The names of the experiment's sources."""
        return self._catalog.sources_of(name)

    def revisions(self, name: str) -> list[Revision]:
        """The experiment's history, the latest entry first."""
        with self.lock:
            return revisions_of(self._catalog, name)

    def state(self) -> State:
        with self.lock:
            return self._replica.state()

    def _knows(self, name: str) -> bool:
        return name in self._catalog.entries or name in self._catalog.faulty

    def _open(self, name: str) -> Loaded | None:
        problem = self._catalog.faulty.get(name)
        if name in self._snapshots.too_large:
            problem = "its model does not fit in model_bytes"
        if problem is None:
            entry = self._catalog.entries[name]
            if entry.experiment.relearned and not self._snapshots.of(name, entry.terms.lineage):
                # Its model was published before its definition, and is about to be read.
                return None
            try:
                return None if entry.lock_ms else self._store.get(entry)
            except UnreadableModel as error:
                problem = error.detail
        if self._problems.get(name) != problem:
            self._problems[name] = problem
            log.warning("decisions of %r take the round trip: %s", name, problem)
        return None
