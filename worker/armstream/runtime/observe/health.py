"""What the probes answer. Each check returns what is wrong, or None."""

import asyncio
import time
from collections.abc import Mapping

from armstream.runtime.progress import Progress
from armstream.runtime.runner import Runner

_CONTACT_SECONDS = 5


class Health:
    """The checks run in the HTTP thread, so they answer even when the event loop hangs."""

    def __init__(self, runners: Mapping[int, Runner], stuck_seconds: float) -> None:
        self.progress: Progress | None = None
        self.assigned = False
        self._runners = runners
        self._stuck_seconds = stuck_seconds
        self._last_beat = time.monotonic()

    async def beat(self) -> None:
        while True:
            self._last_beat = time.monotonic()
            await asyncio.sleep(1)

    def not_ready(self) -> str | None:
        if not (self.assigned and self.progress):
            return "not in the group"
        if restoring := [it.number for it in list(self._runners.values()) if not it.slot]:
            return f"restoring slots {restoring}"
        if time.monotonic() - self.progress.last_contact > _CONTACT_SECONDS:
            return "Kafka does not answer"
        return self.not_alive()

    def not_alive(self) -> str | None:
        """A restart would cure nothing while Kafka is away, so that time does not count."""
        long_ago = time.monotonic() - self._stuck_seconds
        if self._last_beat < long_ago:
            return "the event loop hangs"
        if self.progress and self.progress.last_outage < long_ago < self.progress.last_contact:
            runners = list(self._runners.values())
            if stuck := [it.number for it in runners if it.last_progress < long_ago]:
                return f"slots {stuck} are stuck"
        return None
