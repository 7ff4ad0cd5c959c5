"""The latest dead letters, read in the background, so that no page waits for Kafka."""

import threading
import time
from typing import Any, NamedTuple

from armstream.server.results import LatestDeadLetters

_LEAST_SECONDS = 5
_MOST_KEPT = 100


class Found(NamedTuple):
    """`counted` is how many the ledger knew of when they were read."""

    counted: int
    letters: list[dict[str, Any]]
    problem: str | None = None


class Letters:
    def __init__(self, read: LatestDeadLetters) -> None:
        self._read = read
        self._found: dict[str, Found] = {}
        self._next_read = 0.0

    def of(self, name: str, counted: int) -> Found | None:
        """None until the first have been read. It reads again only once there are more."""
        if not counted:
            return Found(0, [])
        found = self._found.get(name)
        is_current = found and found.counted == counted and not found.problem
        if not is_current and time.monotonic() >= self._next_read:
            self._next_read = float("inf")
            threading.Thread(target=self._renew, args=(name, counted), daemon=True).start()
        return found

    def _renew(self, name: str, counted: int) -> None:
        try:
            found = Found(counted, self._read(name))
        except Exception as error:  # Whatever Kafka's client raises is for the page to show.
            found = Found(counted, [], str(error))
        self._found = dict(list(self._found.items())[-_MOST_KEPT:]) | {name: found}
        self._next_read = time.monotonic() + _LEAST_SECONDS
