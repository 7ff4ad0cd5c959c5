"""Write contexts and rewards, keyed by id, without waiting for the broker."""

import logging
import threading
import time
from concurrent.futures import Future, InvalidStateError
from contextlib import ExitStack, suppress

from armstream.connect.kafka_clients import explain, explained, open_network
from armstream.connect.network import Network
from armstream.connect.producer import Outgoing, Producer
from armstream_producers.client.background import Background
from armstream_producers.client.events import encode, now_ms
from armstream_producers.client.sending.buffer import OVERHEAD_BYTES, Buffer, Key
from armstream_schemas import ArmstreamError, Connection, Context, Reward

log = logging.getLogger(__name__)

BUFFER_BYTES = 128 * 2**20
# Gets None once Kafka has what was sent, or else the reason why it never will.
Receipt = Future[str | None]

_FULL = "the buffer is full"
_LINGER_MS = 50
_CLOSE_SECONDS = 5.0
# What the producer holds can no longer be dropped, so it holds only enough to keep busy.
_PRODUCER_BYTES = 8 * 2**20
_TAKE_BYTES = 2**18


class Sender(Background):
    """The thread that writes a client's records. Any thread may give it records.

    `dropped` counts the records that found no room or that the broker refused.
    """

    def __init__(
        self, connection: Connection, buffer_bytes: int = BUFFER_BYTES, linger_ms: int = _LINGER_MS
    ) -> None:
        super().__init__("write to Kafka")
        self.buffer = Buffer(buffer_bytes, lambda record: self._lose([record], _FULL))
        self.dropped = 0
        self._connection = connection
        self._topics = connection.topics
        self._linger = linger_ms / 1000
        self._producer_bytes = min(_PRODUCER_BYTES, buffer_bytes // 4)
        self._producer = Producer(self._settle)
        self._network: Network | None = None
        self._due = 0.0
        self._flushes: dict[int, Receipt] = {}
        # Waiting for this lets go of the buffer's lock, even in a signal handler whose thread was
        # interrupted while it held the lock.
        self._flushed = threading.Condition(self.buffer.lock)
        self._reported = 0
        self._cause = ""

    def send(self, event: Context | Reward, receipt: Receipt | None = None) -> None:
        id = str(event.unit if event.id is None else event.id)
        if isinstance(event, Context):
            self.send_context((event.experiment, id), encode(event))
        else:
            record = _record(self._topics.rewards, id, encode(event))
            record.receipt = receipt
            self.buffer.add_reward((event.experiment, id), record)

    def send_context(self, key: Key, value: bytes, now: int | None = None) -> bool:
        """Queue a context's JSON, and return whether it found room."""
        return self.buffer.add_context(key, _record(self._topics.contexts, key[1], value, now))

    def send_decision(self, key: Key, value: bytes, now: int) -> None:
        """Queue a decision that this process has just made. It may be dropped, with its rewards."""
        self.buffer.add_decision(key, _record(self._topics.contexts, key[1], value, now))

    def hurry(self) -> None:
        """Someone waits, so send now. Otherwise records are gathered for a moment."""
        self._due = 0.0
        if self._network:
            self._network.wakeup()

    def receipt_for_all(self) -> Receipt:
        """Done once every record so far is written or lost. Cancel it to stop waiting."""
        receipt = self._flushes[self.buffer.mark()] = Receipt()
        self.hurry()
        return receipt

    def check(self, receipts: list[Receipt], timeout: float) -> None:
        """After waiting `timeout` for receipts: raise ArmstreamError unless all are good."""
        if any([receipt.cancel() for receipt in receipts]):  # noqa: C419 (cancels every one)
            why = self.problem or self._producer.error
            raise ArmstreamError(
                f"Kafka at {self._connection.brokers} has not taken every record after {timeout} s"
                + (f" ({why})" if why else "")
            )
        for cause in filter(None, map(Receipt.result, receipts)):
            raise ArmstreamError(f"a record was not written to {cause}")

    def raise_if_lost(self) -> None:
        """Raise ArmstreamError if a record was dropped since the last call."""
        with self.buffer.lock:
            lost, self._reported = self.dropped - self._reported, self.dropped
        if lost:
            raise ArmstreamError(f"{lost:,} records were not written to {self._cause}")

    def flush(self, timeout: float) -> None:
        """Wait until Kafka has every record so far, or raise ArmstreamError."""
        with self._flushed:
            if self._producer.size or self.buffer.holds_before(self.buffer.mark()):
                receipt = self.receipt_for_all()
                self._flushed.wait_for(receipt.done, timeout)
                self.check([receipt], timeout)
        self.raise_if_lost()

    def deliver(self) -> None:
        """Give every record so far a few seconds to reach Kafka, and log what did not."""
        try:
            if not self._is_stopping:
                self.flush(_CLOSE_SECONDS)
        except ArmstreamError as error:
            log.warning("closing, although %s", error)

    def stop(self) -> None:
        super().stop()
        self.hurry()

    def close(self) -> None:
        self.deliver()
        self.stop()
        self.join(_CLOSE_SECONDS)

    def _open(self, opened: ExitStack) -> None:
        self._network = network = open_network(self._connection)
        opened.callback(network.close)
        network.cluster.set_topics([self._topics.contexts, self._topics.rewards])

    def _step(self) -> None:
        network, producer, now = self._network, self._producer, time.monotonic()
        assert network is not None
        if now >= self._due:
            self._due = now + self._linger
            while producer.size < self._producer_bytes and self._take():
                pass
        with explained(self._connection):
            producer.send(network)
            self._end_flushes()
            network.poll(timeout_ms=max(self._due - time.monotonic(), 0) * 1000)

    def _take(self) -> bool:
        """Move some records to the producer. Under the lock, `flush` sees them in one place."""
        with self.buffer.lock:
            records = self.buffer.take(min(_TAKE_BYTES, self._producer_bytes))
            self._producer.add(records)
        return bool(records)

    def _end_flushes(self) -> None:
        for mark, receipt in self._flushes.copy().items():
            if receipt.cancelled() or not (
                self.buffer.holds_before(mark) or self._producer.holds_before(mark)
            ):
                del self._flushes[mark]
                _sign(receipt, None)
                with self._flushed:
                    self._flushed.notify_all()

    def _settle(self, records: list[Outgoing], error: Exception | None) -> None:
        if error:
            self._lose(records, explain(self._connection, error))
            return
        self._producer.error = None
        for record in records:
            if record.receipt:
                _sign(record.receipt, None)

    def _lose(self, records: list[Outgoing], why: str) -> None:
        cause = f"{records[0].topic}: {why}"
        with self.buffer.lock:
            before = self.dropped - self._reported
            self.dropped += len(records)
            self._cause = cause
        # Each time the count doubles: no flood in an outage.
        if (before + len(records)).bit_length() > before.bit_length():
            log.warning("%d records were not written to %s", before + len(records), cause)
        for record in records:
            if record.receipt:
                _sign(record.receipt, cause)


def _record(topic: str, id: str, value: bytes, now: int | None = None) -> Outgoing:
    """A record is stamped at once, so that it keeps its time through an outage."""
    return Outgoing(topic, id, value, now or now_ms(), len(value) + OVERHEAD_BYTES)


def _sign(receipt: Receipt, cause: str | None) -> None:
    with suppress(InvalidStateError):  # The caller has stopped waiting.
        receipt.set_result(cause)
