"""Two threads that keep a local client current: one reads the topics, one asks where they end."""

import logging
import time
from collections import defaultdict, deque
from contextlib import ExitStack
from typing import Any

from armstream.connect.admin_client import Ends, administering
from armstream.connect.batch_columns import keys_and_values
from armstream.connect.kafka_clients import explained
from armstream.connect.tail import Tail
from armstream.formats.snapshots import key_starts
from armstream_producers.client.background import STOP_CHECK_SECONDS, Background
from armstream_producers.client.local.state import LocalState
from armstream_schemas import ArmstreamError, Connection, slot_of

log = logging.getLogger(__name__)

_WATCH_SECONDS = 1.0
_PATIENCE_SECONDS = 15.0
_CATCH_UP_SECONDS = 120.0
_WAIT_STEP_SECONDS = 0.01


class Watcher(Background):
    """Asks each second where the followed topics end. A slow answer holds up no model."""

    def __init__(self, connection: Connection) -> None:
        super().__init__("ask where the models end")
        self.ends: deque[Ends] = deque(maxlen=600)
        self._connection = connection
        self._topics = [connection.topics.experiments, connection.topics.policies]

    def _open(self, opened: ExitStack) -> None:
        self._admin = opened.enter_context(administering(self._connection))

    def _step(self) -> None:
        with explained(self._connection):
            self.ends.append(self._admin.ends(*self._topics))
        self._rest(_WATCH_SECONDS)


class Follower(Background):
    """Reads `experiments` and `policies` into the client's state.

    A client with a list of experiments fetches only the partitions that have their models, and
    there it passes over the batches that do not mention them.
    """

    def __init__(self, connection: Connection, state: LocalState, watcher: Watcher) -> None:
        super().__init__("follow the models")
        self._connection = connection
        self._state = state
        self._watcher = watcher
        self._policies = connection.topics.policies
        # For each partition of `policies` that has listed experiments: how their keys start.
        self._listed: dict[int, list[bytes]] = {}
        self._slots = 0

    def catch_up(self) -> None:
        """Block until all that is published now has been read. Raises ArmstreamError."""
        since = time.monotonic()
        self._watcher.wake()
        while self._state.current_at < since:
            waited = time.monotonic() - since
            if problem := self.problem or (waited > _PATIENCE_SECONDS and self._watcher.problem):
                raise ArmstreamError(f"cannot follow the models: {problem}")
            if waited > _CATCH_UP_SECONDS:
                raise ArmstreamError(f"timed out reading the models at {self._connection.brokers}")
            time.sleep(_WAIT_STEP_SECONDS)

    def _open(self, opened: ExitStack) -> None:
        topics = self._connection.topics
        self._tail = Tail(
            self._connection,
            topics.experiments,
            topics.policies,
            starts=self._state.offsets,
            is_wanted=self._is_wanted,
            in_batches=topics.policies,
        )
        opened.callback(self._tail.close)

    def _step(self) -> None:
        state, unreached = self._state, self._watcher.ends
        self._apply(self._tail.poll(STOP_CHECK_SECONDS / 2))
        state.offsets = {**state.offsets, **self._tail.positions()}
        while unreached:
            ends = unreached[0]
            if state.reached and ends.are_remade_since(state.reached):
                log.warning("the topics were made again, so the client reads them from the start")
                state.start_over()
                self._disconnect()
                return
            if not self._has_reached(ends):
                # Ends that are out of reach must not hide that their topics are gone.
                if not unreached[-1].are_remade_since(ends):
                    return
            else:
                state.reached, state.current_at = ends, ends.asked_at
                with state.lock:
                    state.open_ids.forget_closed(time.time_ns() // 1_000_000)
            unreached.popleft()

    def _apply(self, records: list[Any]) -> None:
        self._state.apply(record for record in records if record.topic != self._policies)
        batches = [record for record in records if record.topic == self._policies]
        if bodies := [batch.value for batch in batches if self._may_matter(batch)]:
            self._state.apply_policies(*keys_and_values(b"".join(bodies)))

    def _may_matter(self, batch: Any) -> bool:
        """Searching a batch for a key is far quicker than decoding it."""
        listed = self._listed.get(batch.partition, ())
        return self._state.names is None or any(start in batch.value for start in listed)

    def _is_wanted(self, partition: Any, count: int) -> bool:
        if partition.topic != self._policies or self._state.names is None:
            return True
        if count != self._slots:
            self._slots, self._listed = count, defaultdict(list)
            for name in self._state.names:
                slot = slot_of(name.encode(errors="replace"), count)
                self._listed[slot] += key_starts(name)
        return partition.partition in self._listed

    def _has_reached(self, ends: Ends) -> bool:
        unwanted, offsets = self._tail.unwanted, self._state.offsets
        return all(at in unwanted or offsets.get(at, 0) >= end for at, end in ends.offsets.items())
