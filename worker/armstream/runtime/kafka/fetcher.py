"""Fetch committed records from chosen partitions, on demand.

aiokafka's consumer is not used. It fails on the empty transaction markers that compaction leaves
behind, fetches ahead of demand, and expands all that it fetches at once.
"""

import asyncio
import random
import time
from typing import Any, NamedTuple

from aiokafka import errors

from armstream.formats.records import Offsets
from armstream.runtime.kafka.batches import committed_runs
from armstream.runtime.kafka.client import Lane
from armstream.runtime.kafka.cluster import OUTAGE, Cluster, by_topic, check, raise_if_denied
from armstream.runtime.kafka.requests import FetchRequest
from armstream.runtime.observe import logs
from armstream.runtime.transport import Fetched, LostInput, Partition
from armstream_schemas.topics import Topics

_LINGER_MS = 1_000
_PARTITION_BYTES = 1024 * 1024
_FETCH_BYTES = 8 * 1024 * 1024
_READ_COMMITTED = 1
_RETRY_SECONDS = 0.2
# A leader that moves causes errors for less time than this.
_QUIET_FAILURE_SECONDS = 3
# A fetch names its topic, so records count only if the topic's id was looked up this recently.
_FRESH_SECONDS = 2


class _Answer(NamedTuple):
    asked: Offsets
    asked_at: float
    topics: list[Any]


class Fetcher:
    """Keeps at most one request open to each broker. One that outlasts a call serves the next."""

    def __init__(self, cluster: Cluster, check_crcs: bool, topics: Topics) -> None:
        self._cluster = cluster
        self._check_crcs = check_crcs
        # Headers matter only on `experiments`, and on the topics of sources.
        self._without_headers = set(topics) - {topics.experiments}
        self._asking: dict[int, asyncio.Task[_Answer]] = {}
        self._failing_since: dict[Partition, float] = {}
        self._retry_at: dict[Partition, float] = {}
        self._last_failure = float("-inf")

    async def fetch(
        self, wanted: Offsets, seconds: float, *, linger: bool
    ) -> dict[Partition, Fetched]:
        now = time.monotonic()
        ready = {at: offset for at, offset in wanted.items() if self._retry_at.get(at, 0) <= now}
        wait_ms = _LINGER_MS if linger else 0
        if len(ready) < len(wanted):
            seconds, wait_ms = min(seconds, _RETRY_SECONDS), min(wait_ms, _LINGER_MS // 5)
        new = {
            leader: asyncio.create_task(self._ask(leader, offsets, wait_ms))
            for leader, offsets in self._cluster.by_leader(ready).items()
            if leader not in self._asking
        }
        self._asking |= new
        if awaited := (self._asking if linger else new).values():
            await asyncio.wait(awaited, timeout=seconds, return_when="FIRST_COMPLETED")
        else:
            await asyncio.sleep(min(seconds, _RETRY_SECONDS) if linger else 0)
        fetched: dict[Partition, Fetched] = {}
        for leader in [leader for leader, task in self._asking.items() if task.done()]:
            fetched |= self._read(self._asking.pop(leader).result(), wanted)
        return fetched

    def close(self) -> None:
        for task in self._asking.values():
            task.cancel()

    async def _ask(self, leader: int, offsets: Offsets, wait_ms: int) -> _Answer:
        cluster, asked_at = self._cluster, time.monotonic()
        request = FetchRequest(
            *(wait_ms, 1, _FETCH_BYTES, _READ_COMMITTED, by_topic(self._rotated(offsets))),
            leader_epochs=cluster.client.leader_epochs,
        )
        try:
            if leader < 0:
                raise errors.LeaderNotAvailableError("it has no leader, or does not exist")
            answer = await cluster.send(leader, request, Lane.FETCH)
            check(getattr(answer, "error_code", 0), "fetch")
            if any(it[-1] for _, partitions in answer.topics for it in partitions):
                fresh = max(time.monotonic() - _FRESH_SECONDS, self._last_failure)
                while cluster.client.metadata_time < fresh:
                    await cluster.refresh()
        except OUTAGE as error:
            for at in offsets:
                self._note_failure(at, error)
            return _Answer(offsets, asked_at, [])
        return _Answer(offsets, asked_at, answer.topics)

    def _rotated(self, offsets: Offsets) -> dict[Partition, tuple[int, int]]:
        """Only the first partition that has records gets a batch that is over the limit."""
        order = list(offsets)
        first = random.randrange(len(order))
        return {at: (offsets[at], _PARTITION_BYTES) for at in order[first:] + order[:first]}

    def _read(self, answer: _Answer, wanted: Offsets) -> dict[Partition, Fetched]:
        fetched = {}
        for topic, partitions in answer.topics:
            for number, code, _, stable_end, *rest, data in partitions:
                at = topic, number
                if (start := answer.asked[at]) != wanted.get(at):
                    continue
                aborted = next((it for it in rest if isinstance(it, list)), [])
                with_headers = topic not in self._without_headers
                try:
                    check(code, topic)
                    runs = committed_runs(
                        at, start, data or b"", aborted, self._check_crcs, with_headers=with_headers
                    )
                except errors.OffsetOutOfRangeError:
                    raise LostInput(at) from None
                except errors.KafkaError as error:
                    raise_if_denied(error)
                    self._note_failure(at, error)
                else:
                    self._failing_since.pop(at, None)
                    fetched[at] = Fetched(runs, stable_end, answer.asked_at)
        return fetched

    def _note_failure(self, at: Partition, error: Exception) -> None:
        """Rest the partition, so that it holds up no other, and look for its new leader."""
        self._last_failure = now = time.monotonic()
        self._retry_at[at] = now + _RETRY_SECONDS
        self._cluster.client.force_metadata_update()
        if now - self._failing_since.setdefault(at, now) > _QUIET_FAILURE_SECONDS:
            logs.warning("cannot read a partition", topic=at[0], partition=at[1], cause=repr(error))
