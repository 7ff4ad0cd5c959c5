"""Two requests that aiokafka has only in part: they lack topic ids and leader epochs."""

from collections.abc import Mapping
from io import BytesIO
from typing import Any
from uuid import UUID

from aiokafka.protocol import fetch, metadata
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import (
    Boolean,
    CompactArray,
    CompactString,
    Int16,
    Int32,
    Schema,
    TaggedFields,
)

from armstream.runtime.transport import Partition

_TEXT = CompactString("utf-8")
_NUMBERS = CompactArray(Int32)
_TAGS = "tags", TaggedFields
_FIRST_FETCH_WITH_EPOCHS = 9


class _TopicId:
    """Sixteen bytes, which are all zero for no id."""

    @staticmethod
    def encode(_: None) -> bytes:
        return bytes(16)

    @staticmethod
    def decode(data: BytesIO) -> str | None:
        id = UUID(bytes=data.read(16))
        return id.hex if id.int else None


class MetadataAnswer(Response):  # type: ignore[misc]
    """Version 10, from Kafka 2.8 on."""

    API_KEY, API_VERSION = 3, 10
    _BROKER = ("id", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT), _TAGS
    _PARTITION = (
        ("error_code", Int16), ("number", Int32), ("leader", Int32), ("leader_epoch", Int32),
        ("replicas", _NUMBERS), ("in_sync", _NUMBERS), ("offline", _NUMBERS), _TAGS,
    )  # fmt: skip
    _TOPIC = (
        ("error_code", Int16), ("name", _TEXT), ("id", _TopicId), ("is_internal", Boolean),
        ("partitions", CompactArray(*_PARTITION)), ("operations", Int32), _TAGS,
    )  # fmt: skip
    SCHEMA = Schema(
        ("throttle_time_ms", Int32), ("brokers", CompactArray(*_BROKER)), ("cluster_id", _TEXT),
        ("controller_id", Int32), ("topics", CompactArray(*_TOPIC)), ("operations", Int32), _TAGS,
    )  # fmt: skip

    def topic_ids(self) -> dict[str, str]:
        return {name: id for code, name, id, *_ in self.topics if id and not code}

    def leader_epochs(self) -> dict[Partition, int]:
        return {
            (name, number): epoch
            for _, name, _, _, partitions, *_ in self.topics
            for _, number, _, epoch, *_ in partitions
        }

    def as_version_5(self) -> Any:
        """What aiokafka understands."""
        topics = [
            (code, name, is_internal, [(*it[:3], *it[4:7]) for it in partitions])
            for code, name, _, is_internal, partitions, *_ in self.topics
        ]
        brokers = [broker[:4] for broker in self.brokers]
        return metadata.MetadataResponse_v5(0, brokers, self.cluster_id, self.controller_id, topics)


class _Metadata10(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE, FLEXIBLE_VERSION = 3, 10, MetadataAnswer, True
    SCHEMA = Schema(
        ("topics", CompactArray(("id", _TopicId), ("name", _TEXT), _TAGS)),
        ("create_topics", Boolean), ("cluster_operations", Boolean), ("operations", Boolean), _TAGS,
    )  # fmt: skip


class MetadataRequest(Request[metadata.MetadataRequest_v4 | _Metadata10]):  # type: ignore[misc]
    """Asks about some topics, or with none about all. It never has the broker create one."""

    API_KEY = 3

    def __init__(self, topics: list[str]) -> None:
        self._topics = topics

    def build(self, version: Any) -> Any:
        if version is not _Metadata10:
            return version(self._topics or None, False)
        topics: list[Any] = [(None, name, {}) for name in self._topics]
        return version(topics or None, False, False, False, {})


class FetchRequest(fetch.FetchRequest):  # type: ignore[misc]
    """With the leader's epoch, a broker that no longer leads says so, and serves no stale copy."""

    def __init__(self, *arguments: Any, leader_epochs: Mapping[Partition, int]) -> None:
        super().__init__(*arguments)
        self._epochs = leader_epochs

    def build(self, version: Any) -> Any:
        request = super().build(version)
        if version.API_VERSION >= _FIRST_FETCH_WITH_EPOCHS:
            for topic, asked in request.topics:
                asked[:] = [(at, self._epochs.get((topic, at), -1), *it) for at, _, *it in asked]
        return request
