"""Write a warm start to the learner's partition of `updates`, and find out what came of it.

A learner takes a part only if it follows from what was taught before. That depends on nothing but
the order of the partition, so reading the partition tells what it will do, even with no worker.
"""

import time
from collections import Counter
from contextlib import closing

from armstream.connect.admin_client import partitions_of
from armstream.connect.read_topic import Reader, reading
from armstream.connect.write_topic import Writer
from armstream.formats.experiments import lineage_of
from armstream.formats.history import History, Stretch
from armstream.formats.snapshots import Snapshot
from armstream.formats.stored import pack, unpack
from armstream.formats.updates import read_update
from armstream.offline.logs.log import Log
from armstream.offline.warm_start import TAUGHT, plan
from armstream.results.books.ledger import Ledger
from armstream.runtime.clock import now_ms
from armstream.runtime.reader import read_state
from armstream_schemas import ArmstreamError, Connection, Experiment, slot_of

_ATTEMPTS = 10
_CLOCK_SKEW_MS = 3_600_000


class Teacher:
    """Teaches one experiment. Every method blocks, and may raise ArmstreamError."""

    def __init__(self, connection: Connection, name: str, experiment: Experiment) -> None:
        self._connection, self._name, self._experiment = connection, name, experiment
        self._lineage = lineage_of(experiment)
        topic = connection.topics.updates
        partitions = partitions_of(connection, topic)[topic]
        self._partition = partitions[slot_of(name.encode(), len(partitions))]
        # What the learner will have been taught once it has read up to this offset.
        self._taught: list[Stretch] = []
        self._offset = 0

    def teach(self, log: Log, separate: bool) -> int:
        """Send what is new in a prepared log. Returns how many rows this call has added."""
        added = 0
        with reading(self._connection) as reader:
            self._start(reader)
            for _ in range(_ATTEMPTS):
                todo = plan(log, self._name, self._experiment, self._taught, now_ms(), separate)
                sent = self._send(todo.parts)
                taken = self._follow(reader, max(sent, default=-1) + 1)
                added += sum(rows for offset, rows in sent.items() if offset in taken)
                # Parts are refused where another warm start came first. Then plan again.
                if sent.keys() <= taken:
                    log.left_out += Counter(todo.left_out)
                    log.left_out += Counter({TAUGHT: sum(sent.values()) - added})
                    if count := todo.unreadable_features:
                        log.notes.append(f"{count:,} unreadable feature values count as missing")
                    return added
        raise ArmstreamError(f"other warm starts keep teaching {self._name!r}; run this one again")

    def wait(self, seconds: float) -> bool:
        """Whether, within this time, a committed snapshot holds all that was sent."""
        deadline = time.monotonic() + seconds
        wanted = sum(stretch.rows for stretch in self._taught)
        while sum(stretch.rows for stretch in self._taught_in(self._snapshot())) < wanted:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.3)
        return True

    def _snapshot(self) -> Snapshot | None:
        experiments, snapshots = read_state(self._connection)
        if self._name not in experiments or lineage_of(experiments[self._name]) != self._lineage:
            raise ArmstreamError(
                f"{self._name!r} was reset, relearned or deleted during the warm start"
            )
        return snapshots.get(self._name)

    def _taught_in(self, snapshot: Snapshot | None) -> list[Stretch]:
        if snapshot is None or snapshot.lineage != self._lineage:
            return []
        return unpack(snapshot.ledger, Ledger).taught

    def _start(self, reader: Reader) -> None:
        snapshot = self._snapshot()
        self._taught = self._taught_in(snapshot)
        if snapshot:
            self._offset = snapshot.offset
        else:
            # Nothing was sent for this epoch before it began.
            began = min(self._experiment.epoch, now_ms()) - _CLOCK_SKEW_MS
            self._offset = reader.offsets_since([self._partition], began)[self._partition]
        self._follow(reader, reader.ends([self._partition])[self._partition])

    def _follow(self, reader: Reader, end: int) -> set[int]:
        """Read on to `end`. Returns the offsets of the parts that the learner takes."""
        taken = set()
        for record in reader.records({self._partition: self._offset}, {self._partition: end}):
            if record.key != self._name.encode():
                continue
            part = read_update(record.value)
            if not isinstance(part, History) or part.lineage != self._lineage:
                continue
            if part.before == self._taught:
                self._taught = part.after
                taken.add(record.offset)
        self._offset = max(self._offset, end)
        return taken

    def _send(self, parts: list[History]) -> dict[int, int]:
        """Returns each part's rows, by its offset."""
        topic, number = self._partition
        key, sent = self._name.encode(), {}
        with closing(Writer(self._connection, topic)) as writer:
            for part in parts:
                [(_, offset)] = writer.write(
                    [{"key": key, "value": pack(part), "partition": number}]
                )
                sent[offset] = len(part.arms)
        return sent
