"""Read and change the `experiments` topic, which holds the experiments and the sources.

Kafka has no conditional write, so changes take turns, in a queue that the topic itself keeps. A
writer appends a ticket, waits until the earlier tickets are given back, plans its change on all
that the topic then holds, writes it, and gives its ticket back. Tickets are tombstones under keys
of their own: other readers pass over them, compaction removes them, and they need no further ACL.
The last record of a name is always the one in force, whether or not the topic has been compacted.
"""

import logging
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from armstream.admin.recorder import Recorder
from armstream.admin.recorder import Write as Write
from armstream.admin.signature import UNSIGNED, Signature
from armstream.connect.admin_client import partitions_of
from armstream.connect.read_topic import Reader, reading
from armstream.connect.write_topic import Writer
from armstream.decide.catalog import Catalog
from armstream.decide.replica import Replica
from armstream.formats.snapshots import read_key
from armstream_schemas import ArmstreamError, Connection, slot_of

T = TypeVar("T")

# A writer that has been first in the queue for this long is taken for dead, and loses its turn.
TURN_SECONDS = 10.0
_ATTEMPTS = 5
# No UTF-8 has this first byte, so no experiment has such a key.
_TAKEN, _GIVEN_BACK = b"\xffturn/", b"\xffdone/"
# A request for the end offsets waits behind a fetch, so fetches are kept short.
_FETCH_MS = 20

_log = logging.getLogger(__name__)


def read_catalog(connection: Connection, *, stops_of: str | None = None) -> Catalog:
    """The experiments and sources that are in force now, and the stops of one experiment."""
    with _open(connection) as topic:
        catalog = topic.catalog
    if (entry := catalog.entries.get(stops_of or "")) and entry.experiment.guards:
        _read_stops(connection, catalog, {entry.name})
    return catalog


def make_change(
    connection: Connection,
    plan: Callable[[Catalog], tuple[T, list[Write]]],
    *,
    signature: Signature = UNSIGNED,
    dry_run: bool = False,
) -> T:
    """Write what `plan` makes of the latest catalog, and return its result.

    Every change goes through here, and each experiment that it writes gets an entry in its history.
    `plan` is called again if another change comes first, so it must have no effect of its own. It
    refuses by raising ArmstreamError. This blocks while earlier changes are written, and for
    TURN_SECONDS behind a writer that has died.
    """
    with _open(connection) as topic:
        result, writes = plan(topic.catalog)
        if dry_run or not writes:
            return result
        recorder = Recorder(
            topic.catalog,
            signature.by_default_author(connection),
            partial(_read_stops, connection, topic.catalog),
        )
        histories, writes = recorder.prepare(writes)
        for _ in range(_ATTEMPTS):
            with topic.turn() as ticket:
                if topic.arrived:
                    topic.arrived.clear()
                    result, writes = plan(topic.catalog)
                    histories, writes = recorder.prepare(writes)
                    topic.catch_up()
                if not writes or (
                    topic.may_write(ticket, histories + writes)
                    and (not histories or topic.write(histories))
                    and topic.write(writes)
                ):
                    topic.arrived.clear()
                    # The change is made, and its records hold their entries even if this fails.
                    with suppress(ArmstreamError):
                        topic.write(recorder.finish())
                    return result
        raise ArmstreamError(
            f"the change was not made, because other changes to {connection.topics.experiments} "
            f"got in its way {_ATTEMPTS} times; try again"
        )


def _read_stops(connection: Connection, catalog: Catalog, names: set[str]) -> None:
    """Tell the catalog of the stops in these experiments' latest snapshots."""
    topic, replica = connection.topics.policies, Replica(connection.topics, names=names)
    partitions = partitions_of(connection, topic)[topic]
    learners = {partitions[slot_of(name.encode(), len(partitions))] for name in names}
    with reading(connection, fetch_max_wait_ms=_FETCH_MS) as reader:
        for record in reader.records(reader.starts(learners), reader.ends(learners)):
            # Items' rows have a lineage in their key. They may be many, and hold no stops.
            if (key := read_key(record.key or b"")) and key[1] is None:
                replica.apply(record)
    for name in names:
        catalog.follow_stops(name, replica.snapshots.of(name, catalog.lineage(name)))


@contextmanager
def _open(connection: Connection) -> Iterator["_Topic"]:
    name = connection.topics.experiments
    partitions = partitions_of(connection, name)[name]
    with (
        reading(connection, fetch_max_wait_ms=_FETCH_MS) as reader,
        closing(Writer(connection, name)) as writer,
    ):
        reader.start_at(reader.starts(partitions))
        topic = _Topic(reader, writer, partitions)
        topic.catch_up()
        topic.arrived.clear()
        yield topic


