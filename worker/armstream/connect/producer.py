"""An idempotent producer for applications.

KafkaProducer does not do for them. One refused record ends it for good, and it reports records as
lost that a slow broker then writes.
"""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from itertools import islice
from typing import Any

from kafka import TopicPartition, errors
from msgspec import Struct

from armstream.connect.kafka_clients import REQUEST_BYTES, REQUEST_TIMEOUT_MS
from armstream.connect.network import Network, ProducerId, build_batch
from armstream_schemas import slot_of

_RETRY_SECONDS = 0.1
_BATCH_BYTES = 500_000
# What a request may need beside each batch: a topic's name, and some numbers.
_FRAMING_BYTES = 300
# Building a batch holds the interpreter's lock, so the application waits for it.
_BATCH_RECORDS = 1_000
_SEQUENCES = 2**31
_WRITTEN = (errors.NoError, errors.DuplicateSequenceNumberError)
_FORGOTTEN = (
    errors.UnknownProducerIdError,
    errors.OutOfOrderSequenceNumberError,
    errors.InvalidProducerEpochError,
)


class Outgoing(Struct, gc=False):
    """A record on its way to Kafka, keyed by `id`."""

    topic: str
    id: str
    value: bytes
    time: int
    # The memory that it counts for.
    size: int
    # This gets None once Kafka has the record, or else the reason why it never will.
    receipt: Future[str | None] | None = None
    # This counts up in the order of arrival.
    number: int = 0


class _Partition:
    """One partition's records, cut into batches that the broker writes at most once.

    One batch is under way at a time. It is repeated byte for byte until the broker answers.
    """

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
            first = islice(self.records, self._most)
            rows = ((record.time, record.id.encode(), record.value) for record in first)
            self._batch, self.batch_length = build_batch(
                rows, self.producer_id, self._sequence, _BATCH_BYTES
            )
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


class Producer:
    """A producer for one thread. It places keys as Java does, and retries for as long as it takes.

    `settle` is called with records that are written, or refused with an error. `size` is that of
    the records that still wait, and `error` is the latest reason why they do.
    """

    def __init__(self, settle: Callable[[list[Outgoing], Exception | None], None]) -> None:
        self.size = 0
        self.error: Exception | None = None
        self._on_settled = settle
        # The records whose topic's partitions are not known yet.
        self._unplaced: list[Outgoing] = []
        self._partitions: defaultdict[TopicPartition, _Partition] = defaultdict(_Partition)
        self._fresh_id: ProducerId | None = None
        self._id_request: Any = None
        self._id_retry_at = 0.0

    def add(self, records: list[Outgoing]) -> None:
        self._unplaced += records
        self.size += sum([record.size for record in records])

    def holds_before(self, mark: int) -> bool:
        queues = self._unplaced, *(partition.records for partition in self._partitions.values())
        return any(record.number < mark for records in queues for record in records)

    def send(self, network: Network) -> None:
        """Start every request that can start. Polling the network brings the answers."""
        if self._unplaced:
            self._place(network.cluster)
        now = time.monotonic()
        if self._fresh_id is None:
            self._ask_for_id(network, now)
            return
        by_broker: defaultdict[int, dict[TopicPartition, bytes]] = defaultdict(dict)
        sizes: defaultdict[int, int] = defaultdict(int)
        for place, partition in list(self._partitions.items()):
            if not partition.records or partition.in_flight or partition.retry_at > now:
                continue
            leader = network.cluster.leader_for_partition(place)
            if leader is None or leader < 0:
                self._look_for_leader(network.cluster, place)
                continue
            batch = partition.batch(self._fresh_id)
            sizes[leader] += len(batch) + _FRAMING_BYTES
            if sizes[leader] > REQUEST_BYTES:
                self._produce(network, leader, by_broker.pop(leader))
                sizes[leader] = len(batch) + _FRAMING_BYTES
            by_broker[leader][place] = batch
        for broker, batches in by_broker.items():
            self._produce(network, broker, batches)

    def _look_for_leader(self, cluster: Any, place: TopicPartition) -> None:
        """A topic that was made again may no longer have the partition."""
        cluster.request_update()
        if 0 < len(cluster.partitions_for_topic(place.topic) or ()) <= place.partition:
            self._unplaced += self._partitions.pop(place).records

    def _place(self, cluster: Any) -> None:
        by_topic = defaultdict(list)
        for record in self._unplaced:
            by_topic[record.topic].append(record)
        self._unplaced = []
        for topic, records in by_topic.items():
            cluster.add_topic(topic)
            if count := len(cluster.partitions_for_topic(topic) or ()):
                queues = [self._partitions[TopicPartition(topic, p)].records for p in range(count)]
                for record in records:
                    queues[slot_of(record.id.encode(), count)].append(record)
            elif topic in cluster.unauthorized_topics:
                self._settle(records, errors.TopicAuthorizationFailedError(topic))
                cluster.request_update()
            else:
                self._unplaced += records
                self.error = errors.UnknownTopicOrPartitionError(topic)

    def _ask_for_id(self, network: Network, now: float) -> None:
        def take(response: Any) -> None:
            if response.error_code:
                self.error = errors.for_code(response.error_code)()
            else:
                self._fresh_id = response.producer_id, response.producer_epoch
                self._id_retry_at = 0.0

        if now >= self._id_retry_at and (self._id_request is None or self._id_request.is_done):
            self._id_retry_at = now + _RETRY_SECONDS
            self._id_request = network.ask_for_producer_id().add_callback(take)

    def _produce(self, network: Network, broker: int, batches: dict[TopicPartition, bytes]) -> None:
        answer = network.produce(broker, batches, REQUEST_TIMEOUT_MS)
        for place in batches:
            self._partitions[place].in_flight = True
        answer.add_callback(self._on_response, network)
        answer.add_errback(self._retry, network, batches)

    def _on_response(self, network: Network, response: Any) -> None:
        for topic in response.responses:
            for result in topic.partition_responses:
                place = TopicPartition(topic.name, result.index)
                partition, kind = self._partitions[place], errors.for_code(result.error_code)
                partition.in_flight = False
                if kind in _WRITTEN:
                    self._settle(partition.finish_batch(), None)
                elif issubclass(kind, errors.RetriableError):
                    self._retry(network, [place], kind())
                else:
                    self._on_refusal(partition, kind(result.error_message or topic.name))

    def _retry(self, network: Network, places: Iterable[TopicPartition], error: Exception) -> None:
        self.error = error
        for place in places:
            self._partitions[place].in_flight = False
            self._partitions[place].retry_at = time.monotonic() + _RETRY_SECONDS
        network.cluster.request_update()

    def _on_refusal(self, partition: _Partition, error: Exception) -> None:
        """The broker refuses a whole batch for one record's fault. Halving finds that record."""
        is_final = partition.batch_length == 1 or isinstance(error, errors.AuthorizationError)
        if is_final and not isinstance(error, _FORGOTTEN):
            self._settle(partition.finish_batch(), error)
        partition.start_afresh()
        self._fresh_id = None

    def _settle(self, records: list[Outgoing], error: Exception | None) -> None:
        self._on_settled(records, error)
        self.size -= sum([record.size for record in records])
