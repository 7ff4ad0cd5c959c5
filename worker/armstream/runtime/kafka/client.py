"""aiokafka's client, with another way to learn the cluster's metadata."""

import logging
import random
import time
from collections.abc import Iterable
from contextlib import suppress
from enum import Enum, auto
from typing import Any

import aiokafka.conn
from aiokafka import AIOKafkaClient, errors

from armstream.runtime.kafka.login import SessionConnection, hides_logins
from armstream.runtime.kafka.requests import MetadataAnswer, MetadataRequest
from armstream.runtime.transport import Partition

# aiokafka's clients take no class for their connections.
aiokafka.conn.AIOKafkaConnection = SessionConnection
logging.getLogger("aiokafka.conn").addFilter(hides_logins)


class Lane(Enum):
    """A broker answers a connection's requests in order, so those that may wait have their own."""

    FETCH = auto()
    PRODUCE = auto()


class MetadataClient(AIOKafkaClient):  # type: ignore[misc]
    """Creates no topic, keeps ids and epochs, and bootstraps again if no known broker answers."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.topic_ids: dict[str, str] = {}
        self.leader_epochs: dict[Partition, int] = {}
        # When the metadata that it has was asked for, by `time.monotonic`.
        self.metadata_time = float("-inf")

    async def _metadata_update(self, metadata: Any, topics: Iterable[str] | None) -> bool:
        request, asked_at = MetadataRequest(list(topics or ())), time.monotonic()
        if not (answer := await self._ask_any_broker(request)):
            with suppress(errors.KafkaError):
                await self.bootstrap()
                answer = await self._ask_any_broker(request)
        if not (answer and answer.brokers):
            return False
        if isinstance(answer, MetadataAnswer):
            self.topic_ids, self.leader_epochs = answer.topic_ids(), answer.leader_epochs()
            answer = answer.as_version_5()
        metadata.update_metadata(answer)
        self.metadata_time = asked_at
        return True

    async def _ask_any_broker(self, request: MetadataRequest) -> Any:
        brokers = [broker.nodeId for broker in self.cluster.brokers()]
        for broker in random.sample(brokers, len(brokers)):
            with suppress(errors.KafkaError):
                return await self.send(broker, request)
        return None