class _Topic:
    """What one command has read of the topic: the catalog, and the queue of writers."""

    def __init__(self, reader: Reader, writer: Writer, partitions: list[tuple[str, int]]) -> None:
        self.catalog = Catalog()
        # The records that have changed the catalog since the plan was made.
        self.arrived: list[Any] = []
        self._queue: list[bytes] = []
        self._reader = reader
        self._writer = writer
        self._partitions = partitions

    def catch_up(self, *sent: Any) -> None:
        """Read to the end, and past the records `sent` even if an open transaction is before."""
        ends = self._reader.ends(self._partitions)
        for at, offset in sent:
            ends[at] = max(ends[at], offset + 1)
        for record in self._reader.read_until(ends):
            self._take_in(record)

    @contextmanager
    def turn(self) -> Iterator[bytes]:
        """Wait until all who came earlier have written, and read what they wrote."""
        ticket = uuid.uuid4().hex.encode()
        taken = self._send_to_queue(_TAKEN + ticket)
        try:
            self.catch_up(taken)
            while ticket in self._queue[1:]:
                self._wait_for(self._queue[0])
            self.catch_up()
            yield ticket
        finally:
            # If this fails, the next writer takes the ticket away after TURN_SECONDS.
            with suppress(ArmstreamError):
                self._send_to_queue(_GIVEN_BACK + ticket)

    def may_write(self, ticket: bytes, writes: list[Write]) -> bool:
        """Whether the ticket is still the first, and nothing has outdated the plan."""
        keys = {write.key for write in writes}
        return self._queue[:1] == [ticket] and keys.isdisjoint(other.key for other in self.arrived)

    def write(self, writes: list[Write]) -> bool:
        """Write the records, and return whether they all stand.

        A program that takes no turn, or a writer that stalled past its own, may have written one
        of the keys a moment earlier. Its record is then put back, for the change to build on.
        """
        try:
            sent = self._writer.write(
                {"key": write.key, "value": write.value, "headers": write.headers}
                for write in writes
            )
        except ArmstreamError as error:
            raise ArmstreamError(
                f"{error}; the change may have been written, in whole or in part, so make it again"
            ) from error
        self.catch_up(*sent)
        overwritten = self._overwritten({(at.partition, offset) for at, offset in sent})
        if overwritten:
            self.arrived.clear()
            self.write(overwritten)
        return not overwritten

    def _take_in(self, record: Any) -> None:
        key = record.key or b""
        if key.startswith(_TAKEN):
            self._queue.append(key.removeprefix(_TAKEN))
        elif key.startswith(_GIVEN_BACK):
            self._queue = [ticket for ticket in self._queue if _GIVEN_BACK + ticket != key]
        else:
            fault = self.catalog.apply(record.key, record.value, record.headers, record.timestamp)
            if not fault or key.decode(errors="replace") in self.catalog.stopped:
                self.arrived.append(record)

    def _send_to_queue(self, key: bytes) -> Any:
        """The queue is in one partition, because only there is the order the same for all."""
        return self._writer.write([{"key": key, "partition": 0}])[0]

    def _wait_for(self, first: bytes) -> None:
        """Wait until this ticket is given back, or else give it back. No clocks are compared."""
        deadline = time.monotonic() + TURN_SECONDS
        while first in self._queue:
            if time.monotonic() > deadline:
                _log.warning("going on without an earlier change, which did not end in time")
                self.catch_up(self._send_to_queue(_GIVEN_BACK + first))
            for record in self._reader.poll():
                self._take_in(record)

    def _overwritten(self, own: set[tuple[int, int]]) -> list[Write]:
        """The records of others that the records at these partitions and offsets have replaced."""
        latest: dict[bytes, Any] = {}
        replaced = []
        for record in self.arrived:
            # A deletion means the same whatever came before it.
            if (record.partition, record.offset) in own and record.value and record.key in latest:
                replaced.append((latest[record.key], record))
            latest[record.key] = record
        for _, record in replaced:
            if latest[record.key] is not record:
                name = record.key.decode(errors="ignore")
                raise ArmstreamError(
                    f"several programs changed {name!r} at once, and one change may be lost: "
                    "see what `armstream export` prints, and apply it again"
                )
        return [Write(other.key, other.value, other.headers) for other, _ in replaced]
