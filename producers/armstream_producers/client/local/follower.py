"""A thread that keeps a replica current."""

import time
from contextlib import ExitStack

from armstream.connect.tail import Tail
from armstream_producers.client.background import STOP_CHECK_SECONDS, Background
from armstream_producers.client.local.replica import Replica
from armstream_producers.client.local.watcher import Watcher
from armstream_schemas import ArmstreamError, Connection

_PATIENCE_SECONDS = 15.0
_CATCH_UP_SECONDS = 120.0
_WAIT_STEP_SECONDS = 0.01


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
            waited = time.monotonic() - since
            if problem := self.problem or (waited > _PATIENCE_SECONDS and self._watcher.problem):
                raise ArmstreamError(f"cannot follow the models: {problem}")
            if waited > _CATCH_UP_SECONDS:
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
