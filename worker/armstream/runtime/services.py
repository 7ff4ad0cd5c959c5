"""What the runners of one worker use together."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Protocol, TypeVar

from armstream.engine.shared import Shared
from armstream.runtime.follower import Follower
from armstream.runtime.observe.counters import Counters
from armstream.runtime.progress import Progress
from armstream.runtime.settings import WorkerSettings
from armstream.runtime.sources.watch import Watches
from armstream.runtime.transport import Transport

T = TypeVar("T")


class Membership(Protocol):
    """This worker, in the group that deals out the slots."""

    async def owns(self, slot: int) -> bool:
        """What the group says now. After a pause, a worker's own idea is out of date."""

    async def run(self, step: Callable[[], T]) -> T:
        """Run a synchronous step, and give its result or its error."""


@dataclass
class Services:
    settings: WorkerSettings
    # Each slot has a transport of its own.
    connect: Callable[[], AbstractAsyncContextManager[Transport]]
    member: Membership
    follower: Follower
    progress: Progress
    shared: Shared
    counters: Counters
    sources: Watches
