"""One partition's records, cut into batches that the broker writes at most once."""

from collections import deque

from kafka.record.default_records import DefaultRecordBatchBuilder

from armstream_producers.client.sending.buffer import Outgoing

# A producer id and its epoch, as the cluster gave them.
ProducerId = tuple[int, int]

_BATCH_BYTES = 500_000
# Building a batch holds the interpreter's lock, so the application waits for it.
_BATCH_RECORDS = 1_000
_SEQUENCES = 2**31


class Partition:
    """One batch is under way at a time. It is repeated byte for byte until the broker answers."""

    def __init__(self) -> None:
        self.records: deque[Outgoing] = deque()
        self.producer_id: ProducerId | None = None
        self.in_flight = False
        self.retry_at = 0.0
        self.batch_length = 0
        self._batch = b""
        self._sequence = 0
        self._most = _BATCH_RECORDS

    def batch(self, fresh_id: ProducerId) -> bytes:
        """The first records. `fresh_id` is taken if this partition has no producer id."""
        if not self._batch:
            self.producer_id = self.producer_id or fresh_id
            builder = DefaultRecordBatchBuilder(
                2, 0, False, *self.producer_id, self._sequence, _BATCH_BYTES
            )
            length = 0
            for record in self.records:
                key = record.id.encode()
                if length == self._most or not builder.append(
                    length, record.time, key, record.value, ()
                ):
                    break
                length += 1
            self._batch, self.batch_length = bytes(builder.build()), length
        return self._batch

    def finish_batch(self) -> list[Outgoing]:
        """Remove the batch's records, and return them."""
        self._batch = b""
        self._sequence = (self._sequence + self.batch_length) % _SEQUENCES
        self._most = min(2 * self._most, _BATCH_RECORDS)
        return [self.records.popleft() for _ in range(self.batch_length)]

    def start_afresh(self) -> None:
        """After a refusal: the next batch has a new producer id, and half as many records."""
        self._batch, self.producer_id, self._sequence = b"", None, 0
        self._most = max(self.batch_length // 2, 1)
