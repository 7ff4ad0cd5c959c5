"""The command's side of a relearning, on Kafka. `engine/relearn` has the whole exchange."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from armstream.admin.relearning import announce, withdraw
from armstream.connect.admin_client import partitions_of
from armstream.connect.read_topic import Reader, reading
from armstream.connect.write_topic import Writer
from armstream.decide.catalog import Entry
from armstream.engine.relearn.handover import handovers
from armstream.engine.relearn.successor import Successor
from armstream.formats.records import Offsets
from armstream.formats.snapshots import Part, Snapshot, part_key
from armstream.formats.stored import pack, unpack
from armstream.formats.updates import Update, read_update
from armstream.results.books.ledger import Ledger
from armstream.runtime.clock import now_ms
from armstream.runtime.scan import scanning
from armstream_schemas import ArmstreamError, Connection, Experiment, slot_of

# Is told how many offsets have been read, and of how many.
OnProgress = Callable[[int, int], None]

PATIENCE_SECONDS = 60
_RECORDS_A_TICK = 5_000
# Workers park outcomes from the announcement on, so first the command gets this near to the end.
_NEAR_SECONDS, _MOST_ROUNDS = 2, 10
# The learner's other experiments wait behind a handover, so it is given only so much at a time.
_BYTES_AT_ONCE = 2_000_000


class Relearning:
    """Makes a successor for one experiment. Call `read`, `hand_over` and `wait`, in that order.

    Between the last two, publish its definition. Until then nothing has changed for its users.
    Every method blocks, and may raise ArmstreamError. `stack` ends what it opens.
    """

    def __init__(
        self,
        stack: ExitStack,
        connection: Connection,
        before: Entry,
        after: Experiment,
        live: Snapshot | None,
    ) -> None:
        self.ledger = unpack(live.ledger, Ledger) if live else Ledger()
        self.successor = Successor.begin(before, Entry.of(before.name, after), self.ledger)
        # About how many of the ledger's outcomes Kafka no longer has, and since when it has all.
        self.lost = self.whole_since = 0
        self._stack, self._connection, self._before, self._live = stack, connection, before, live
        self._outcomes = stack.enter_context(scanning(connection, connection.topics.outcomes))
        self._mention = b'"experiment":' + msgspec.json.encode(before.name)

    def read(self, on_progress: OnProgress) -> None:
        """Teach the successor what `outcomes` holds. It writes nothing."""
        scan = self._outcomes
        self.successor.teach(self._values(ends := scan.ends(), on_progress))
        self.lost = max(self.ledger.outcomes + self.ledger.voided - self.successor.outcomes, 0)
        if self.lost:
            cut = [at for at in ends if scan.starts.get(at)]
            times = (scan.oldest.get(at, now_ms()) for at in cut)
            self.whole_since = max(times, default=self.successor.earliest or now_ms())

    def hand_over(self, on_progress: OnProgress) -> int:
        """Have the learner publish the successor as a standby. Returns the relearning's time."""
        connection, name, successor = self._connection, self._before.name, self.successor
        for _ in range(_MOST_ROUNDS):
            started = time.monotonic()
            successor.teach(self._values(self._outcomes.ends(), on_progress))
            if time.monotonic() < started + _NEAR_SECONDS:
                break
        slots = len(partitions_of(connection, connection.topics.updates)[connection.topics.updates])
        self._slot = slot_of(name.encode(), slots)
        updates = self._tail(connection.topics.updates)
        relearning = announce(connection, name, self._before.experiment)
        self._stack.callback(self._withdraw, relearning)
        self._await_shards(updates, relearning, set(range(slots)))
        successor.teach(self._values(self._outcomes.ends(), on_progress), may_be_parked=True)
        after = replace(successor.trainer.entry.experiment, relearned=relearning)
        standby, items = successor.standby(Entry.of(name, after), self._live, now_ms())
        self._lineage, self._policies = standby.lineage, self._tail(connection.topics.policies)
        with closing(Writer(connection, connection.topics.updates)) as writer:
            size = 0
            for handover in handovers(self._before, relearning, standby, items):
                value = pack(handover)
                writer.write([{"key": name.encode(), "value": value, "partition": self._slot}])
                size += len(value)
                if size > _BYTES_AT_ONCE or handover.is_last:
                    size, last = 0, handover.records[-1]
                    records = _following(self._policies, "no worker took its new model")
                    next(record for record in records if (record.key, record.value) == last)
        return relearning

    def wait(self) -> bool:
        """Whether the learner has put its own books beside the new model, within a minute."""
        first_part = part_key(self._before.name, 0)
        with suppress(ArmstreamError):
            for record in _following(self._policies, ""):
                is_snapshot = record.key == first_part and record.value
                if is_snapshot and unpack(record.value, Part).lineage == self._lineage:
                    return True
        return False

    def _values(self, ends: Offsets, on_progress: OnProgress) -> Iterable[bytes]:
        scan = self._outcomes
        total = scan.left(ends)
        for count, record in enumerate(scan.until(ends)):
            if count % _RECORDS_A_TICK == 0:
                on_progress(total - scan.left(ends), total)
            if record.value and self._mention in record.value:
                yield record.value

    def _tail(self, topic: str) -> Reader:
        """A reader of what comes next in the learner's partition."""
        reader = self._stack.enter_context(reading(self._connection))
        partition = partitions_of(self._connection, topic)[topic][self._slot]
        reader.start_at(reader.ends([partition]))
        return reader

    def _await_shards(self, updates: Reader, relearning: int, shards: set[int]) -> None:
        for record in _following(updates, "the workers did not all answer"):
            update = read_update(record.value) if record.key == self._before.name.encode() else None
            if isinstance(update, Update) and update.relearning == relearning:
                shards.discard(update.shard)
                if not shards:
                    return

    def _withdraw(self, relearning: int) -> None:
        # If this fails, the experiment's next change ends the relearning.
        with suppress(ArmstreamError):
            withdraw(self._connection, self._before.name, relearning)


def _following(reader: Reader, problem: str) -> Iterator[Any]:
    """The records that come within the patience. It then raises ArmstreamError."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        yield from reader.poll()
    raise ArmstreamError(
        f"nothing was changed, because {problem} within {PATIENCE_SECONDS} s: "
        "see that workers of this release are running, and try again"
    )
