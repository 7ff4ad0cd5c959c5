"""The records of `state`, beside the chunks. New fields go last, and have a default."""

from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import Literal

from msgspec import Struct

from armstream.formats.records import Record
from armstream_schemas import Truth

SECOND_MS = 1_000

# What else can happen to a pending decision: its id is asked for again (`repeat`), a request for
# it times out (`fallback`), or it is served a second arm (`mixed`).
# A reward whose `id` is still a unit, and no decision's, has the mark `unit`.
Mark = Literal["repeat", "fallback", "mixed", "unit"]


class Position(Struct, array_like=True):
    """Written with every transaction: where the slot goes on from after a restore."""

    slots: int
    batch: int = 0
    serial: int = 0
    rows: int = 0
    offsets: list[tuple[str, int, int]] = []
    # What tells each topic that those offsets are in from a later one of the same name.
    topic_ids: dict[str, str] = {}


class StoredReward(Struct, array_like=True, omit_defaults=True, gc=False):
    """One reward event, or a mark. A time below zero is unknown, until the reward joins."""

    id: str
    time: int
    reward: float | None
    reward_id: str | None = None
    shown: bool | None = None
    truth: Truth | None = None
    mark: Mark | None = None
    arm: str | None = None
    # A reward by unit whose time is a whole second may have happened this many ms later.
    margin: int = 0
    metrics: dict[str, float] | None = None

    def kinds(self) -> set[str]:
        """The sign and the name of each of its values. The reward's name is empty.

        Two events with one `reward_id` are copies if they share a kind. So an order counts once
        from any number of topics, and its refund or its return counts beside it.

        >>> sorted(StoredReward("view-1", 0, -30, metrics={"returns": 1}).kinds())
        ['+returns', '-']
        """
        values = self.metrics or {}
        if self.reward is not None or not values:
            values = values | {"": self.reward or 0}
        return {("-" if value < 0 else "+") + name for name, value in values.items()}


def sent_metrics(rewards: Iterable[StoredReward]) -> Iterator[dict[str, float]]:
    """The metrics of those rewards that have any."""
    return filter(None, map(attrgetter("metrics"), rewards))


class Joins(Struct, array_like=True, gc=False):
    """Rewards that joined in one step, each with its chunk's key. Kept until `closes`."""

    closes: int
    chunks: list[str]
    rewards: list[StoredReward]


class Waiter(Struct, array_like=True, gc=False):
    """A reward that came ahead of its decision."""

    experiment: str
    since: int
    record: Record
    reward: StoredReward
    # Whether it reached Kafka more than the grace after it happened.
    is_delayed: bool = False


class Lock(Struct, array_like=True, omit_defaults=True, gc=False):
    """The arm, the action or the ranking that a unit keeps for a while."""

    experiment: str
    lineage: str
    until: int
    arm: str
    action: dict[str, float] | None
    # The arms of a ranking that follow `arm`.
    below: tuple[str, ...] = ()


class Parked(Struct, array_like=True, gc=False):
    """A record of `updates` for a model that cannot be opened, kept until it can."""

    experiment: str
    lineage: str
    offset: int
    update: bytes
