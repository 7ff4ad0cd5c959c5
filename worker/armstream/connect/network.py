"""Every use of kafka-python's private layers, which a minor release may change.

Its network layer is made to find brokers that have moved, to say why it failed, and to survive a
fork.
"""

import os
import random
import selectors
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition, errors
from kafka.net.compat import KafkaNetClient
from kafka.net.manager import KafkaConnectionManager
from kafka.net.sasl.oauth import AbstractTokenProvider
from kafka.net.selector import NetworkSelector
from kafka.protocol.producer import InitProducerIdRequest, ProduceRequest
from kafka.record.default_records import (
    DefaultRecord,
    DefaultRecordBatch,
    DefaultRecordBatchBuilder,
)
from kafka.record.memory_records import MemoryRecords

from armstream.connect.login import wait_after_refusal
from armstream.connect.tokens import POLL_SECONDS, TokenProvider
from armstream_schemas import ArmstreamError

LOGIN_ERRORS = (errors.SaslAuthenticationFailedError, errors.UnsupportedSaslMechanismError)
# A producer id and its epoch, as the cluster gave them.
ProducerId = tuple[int, int]

_ALL_REPLICAS = -1
# Later versions name topics by id.
_PRODUCE_VERSION = 9


# Not epoll: a forked child shares its parent's set, and would take sockets out of it at its exit.
class _Selector(getattr(selectors, "PollSelector", selectors.SelectSelector)):  # type: ignore[misc]
    """A selector that works only in the process that made it."""

    def __init__(self) -> None:
        super().__init__()
        self._pid = os.getpid()

    def select(self, timeout: float | None = None) -> Any:
        ready = super().select(timeout)
        if os.getpid() != self._pid:
            # Under gevent, threads survive a fork. This one must never touch the parent's sockets.
            threading.Event().wait()
        return ready


class Tokens(AbstractTokenProvider):  # type: ignore[misc]
    """Called on the network loop, so it never blocks. Having no token is an outage."""

    def __init__(self, provider: TokenProvider) -> None:
        self._provider = provider

    def current(self) -> str | None:
        try:
            return self._provider.current()
        except ArmstreamError as error:
            raise errors.KafkaConnectionError(str(error)) from None

    def token(self) -> str:
        if (token := self.current()) is None:
            raise errors.KafkaConnectionError("a new token has not come yet")
        return token

    def extensions(self) -> dict[str, str]:
        return self._provider.extensions


class Connections(KafkaConnectionManager):  # type: ignore[misc]
    """`failure` is why the last attempt to connect failed. kafka-python only logs that."""

    failure: Exception | None = None
    _refused_since: float | None = None

    def get_connection(self, node_id: int | str, **options: Any) -> Any:
        if isinstance(self.failure, LOGIN_ERRORS) and not self.bootstrapped:
            raise self.failure
        is_new = node_id not in self._conns
        # kafka-python would reset the backoff even after a login that was refused.
        connection = super().get_connection(
            node_id, **options | {"reset_backoff_on_connect": False}
        )
        if is_new:
            connection.init_future.add_callback(lambda _: self._connected(node_id, connection))
            connection.init_future.add_errback(lambda error: self._failed(node_id, error))
        return connection

    def _connected(self, node_id: int | str, connection: Any) -> None:
        async def hang_up() -> None:
            connection.close()

        self._refused_since = None
        self.reset_backoff(node_id)
        # Near its session's end, a connection is replaced rather than logged in again. A broker
        # refuses a second login as another principal, and on MSK each token may name a new one.
        connection._sasl_authenticate = hang_up

    def _failed(self, node_id: int | str, error: Exception) -> None:
        self.failure, now = error, time.monotonic()
        self.update_backoff(node_id)
        if isinstance(error, LOGIN_ERRORS):
            self._refused_since = self._refused_since or now
            failures, _, connect_ms = self._backoff[node_id]
            retry_at = now + wait_after_refusal(now - self._refused_since)
            self._backoff[node_id] = failures, retry_at, connect_ms

    async def _build_transport(self, *arguments: Any, **options: Any) -> Any:
        """kafka-python drops an answer that arrives with the hang-up, as a refused login's does."""
        while (tokens := self.config["sasl_oauth_token_provider"]) and not tokens.current():
            await self._net.sleep(POLL_SECONDS)
        transport = await super()._build_transport(*arguments, **options)
        receive = transport._sock_recv

        def answer_first() -> tuple[bytes, Exception | None]:
            data, error = receive()
            return data, None if data else error

        transport._sock_recv = answer_first
        return transport

    def least_loaded_node(self) -> Any:
        """The broker to ask for metadata. When all have failed, the bootstrap list is tried too."""
        known = self.cluster.brokers()
        if any(broker.node_id not in self._backoff for broker in known):
            return super().least_loaded_node()
        nodes = [broker.node_id for broker in known + self.cluster.bootstrap_brokers()]
        return random.choice([node for node in nodes if not self.connection_delay(node)] or [None])


