"""An idempotent producer on kafka-python's network layer.

KafkaProducer does not do for an application. One refused record ends it for good, and it reports
records as lost that a slow broker then writes.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from kafka import TopicPartition, errors
from kafka.protocol.producer import InitProducerIdRequest, ProduceRequest

from armstream.connect.kafka_clients import REQUEST_TIMEOUT_MS
from armstream.connect.network import Network
from armstream_producers.client.sending.buffer import Outgoing
from armstream_producers.client.sending.partition import Partition, ProducerId
from armstream_schemas import slot_of

_RETRY_SECONDS = 0.1
_ALL_REPLICAS = -1
# Later versions name topics by id.
_PRODUCE_VERSION = 9
_WRITTEN = (errors.NoError, errors.DuplicateSequenceNumberError)
_FORGOTTEN = (
    errors.UnknownProducerIdError,
    errors.OutOfOrderSequenceNumberError,
    errors.InvalidProducerEpochError,
)
_Topic = ProduceRequest.TopicProduceData


class Producer:
    """For one thread. It places keys as Java does, and retries for as long as it takes.

    `settle` gets records that are written, or refused with an error. `size` is that of the others,
    and `error` is the latest reason why they wait.
    """

    def __init__(self, settle: Callable[[list[Outgoing], Exception | None], None]) -> None:
        self.size = 0
        self.error: Exception | None = None
        self._on_settled = settle
        # Those whose topic's partitions are not known yet.
        self._unplaced: list[Outgoing] = []
        self._partitions: defaultdict[TopicPartition, Partition] = defaultdict(Partition)
        self._fresh_id: ProducerId | None = None
        self._id_request: Any = None
        self._id_retry_at = 0.0

    def add(self, records: list[Outgoing]) -> None:
        self._unplaced += records
        self.size += sum([record.size for record in records])

    def holds_before(self, mark: int) -> bool:
        queues = self._unplaced, *(it.records for it in self._partitions.values())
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
        for place, partition in self._partitions.items():
            if partition.records and not partition.in_flight and partition.retry_at <= now:
                leader = network.cluster.leader_for_partition(place)
                if leader is None or leader < 0:
                    network.cluster.request_update()
                else:
                    by_broker[leader][place] = partition.batch(self._fresh_id)
        for broker, batches in by_broker.items():
            self._produce(network, broker, batches)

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
            request = InitProducerIdRequest(
                transactional_id=None, transaction_timeout_ms=0, max_version=2
            )
            self._id_request = network.send(None, request).add_callback(take)

    def _produce(self, network: Network, broker: int, batches: dict[TopicPartition, bytes]) -> None:
        by_topic = defaultdict(list)
        for place, batch in batches.items():
            data = _Topic.PartitionProduceData(index=place.partition, records=batch)
            by_topic[place.topic].append(data)
        request = ProduceRequest(
            transactional_id=None,
            acks=_ALL_REPLICAS,
            timeout_ms=REQUEST_TIMEOUT_MS,
            topic_data=[_Topic(name=name, partition_data=it) for name, it in by_topic.items()],
            max_version=_PRODUCE_VERSION,
        )
        answer = network.send(broker, request)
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

    def _on_refusal(self, partition: Partition, error: Exception) -> None:
        """The broker refuses a whole batch for one record's fault. Halving finds that record."""
        is_final = partition.batch_length == 1 or isinstance(error, errors.AuthorizationError)
        if is_final and not isinstance(error, _FORGOTTEN):
            self._settle(partition.finish_batch(), error)
        partition.start_afresh()
        self._fresh_id = None

    def _settle(self, records: list[Outgoing], error: Exception | None) -> None:
        self.size -= sum([record.size for record in records])
        self._on_settled(records, error)
