"""The thread that connects a client which was made with `wait_for_kafka=False`."""

import logging
from collections.abc import Callable
from contextlib import ExitStack

from armstream_producers.client.background import Background
from armstream_schemas import ArmstreamError

log = logging.getLogger(__name__)

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 5.0
# No more than so many different causes are logged.
_MOST_CAUSES = 20


class Connecting(Background):
    """Calls `connect` until that succeeds, and then ends.

    It logs each new cause, so that an outage does not hide the wrong password behind it.
    """

    def __init__(self, connect: Callable[[], None]) -> None:
        super().__init__("connect")
        self.problem = "its first attempt has not ended"
        self._connect = connect
        self._pause = _FIRST_PAUSE_SECONDS
        self._logged: set[str] = set()

    def _open(self, opened: ExitStack) -> None:
        """Each attempt opens and closes its own connections."""

    def connect(self) -> None:
        try:
            self._connect()
        except ArmstreamError as error:
            self._report(str(error))
            self._rest(self._pause)
            self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
        else:
            if self._logged:
                log.warning("connected to Kafka")
            self.stop()

    def _step(self) -> None:
        """There is nothing to do once it has connected."""

    def _report(self, cause: str) -> None:
        self.problem = cause
        if cause not in self._logged and len(self._logged) < _MOST_CAUSES:
            self._logged.add(cause)
            log.error("cannot connect, and gives fallbacks until it can: %s", cause)
