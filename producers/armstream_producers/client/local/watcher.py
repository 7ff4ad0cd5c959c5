"""A thread that finds out how current a replica is."""

import threading
import time
from collections import deque
from contextlib import ExitStack

from kafka.admin import OffsetSpec

from armstream.connect.kafka_clients import explained, open_admin, partitions_of
from armstream.connect.tail import Offsets
from armstream_producers.client.background import Background
from armstream_schemas import Connection

_WATCH_SECONDS = 1.0


class Watcher(Background):
    """Asks each second where the followed topics end."""

    def __init__(self, connection: Connection) -> None:
        super().__init__("ask where the models end")
        # When it asked, and the end offsets that it was told.
        self.ends: deque[tuple[float, Offsets]] = deque(maxlen=600)
        self._connection = connection
        self._hurried = threading.Event()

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
            ends = self._admin.list_partition_offsets(self._latest, "read_committed")
        self.ends.append((asked_at, {partition: end.offset for partition, end in ends.items()}))
