"""Write contexts and rewards, keyed by id, without waiting for the broker."""

import logging
import threading
from contextlib import suppress
from typing import Any

import msgspec
from kafka.errors import KafkaError, KafkaTimeoutError

from armstream_producers.kafka_clients import explain, explained, open_producer
from armstream_schemas import ArmstreamError, Connection, Context, Reward, limits

log = logging.getLogger(__name__)

_CLOSE_SECONDS = 5.0


def _plain_number(value: Any) -> Any:
    """Features often come from numpy or pandas."""
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"{type(value).__name__} cannot be written as JSON")


class Sender:
    """Thread-safe. kafka-python retries a record for two minutes before it counts as lost."""

    def __init__(self, connection: Connection, **producer_options: Any) -> None:
        self._connection = connection
        self._topics = connection.topics
        self._producer = open_producer(connection, **producer_options)
        self._lock = threading.Lock()
        self._lost = 0
        self._cause = ""

    def never_block(self) -> None:
        """Look up both topics now, so that no later `send` waits for the cluster."""
        with explained(self._connection):
            self._producer.partitions_for(self._topics.contexts)
            self._producer.partitions_for(self._topics.rewards)
        self._producer.config["max_block_ms"] = 0

    def send(self, event: Context | Reward) -> None:
        """Raises ArmstreamError only for an event that the worker would refuse."""
        key = str(event.id)
        if not 0 < len(key.encode()) <= limits.ID_BYTES:
            raise ArmstreamError(f"an id has 1 to {limits.ID_BYTES} bytes, not {len(key.encode())}")
        try:
            value = msgspec.json.encode(event, enc_hook=_plain_number)
        except (TypeError, ValueError, RecursionError) as error:
            raise ArmstreamError(f"cannot send {key!r}: {error}") from None
        if len(value) > limits.RECORD_BYTES:
            raise ArmstreamError(f"cannot send {key!r}: over {limits.RECORD_BYTES:,} bytes as JSON")
        topic = self._topics.contexts if isinstance(event, Context) else self._topics.rewards
        try:
            self._producer.send(topic, value, key.encode()).add_errback(self._note_loss, topic)
        except KafkaError as error:
            self._note_loss(topic, error)

    def flush(self, timeout: float) -> None:
        """Wait for the broker, and raise ArmstreamError if a record was lost since last time."""
        try:
            self._producer.flush(timeout)
        except KafkaTimeoutError:
            raise ArmstreamError(
                f"Kafka at {self._connection.brokers} has not taken every record after {timeout} s"
            ) from None
        self.raise_if_lost()

    def raise_if_lost(self) -> None:
        with self._lock:
            lost, self._lost = self._lost, 0
        if lost:
            raise ArmstreamError(f"{lost:,} records were not written to {self._cause}")

    def close(self) -> None:
        try:
            self.flush(_CLOSE_SECONDS)
        except ArmstreamError as error:
            log.warning("closing, although %s", error)
        with suppress(KafkaTimeoutError):
            self._producer.close(timeout=0)

    def _note_loss(self, topic: str, error: Exception) -> None:
        with self._lock:
            self._lost += 1
            self._cause = f"{topic}: {explain(self._connection, error)}"
            if self._lost.bit_count() == 1:  # the 1st, 2nd, 4th and so on: no flood in an outage
                log.warning("%d records were not written to %s", self._lost, self._cause)
