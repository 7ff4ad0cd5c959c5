"""Pages are made one at a time, and get a small share of the time while the server decides.

Python runs one thread at a time, so a decision that meets a page in the making waits for it.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from starlette.concurrency import run_in_threadpool

T = TypeVar("T")

_SHARE = 0.08
# Seconds that may be saved up, so that someone who clicks through a few pages need not wait.
_BURST = 0.3
# What a request costs outside its turn.
_OVERHEAD = 0.002
_LONGEST_REST = 5.0
_MOST_WAITING = 32


class Busy(Exception):
    """Too many pages are waiting for their turn."""


class Turns:
    """`last_decision` gives the `time.monotonic` of the latest request of an application."""

    def __init__(self, last_decision: Callable[[], float]) -> None:
        self._last_decision = last_decision
        self._lock = asyncio.Lock()
        self._waiting = 0
        # When the time used so far will have been earned.
        self._earned_at = 0.0

    async def take(self, work: Callable[[], T], has_left: Callable[[], Awaitable[bool]]) -> T:
        """Run it in a thread. Raises Busy, also if the reader has left by its turn."""
        if self._waiting >= _MOST_WAITING:
            raise Busy
        self._waiting += 1
        try:
            async with self._lock:
                if (now := time.monotonic()) - self._last_decision() < _LONGEST_REST:
                    await asyncio.sleep(max(self._earned_at - now, 0))
                if await has_left():
                    raise Busy
                return await run_in_threadpool(self._charged, work)
        finally:
            self._waiting -= 1

    def _charged(self, work: Callable[[], T]) -> T:
        # Not CPU time: under a CPU limit, a page holds decisions up for longer than it computes.
        before = time.monotonic()
        try:
            return work()
        finally:
            now = time.monotonic()
            cost = now - before + _OVERHEAD
            earned_at = max(self._earned_at, now - _BURST / _SHARE) + cost / _SHARE
            self._earned_at = min(earned_at, now + _LONGEST_REST)
