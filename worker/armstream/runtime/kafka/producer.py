"""Kafka's transactions: fence earlier owners of an id, then write records all or none.

aiokafka's producer is not used. Its background sender costs more CPU than a small step does, and
it commits a transaction in which a batch has failed.
"""

import asyncio
from collections import Counter, deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from aiokafka import errors
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.protocol.transaction import (
    AddPartitionsToTxnRequest,
    EndTxnRequest,
    InitProducerIdRequest,
)
from aiokafka.record.default_records import DefaultRecordBatchBuilder

from armstream.formats.records import Write
from armstream.runtime.clock import now_ms
from armstream.runtime.kafka.client import Lane
from armstream.runtime.kafka.cluster import (
    REQUEST_TIMEOUT_MS,
    Cluster,
    by_topic,
    check,
    numbers_by_topic,
)
from armstream.runtime.transport import Partition

T = TypeVar("T")

_BATCH_BYTES = 900_000
# Event Hubs closes the connection on a request of over 1,046,528 bytes.
_REQUEST_BYTES = 1_000_000
# At most what a request adds to each batch: a topic's name, a partition's number, and lengths.
_FRAMING_BYTES = 300
_SEQUENCES = 2**31
_ALL_REPLICAS = -1
_TRANSACTION_COORDINATOR = 1
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.002, 0.25


class Producer:
    """The writer for one transactional id, in one epoch. Call `fence` first.

    After any error, throw it away: the `fence` of a new producer settles what is left.

    A request that got no answer is sent again, but the first copy may still reach the broker, at
    any later time. A late batch is dropped by its sequence number. A late AddPartitionsToTxn can
    only make a transaction time out. But a late EndTxn would commit whatever part of a later
    transaction had been written (KIP-890), so after an unanswered EndTxn no other is begun.

    The producer never takes a new epoch by itself. Even one that names its old epoch (KIP-360)
    aborts the open transaction of a newer owner, so the caller must first know that it owns the id.
    """

    def __init__(self, cluster: Cluster, transactional_id: str, timeout_ms: int) -> None:
        self._cluster = cluster
        self._id = transactional_id
        self._timeout_ms = timeout_ms
        self._coordinator: int | None = None
        self._id_and_epoch = (-1, -1)
        self._sequences: Counter[Partition] = Counter()
        self._may_end_late = False

    async def fence(self) -> None:
        """Abort the open transaction of the id's previous owner, and shut that owner out."""
        request = InitProducerIdRequest(self._id, self._timeout_ms)
        async with asyncio.timeout(REQUEST_TIMEOUT_MS / 1000):
            answer = await self._retry(partial(self._ask_coordinator, request))
        self._id_and_epoch = answer.producer_id, answer.producer_epoch

    async def commit(self, records: dict[Partition, list[Write]]) -> None:
        """After an error, either all of the records were committed or none will be."""
        if self._may_end_late:
            raise errors.KafkaConnectionError(
                "an earlier commit went unanswered, and may yet arrive"
            )
        # 1. Put the records in numbered batches, so that a broker drops one that it gets twice.
        unsent = {at: self._batches(at, writes) for at, writes in records.items()}
        owner = self._id, *self._id_and_epoch
        async with asyncio.timeout(2 * self._timeout_ms / 1000):
            # 2. Tell the coordinator which partitions take part.
            add = AddPartitionsToTxnRequest(*owner, numbers_by_topic(unsent))
            await self._retry(partial(self._ask_coordinator, add))
            # 3. Send the batches, one at a time to each partition, until all replicas have all.
            while any(unsent.values()):
                await self._retry(partial(self._send_next, unsent))
            # 4. Commit.
            await self._retry(partial(self._end, EndTxnRequest(*owner, True)))

    async def _end(self, request: EndTxnRequest) -> None:
        try:
            await self._ask_coordinator(request)
        except (
            errors.KafkaConnectionError,
            errors.RequestTimedOutError,
            errors.CorrelationIdError,
        ):
            self._may_end_late = True
            raise

    def _batches(self, at: Partition, writes: list[Write]) -> deque[bytes]:
        batches: deque[bytes] = deque()
        timestamp, done, headers = now_ms(), 0, list[Any]()
        while done < len(writes):
            # Format 2, not compressed, transactional.
            batch = DefaultRecordBatchBuilder(
                2, 0, True, *self._id_and_epoch, self._sequences[at], _BATCH_BYTES
            )
            append, count = batch.append, 0
            for row in range(done, len(writes)):
                key, value = writes[row]
                if append(count, timestamp, key, value, headers) is None:
                    break
                count += 1
            batches.append(batch.build())
            done += count
            self._sequences[at] = (self._sequences[at] + count) % _SEQUENCES
        return batches

    async def _send_next(self, unsent: dict[Partition, deque[bytes]]) -> None:
        """Send each leader one request of partitions' first batches. Remove those that arrived."""

        async def send(leader: int, first: dict[Partition, bytes]) -> None:
            batches = _one_request(first)
            if leader < 0:
                raise errors.LeaderNotAvailableError(next(iter(batches)))
            request = ProduceRequest(self._id, _ALL_REPLICAS, REQUEST_TIMEOUT_MS, by_topic(batches))
            for topic, answers in (await self._cluster.send(leader, request, Lane.PRODUCE)).topics:
                for number, code, *_ in answers:
                    if code != errors.DuplicateSequenceNumber.errno:
                        check(code, topic)
                    unsent[topic, number].popleft()

        shares = self._cluster.by_leader({at: left[0] for at, left in unsent.items() if left})
        # Every answer is awaited, so that none can remove a batch during the next attempt.
        sent = await asyncio.gather(*map(send, shares, shares.values()), return_exceptions=True)
        for error in filter(None, sent):
            raise error

    async def _ask_coordinator(self, request: Any) -> Any:
        client = self._cluster.client
        if self._coordinator is None:
            self._coordinator = await client.coordinator_lookup(_TRANSACTION_COORDINATOR, self._id)
        answer = await client.send(self._coordinator, request)
        check(getattr(answer, "error_code", 0), self._id)
        for topic, codes in getattr(answer, "errors", ()):
            for _, code in codes:
                # That code only says that another partition has the real error.
                if code != errors.OperationNotAttempted.errno:
                    check(code, topic)
        return answer

    async def _retry(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Wait out a leader that moves, or a broker that restarts. The caller sets the deadline."""
        seconds = _FIRST_RETRY_SECONDS
        while True:
            try:
                return await attempt()
            except errors.ConcurrentTransactions:
                pass  # The brokers are still finishing the last transaction.
            except errors.KafkaError as error:
                if not error.retriable:
                    raise
                self._coordinator = None
                self._cluster.client.force_metadata_update()
            await asyncio.sleep(seconds)
            seconds = min(2 * seconds, _LONGEST_RETRY_SECONDS)


def _one_request(batches: dict[Partition, bytes]) -> dict[Partition, tuple[bytes]]:
    """As many of the batches as fit in a request, and at least one."""
    chosen: dict[Partition, tuple[bytes]] = {}
    room = _REQUEST_BYTES
    for at, batch in batches.items():
        if (size := len(batch) + _FRAMING_BYTES) <= room or not chosen:
            chosen[at], room = (batch,), room - size
    return chosen
