"""A thread that reads `decisions` and hands each to whoever waits for it."""

import logging
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from queue import SimpleQueue
from typing import Any

import msgspec

from armstream_producers.tail import Tail
from armstream_schemas import ArmstreamError, Connection, Decision

log = logging.getLogger(__name__)

_STOP_CHECK_SECONDS = 0.25
_RETRY_SECONDS = 1.0
_decode = msgspec.json.Decoder(Decision).decode


class Listener:
    def __init__(self, connection: Connection) -> None:
        self._waiting: dict[bytes, dict[SimpleQueue[Decision], str]] = {}
        self._lock = threading.Lock()
        self._stopping = threading.Event()
        tail = Tail(connection, connection.topics.decisions)
        self._thread = threading.Thread(
            target=self._listen, args=(tail,), name="armstream-decisions", daemon=True
        )
        self._thread.start()

    @contextmanager
    def expecting(self, experiment: str, id: str) -> Iterator[SimpleQueue[Decision]]:
        """A queue that gets this decision. Enter it before sending the context."""
        key = id.encode()
        inbox: SimpleQueue[Decision] = SimpleQueue()
        with self._lock:
            self._waiting.setdefault(key, {})[inbox] = experiment
        try:
            yield inbox
        finally:
            with self._lock:
                del self._waiting[key][inbox]
                if not self._waiting[key]:
                    del self._waiting[key]

    def close(self) -> None:
        self._stopping.set()
        self._thread.join(timeout=2)

    def _listen(self, tail: Tail) -> None:
        with closing(tail):
            while not self._stopping.is_set():
                try:
                    records = tail.poll(_STOP_CHECK_SECONDS)
                except ArmstreamError as error:
                    log.warning("cannot read decisions: %s", error)
                    self._stopping.wait(_RETRY_SECONDS)
                    continue
                for record in records:
                    # Most decisions are other clients'. The key spares us decoding those.
                    if record.key in self._waiting:
                        self._deliver(record)

    def _deliver(self, record: Any) -> None:
        try:
            decision = _decode(record.value or b"")
        except ValueError as error:
            log.warning("offset %d of %s is no decision: %s", record.offset, record.topic, error)
            return
        with self._lock:
            for inbox, experiment in self._waiting.get(record.key, {}).items():
                if experiment == decision.experiment:
                    inbox.put(decision)
