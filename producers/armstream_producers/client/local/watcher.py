"""A thread that finds out how current a replica is, and whether it may be used."""

import logging
import re
import threading
import time
from collections import deque
from contextlib import ExitStack
from typing import Any

from kafka import errors
from kafka.admin import OffsetSpec

from armstream_producers.client.background import Background
from armstream_producers.client.local.replica import Replica
from armstream_producers.kafka_clients import explain, explained, open_admin, partitions_of
from armstream_producers.tail import Offsets
from armstream_schemas import ArmstreamError, Connection

log = logging.getLogger(__name__)

_WATCH_SECONDS = 1.0
_PATIENCE_SECONDS = 15.0
_RETRY_SECONDS = 0.1
_OLD_WORKER = re.compile(r"armstream-[0-9a-f]{12}")


class Watcher(Background):
    """Asks each second where the followed topics end, and which workers are in the group."""

    def __init__(self, connection: Connection, replica: Replica) -> None:
        super().__init__("watch the workers")
        # When it asked, and the end offsets that it was told.
        self.ends: deque[tuple[float, Offsets]] = deque(maxlen=600)
        self._connection = connection
        self._replica = replica
        self._group = f"{connection.prefix}.slots"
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
        try:
            return any(_OLD_WORKER.fullmatch(it["client_id"]) for it in self._members())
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

    def _members(self) -> list[dict[str, Any]]:
        """At the start it waits for the group's coordinator, which a new cluster must first make.

        Later it raises, so that a new connection looks the coordinator up again.
        """
        deadline = time.monotonic() + (0 if self._replica.current_at else _PATIENCE_SECONDS)
        while True:
            try:
                group = self._admin.describe_groups([self._group])[self._group]
            except errors.CoordinatorNotAvailableError as error:
                group = {"error": str(error)}
            # kafka-python gives the error as text.
            problem = group["error"]
            if not problem or "GroupIdNotFound" in problem:
                return list(group["members"])
            if "GroupAuthorizationFailed" in problem:
                raise errors.GroupAuthorizationFailedError(self._group)
            if "Coordinator" not in problem or time.monotonic() >= deadline:
                raise ArmstreamError(f"cannot describe the group {self._group}: {problem}")
            time.sleep(_RETRY_SECONDS)
