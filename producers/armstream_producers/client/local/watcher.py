"""A thread that finds out how current a replica is, and whether it may be used."""

import logging
import threading
import time
from collections import deque
from contextlib import ExitStack

from kafka import errors
from kafka.admin import OffsetSpec

from armstream.admin.old_workers import COORDINATOR_SECONDS, group_of, has_old_worker
from armstream.connect.kafka_clients import explain, explained, open_admin, partitions_of
from armstream.connect.tail import Offsets
from armstream_producers.client.background import Background
from armstream_producers.client.local.replica import Replica
from armstream_schemas import Connection

log = logging.getLogger(__name__)

_WATCH_SECONDS = 1.0


class Watcher(Background):
    """Asks each second where the followed topics end, and which workers are in the group."""

    def __init__(self, connection: Connection, replica: Replica) -> None:
        super().__init__("watch the workers")
        # When it asked, and the end offsets that it was told.
        self.ends: deque[tuple[float, Offsets]] = deque(maxlen=600)
        self._connection = connection
        self._replica = replica
        self._group = group_of(connection)
        self._hurried = threading.Event()
        self._has_warned = False

    def hurry(self) -> None:
        self._hurried.set()

    def stop(self) -> None:
        super().stop()
        self.hurry()

    def _open(self, opened: ExitStack) -> None:
        topics = self._connection.topics
        found = partitions_of(self._connection, topics.experiments, topics.policies)
        self._latest = {it: OffsetSpec.LATEST for partitions in found.values() for it in partitions}
        self._admin = opened.enter_context(open_admin(self._connection))
        self._look()

    def _step(self) -> None:
        self._hurried.wait(_WATCH_SECONDS)
        self._hurried.clear()
        if not self._stopping.is_set():
            self._look()

    def _look(self) -> None:
        asked_at = time.monotonic()
        with explained(self._connection):
            self._replica.has_old_worker = self._may_have_old_worker()
            ends = self._admin.list_partition_offsets(self._latest, "read_committed")
        self.ends.append((asked_at, {partition: end.offset for partition, end in ends.items()}))

    def _may_have_old_worker(self) -> bool:
        """A worker of release 0.1.0 would decide anew, and log the wrong probability."""
        if not self._connection.check_workers:
            return False
        # Only the first look waits. A later one raises, so that a new connection looks the
        # group's coordinator up again.
        patience = 0 if self._replica.current_at else COORDINATOR_SECONDS
        try:
            return has_old_worker(self._admin, self._group, patience)
        except (errors.AuthorizationError, errors.IncompatibleBrokerVersion) as error:
            if not self._has_warned:
                cause = explain(self._connection, error)
                log.warning(
                    "cannot describe the group %s, so all decisions take the round trip: %s",
                    self._group,
                    cause,
                )
            self._has_warned = True
            return True
