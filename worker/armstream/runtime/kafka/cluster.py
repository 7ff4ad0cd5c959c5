"""One connection to the cluster, and the questions about topics that the worker asks on it."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from typing import Any, TypeVar

from aiokafka import TopicPartition, errors
from aiokafka.protocol.admin import DescribeConfigsRequest
from aiokafka.protocol.offset import OffsetRequest

from armstream.connect.login import client_options
from armstream.formats.records import Offsets
from armstream.runtime.kafka.client import Lane, MetadataClient
from armstream.runtime.kafka.login import AsyncTokens, Unreachable, in_words
from armstream.runtime.transport import End, Partition
from armstream_schemas import ArmstreamError, Connection

T = TypeVar("T")

REQUEST_TIMEOUT_MS = 10_000
# What a broker outage looks like from here. All of them can pass.
OUTAGE = (errors.KafkaError, OSError, TimeoutError)

_TOPIC_RESOURCE = 2


class Cluster:
    """A connected client. Each method makes one attempt, and raises one of OUTAGE if that fails."""

    def __init__(self, client: MetadataClient) -> None:
        self.client = client
        self._throttled_until: dict[tuple[int, Lane], float] = {}

    async def send(self, broker: int, request: Any, lane: Lane) -> Any:
        """A broker whose quota is passed ignores the connection for a time, which it tells."""
        if (seconds := self._throttled_until.get((broker, lane), 0) - time.monotonic()) > 0:
            await asyncio.sleep(seconds)
        answer = await self.client.send(broker, request, group=lane)
        self._throttled_until[broker, lane] = time.monotonic() + answer.throttle_time_ms / 1000
        return answer

    def throttle_seconds(self, lane: Lane) -> float:
        """How much longer any broker ignores that lane."""
        ends = (end for (_, throttled), end in self._throttled_until.items() if throttled == lane)
        return max(0, max(ends, default=0) - time.monotonic())

    async def refresh(self) -> None:
        if not await self.client.force_metadata_update():
            raise errors.KafkaConnectionError("no broker answers")

    def partitions(self, *topics: str) -> list[Partition]:
        """As of the last refresh."""
        found = []
        for topic in topics:
            if not (numbers := self.client.cluster.partitions_for_topic(topic)):
                self.client.force_metadata_update()
                raise errors.UnknownTopicOrPartitionError(topic)
            found += [(topic, number) for number in sorted(numbers)]
        return found

    def by_leader(self, values: Mapping[Partition, T]) -> dict[int, dict[Partition, T]]:
        """Split by the leading broker, which is -1 for a partition that has none now."""
        split: defaultdict[int, dict[Partition, T]] = defaultdict(dict)
        for partition, value in values.items():
            leader = self.client.cluster.leader_for_partition(TopicPartition(*partition))
            split[-1 if leader is None else leader][partition] = value
        return split

    async def offsets(self, partitions: Iterable[Partition], end: End) -> Offsets:
        wanted = dict.fromkeys(partitions, (-2 if end == "start" else -1,))
        found: Offsets = {}
        for leader, share in self.by_leader(wanted).items():
            try:
                if leader < 0:
                    raise errors.LeaderNotAvailableError(next(iter(share)))
                request = OffsetRequest(-1, int(end == "stable"), by_topic(share))
                for topic, answers in (await self.client.send(leader, request)).topics:
                    for number, code, *_, offset in answers:
                        check(code, topic)
                        found[topic, number] = offset
            except OUTAGE:
                self.client.force_metadata_update()
                raise
        return found

    async def configs(self, topics: Iterable[str]) -> dict[str, dict[str, str]]:
        """Each topic's settings; none where the broker cannot or will not tell."""
        request = DescribeConfigsRequest([(_TOPIC_RESOURCE, topic, None) for topic in topics])
        try:
            answer = await self.client.send(self.client.get_random_node(), request)
        except errors.IncompatibleBrokerVersion:
            return {}
        return {
            topic: {name: value for name, value, *_ in entries}
            for code, _, _, topic, entries in answer.resources
            if not code
        }


@asynccontextmanager
async def connect(connection: Connection, topics: Iterable[str] = ()) -> AsyncIterator[Cluster]:
    """Connect, and follow the metadata of some topics; with none given, of all."""
    options = client_options(connection)
    if provider := options.get("sasl_oauth_token_provider"):
        tokens = options["sasl_oauth_token_provider"] = AsyncTokens(provider)
        await tokens.token()  # So that its issuer is blamed, and not Kafka.
    client = MetadataClient(
        **options,
        client_id="armstream",
        request_timeout_ms=REQUEST_TIMEOUT_MS,
        metadata_max_age_ms=30_000,
    )
    # This only keeps aiokafka from logging each missing topic, which the caller reports itself.
    client.cluster.need_all_topic_metadata = True
    try:
        with _complaints() as complaints:
            try:
                await client.bootstrap()
            except errors.KafkaError as error:
                # Every address's complaint is shown, so that a dead one hides no refused login.
                cause = "; ".join(dict.fromkeys(complaints)) or error
                raise Unreachable(connection.unreachable(cause)) from None
        if not await client.set_topics(list(topics)):
            raise errors.KafkaConnectionError("no broker answers")
        yield Cluster(client)
    finally:
        # Not wait_for: a cancellation inside close() would come out here, and end the caller.
        await asyncio.wait([asyncio.create_task(client.close())], timeout=1)


def by_topic(values: Mapping[Partition, tuple[Any, ...]]) -> list[tuple[str, list[Any]]]:
    """Nest as Kafka's requests do: [(topic, [(partition, *value)])]."""
    nested: defaultdict[str, list[Any]] = defaultdict(list)
    for (topic, number), value in values.items():
        nested[topic].append((number, *value))
    return list(nested.items())


def numbers_by_topic(partitions: Iterable[Partition]) -> list[tuple[str, list[int]]]:
    nested = by_topic(dict.fromkeys(partitions, ()))
    return [(topic, [number for (number,) in rows]) for topic, rows in nested]


def check(code: int, subject: str) -> None:
    """Raise the error of a response, if it has one. aiokafka has no name for the newer codes."""
    if code:
        raise errors.for_code(code)(f"{subject}, error code {code}")


def raise_if_denied(error: BaseException) -> None:
    """A missing permission is no outage: waiting will not cure it."""
    cause: BaseException | None = error
    while cause:
        if "Authorization" in type(cause).__name__:
            raise ArmstreamError(f"not authorized ({cause}): see the ACLs in docs/security.md")
        cause = cause.__cause__


@contextmanager
def _complaints() -> Iterator[list[str]]:
    """Collect why aiokafka could not connect: it logs the cause, and raises an error without it."""
    complaints: list[str] = []

    def keep(record: logging.LogRecord) -> bool:
        if record.funcName != "bootstrap" or not isinstance(record.args, tuple):
            return True
        complaints.append(in_words(record.args[-1]))
        return False

    logger = logging.getLogger("aiokafka")
    logger.addFilter(keep)
    try:
        yield complaints
    finally:
        logger.removeFilter(keep)
