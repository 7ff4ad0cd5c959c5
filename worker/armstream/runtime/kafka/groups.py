"""The consumer groups: `<prefix>.slots` owns slots, and `<prefix>.worker` shows progress.

Two sources may read one topic, so each shows its progress in a group of its own.
"""

import re
from typing import Any

from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment
from aiokafka.protocol.admin import DescribeGroupsRequest
from aiokafka.protocol.commit import OffsetCommitRequest, OffsetFetchRequest

from armstream.engine.join.watermark import Contact
from armstream.engine.slot import check_slot_count
from armstream.formats.records import Offsets
from armstream.runtime.kafka.cluster import (
    OUTAGE,
    Cluster,
    by_topic,
    check,
    numbers_by_topic,
)
from armstream.runtime.transport import Partition

_GROUP_COORDINATOR = 0
_CONTACT = "armstream contact={} still_until={}"


def progress_group(prefix: str) -> str:
    return f"{prefix}.worker"


def contact_in(note: str | None) -> Contact | None:
    """The contact in an offset's note, if a worker wrote it."""
    times = re.fullmatch(_CONTACT.format(r"(\d+)", r"(\d+)"), note or "")
    return Contact(*map(int, times.groups())) if times else None


class ProgressGroup:
    """A group with no members. Its offsets are copies: the real ones are in `state`."""

    def __init__(
        self, cluster: Cluster, prefix: str, slots: int, source: str = "", epoch: int = 0
    ) -> None:
        self._client = cluster.client
        self._name = f"{prefix}.source.{source}" if source else progress_group(prefix)
        self._tag = f"armstream epoch={epoch} slots=" if source else "armstream slots="
        self._slots = slots
        self._coordinator: int | None = None

    async def read(self, partitions: list[Partition]) -> Offsets:
        """The offsets that workers wrote. One that a tool has reset lacks their tag."""
        request = OffsetFetchRequest(self._name, numbers_by_topic(partitions))
        found: Offsets = {}
        for topic, answers in await self._send(request):
            for number, offset, note, _ in answers:
                if note and note.startswith(self._tag):
                    check_slot_count(int(note.removeprefix(self._tag)), self._slots)
                    found[topic, number] = offset
        return found

    async def write(self, offsets: Offsets) -> None:
        note = f"{self._tag}{self._slots}"
        noted = by_topic({at: (offset, note) for at, offset in offsets.items()})
        await self._send(OffsetCommitRequest(self._name, -1, "", -1, noted))

    async def read_contact(self, at: Partition) -> Contact | None:
        """The contact that a worker last noted beside this partition's offset, if any."""
        [(_, [(_, _, note, _)])] = await self._send(
            OffsetFetchRequest(self._name, numbers_by_topic([at]))
        )
        return contact_in(note)

    async def write_contact(self, at: Partition, contact: Contact) -> None:
        noted = by_topic({at: (0, _CONTACT.format(*contact))})
        await self._send(OffsetCommitRequest(self._name, -1, "", -1, noted))

    async def _send(self, request: Any) -> Any:
        try:
            if self._coordinator is None:
                self._coordinator = await self._client.coordinator_lookup(
                    _GROUP_COORDINATOR, self._name
                )
            response = await self._client.send(self._coordinator, request)
            check(getattr(response, "error_code", 0), self._name)
            for topic, answers in response.topics:
                for answer in answers:
                    check(answer[-1], f"group {self._name}, topic {topic}")
        except OUTAGE:
            self._coordinator = None
            raise
        return response.topics


async def owns_slot(cluster: Cluster, group: str, client_id: str, slot: int) -> bool:
    """Ask the coordinator itself: after a pause, a worker's idea of its slots is out of date."""
    coordinator = await cluster.client.coordinator_lookup(_GROUP_COORDINATOR, group)
    response = await cluster.client.send(coordinator, DescribeGroupsRequest([group]))
    code, _, state, _, _, members, *_ = response.groups[0]
    check(code, group)
    return state == "Stable" and any(
        slot in numbers
        for _, member, _, _, assignment in members
        if member == client_id and assignment
        for _, numbers in ConsumerProtocolMemberAssignment.decode(assignment).assignment
    )
