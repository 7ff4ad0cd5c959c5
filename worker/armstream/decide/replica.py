"""A copy of the experiments and their models, built from `experiments` and `policies`."""

from collections.abc import Callable, Container
from typing import NamedTuple

from armstream.decide.catalog import Catalog
from armstream.formats.experiments import lineage_of, read_stored
from armstream.formats.records import Record
from armstream.formats.snapshots import Snapshot, Snapshots, experiment_of, read_key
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
        if (key := read_key(record.key or b"")) is None or not self.follows(experiment_of(key[0])):
            return None
        name, lineage, number = key
        if lineage is None:
            self.snapshots.apply_part(name, number, record.value)
            self.catalog.follow_stops(name, self.snapshots.latest.get(name))
        else:
            self.snapshots.apply_item(name, lineage, number, record.value)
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
