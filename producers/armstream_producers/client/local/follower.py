"""Two threads that keep a replica current, and find out how current it is."""

import logging
import re
import threading
import time
from collections import deque
from contextlib import ExitStack

from kafka import errors
from kafka.admin import OffsetSpec

from armstream_producers.client.background import STOP_CHECK_SECONDS, Background
from armstream_producers.client.local.replica import Replica
from armstream_producers.kafka_clients import explain, explained, open_admin, partitions_of
from armstream_producers.tail import Offsets, Tail
from armstream_schemas import ArmstreamError, Connection

log = logging.getLogger(__name__)

_WATCH_SECONDS = 1.0
_CATCH_UP_SECONDS = 120.0
_WAIT_STEP_SECONDS = 0.01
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
            group = self._admin.describe_groups([self._group])[self._group]
        except errors.CoordinatorNotAvailableError:
            # A cluster has no coordinator until a first group needs one.
            return self._replica.has_old_worker if self._replica.current_at else False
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
        if group["error"] and errors.GroupIdNotFoundError.__name__ not in group["error"]:
            raise ArmstreamError(f"cannot describe the group {self._group}: {group['error']}")
        return any(_OLD_WORKER.fullmatch(member["client_id"]) for member in group["members"])


class Follower(Background):
    """Reads `experiments` and `policies` into the replica."""

    def __init__(self, connection: Connection, replica: Replica, watcher: Watcher) -> None:
        super().__init__("follow the models")
        self._connection = connection
        self._replica = replica
        self._watcher = watcher

    def catch_up(self) -> None:
        """Block until all that is published now has been read. Raises ArmstreamError."""
        since = time.monotonic()
        self._watcher.hurry()
        while self._replica.current_at < since:
            if problem := self.problem or self._watcher.problem:
                raise ArmstreamError(f"cannot follow the models: {problem}")
            if time.monotonic() > since + _CATCH_UP_SECONDS:
                raise ArmstreamError(f"timed out reading the models at {self._connection.brokers}")
            time.sleep(_WAIT_STEP_SECONDS)

    def _open(self, opened: ExitStack) -> None:
        topics = self._connection.topics
        self._tail = Tail(
            self._connection, topics.experiments, topics.policies, starts=self._replica.offsets
        )
        opened.callback(self._tail.close)

    def _step(self) -> None:
        replica, ends = self._replica, self._watcher.ends
        replica.apply(self._tail.poll(STOP_CHECK_SECONDS / 2))
        replica.offsets = offsets = {**replica.offsets, **self._tail.positions()}
        while ends and all(offsets.get(it, 0) >= end for it, end in ends[0][1].items()):
            replica.current_at = ends.popleft()[0]
