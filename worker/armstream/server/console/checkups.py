"""The latest checkup of the deployment. It is made in the background, as Kafka may be away."""

import threading
import time

from armstream.runtime.checkup import Checker, Checkup

_EVERY_SECONDS = 5
_STALE_SECONDS = 30
_PATIENCE_SECONDS = 1


class Checkups:
    """Checks only while somebody reads the pages. `failure` says why the last check failed."""

    def __init__(self, check_up: Checker) -> None:
        self.failure: str | None = None
        self._check_up = check_up
        self._latest: Checkup | None = None
        self._made_at = self._next_at = 0.0

    def latest(self) -> Checkup | None:
        """None if there is no fresh one. The first page after a pause waits a moment for it."""
        if time.monotonic() >= self._next_at:
            self._next_at = float("inf")
            thread = threading.Thread(target=self._renew, daemon=True)
            thread.start()
            if not (self._fresh() or self.failure):
                thread.join(_PATIENCE_SECONDS)
        return self._fresh()

    def _fresh(self) -> Checkup | None:
        return self._latest if time.monotonic() - self._made_at < _STALE_SECONDS else None

    def _renew(self) -> None:
        try:
            self._latest = self._check_up(self._latest)
            self._made_at, self.failure = time.monotonic(), None
        except Exception as error:  # Whatever Kafka's client raises is for the page to show.
            self.failure = str(error)
        self._next_at = time.monotonic() + _EVERY_SECONDS