class Network(KafkaNetClient):  # type: ignore[misc]
    def __init__(self, **config: Any) -> None:
        loop = NetworkSelector(**config | {"selector": _Selector})
        self.connections = Connections(loop, **config)
        super().__init__(loop, self.connections)

    def ask_for_producer_id(self) -> Any:
        """Return kafka-python's future of the response."""
        request = InitProducerIdRequest(
            transactional_id=None, transaction_timeout_ms=0, max_version=2
        )
        return self.send(None, request)

    def produce(self, broker: int, batches: Mapping[TopicPartition, bytes], timeout_ms: int) -> Any:
        """Send the batches in one request, and return kafka-python's future of the response."""
        topic_data, by_topic = ProduceRequest.TopicProduceData, defaultdict(list)
        for (topic, number), batch in batches.items():
            by_topic[topic].append(topic_data.PartitionProduceData(index=number, records=batch))
        request = ProduceRequest(
            transactional_id=None,
            acks=_ALL_REPLICAS,
            timeout_ms=timeout_ms,
            topic_data=[topic_data(name=name, partition_data=by_topic[name]) for name in by_topic],
            max_version=_PRODUCE_VERSION,
        )
        return self.send(broker, request)


def live_brokers(admin: KafkaAdminClient) -> int:
    # The public describe_cluster counts dead brokers too, and fails before Kafka 3.7.
    return len(admin._manager.run(admin._get_cluster_metadata, [])["brokers"])


class _WholeBatch(DefaultRecordBatch):  # type: ignore[misc]
    def __iter__(self) -> Iterator[DefaultRecord]:
        self._maybe_uncompress()
        body = bytes(memoryview(self._buffer)[self._pos :])
        yield DefaultRecord(len(body), self.last_offset, self.max_timestamp, 0, None, body, [])


class _WholeBatches(MemoryRecords):  # type: ignore[misc]
    def next_batch(self) -> _WholeBatch | None:
        batch = super().next_batch()
        return None if batch is None else _WholeBatch(batch._buffer)


def keep_batches_whole(consumer: KafkaConsumer, topic: str) -> None:
    """Make each batch of this topic come as one record, whose value is the batch's body.

    kafka-python still checks the batches, expands them, and leaves out those that were aborted.
    """
    read_partition = consumer._fetcher.PartitionRecords

    def read(offset: int, partition: TopicPartition, batches: Any, **options: Any) -> Any:
        if partition.topic == topic:
            batches = _WholeBatches(batches._buffer)
        return read_partition(offset, partition, batches, **options)

    consumer._fetcher.PartitionRecords = read


def build_batch(
    records: Iterable[tuple[int, bytes, bytes]], producer_id: ProducerId, sequence: int, size: int
) -> tuple[bytes, int]:
    """A batch of the first records (time, key, value) that fit in `size`, and their number."""
    builder, count = DefaultRecordBatchBuilder(2, 0, False, *producer_id, sequence, size), 0
    for stamp, key, value in records:
        if not builder.append(count, stamp, key, value, ()):
            break
        count += 1
    return bytes(builder.build()), count
