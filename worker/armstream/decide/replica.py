"""A copy of the experiments and their models, built from `experiments` and `policies`."""

from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

from armstream.decide.catalog import Catalog
from armstream.formats.experiments import lineage_of, read_stored
from armstream.formats.records import Record
from armstream.formats.snapshots import (
    Snapshot,
    Snapshots,
    experiment_of,
    read_items,
    read_key,
    row_of,
    runs_of,
)
from armstream_schemas import ArmstreamError, Experiment, Topics


class State(NamedTuple):
    """What is in force at one moment, by the experiment's name."""

    experiments: dict[str, Experiment]
    # An experiment has none until it has learned something since its last reset.
    snapshots: dict[str, Snapshot]


class Replica:
    """The worker, a local client and the commands each feed one with records. It does no I/O.

    It has every definition, and the models of the experiments in `names`, or of all. `on_fault` is
    told of each record of `experiments` that is not put in force, and why.
    """

    def __init__(
        self,
        topics: Topics,
        *,
        names: Container[str] | None = None,
        snapshots: Snapshots | None = None,
        on_fault: Callable[[Record, str], None] | None = None,
    ) -> None:
        self.catalog = Catalog()
        self.snapshots = snapshots or Snapshots()
        self._topics = topics
        self._names = names
        self._on_fault = on_fault

    def apply(self, record: Record) -> str | None:
        """Take in a record of either topic, and return the name that it is about, if any."""
        if record.topic == self._topics.experiments:
            fault = self.catalog.apply(record.key, record.value, record.headers, record.timestamp)
            if fault and self._on_fault:
                self._on_fault(record, fault)
            return (record.key or b"").decode(errors="replace")
        return self._apply_policy(record.key or b"", record.value)

    def apply_policies(self, keys: Sequence[bytes], values: Sequence[bytes | None]) -> set[str]:
        """`apply` for many records of `policies`. It is several times quicker for items."""
        names: set[str | None] = set()
        for run in runs_of(keys):
            name, lineage, _ = read_key(keys[run.start]) or ("", None, 0)
            if lineage is not None and not self.follows(experiment_of(name)):
                continue
            if lineage is not None and (rows := read_items(keys[run], values[run])):
                self.snapshots.apply_items(name, lineage, rows)
                names.add(experiment_of(name))
            else:
                names.update(map(self._apply_policy, keys[run], values[run]))
        return set(filter(None, names))

    def _apply_policy(self, key: bytes, value: bytes | None) -> str | None:
        if (read := read_key(key)) is None or not self.follows(experiment_of(read[0])):
            return None
        name, lineage, number = read
        if lineage is None:
            self.snapshots.apply_part(name, number, value)
            self.catalog.follow_stops(name, self.snapshots.latest.get(name))
        else:
            self.snapshots.apply_items(name, lineage, {number: row_of(value)})
        return experiment_of(name)

    def lacks_model_for(self, record: Record) -> bool:
        """Whether it is the definition of a relearned model that has yet to be read.

        That model was published first, but the two topics are read side by side.
        """
        if record.topic != self._topics.experiments or b'"relearned"' not in (record.value or b""):
            return False
        name = (record.key or b"").decode(errors="replace")
        try:
            experiment = read_stored(name, record.value or b"", record.headers)
        except ArmstreamError:
            return False
        return bool(experiment.relearned) and not self.snapshots.of(name, lineage_of(experiment))

    def follows(self, name: str) -> bool:
        """Whether it keeps this experiment's model."""
        return self._names is None or name in self._names

    def state(self) -> State:
        """The experiments that it follows, and their snapshots."""
        state = State({}, {})
        for name, entry in self.catalog.entries.items():
            if self.follows(name):
                state.experiments[name] = entry.experiment
                if snapshot := self.snapshots.of(name, entry.terms.lineage):
                    state.snapshots[name] = snapshot
        return state
