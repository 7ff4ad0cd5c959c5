"""A thread that holds a connection to Kafka, and connects again after any error."""

import logging
import os
import queue
import threading
import time
from abc import ABC, abstractmethod
from contextlib import ExitStack, suppress

from armstream_schemas import ArmstreamError

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.5
STOP_CHECK_SECONDS = 0.25


class Background(ABC):
    """A thread with one job. It is started once, in the process that made it.

    `purpose` completes the message "cannot ...". `problem` is the cause while it is not connected.
    """

    def __init__(self, purpose: str) -> None:
        self.problem = ""
        self._purpose = purpose
        self._is_stopping = False
        # While this is false, the thread rests.
        self._is_needed = True
        # Unlike an Event, this queue may be used from a signal handler.
        self._wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._pid = os.getpid()
        self._opened: ExitStack | None = None
        self._thread = threading.Thread(target=self._run, name=f"armstream: {purpose}", daemon=True)

    def connect(self) -> None:
        """Blocks, and raises ArmstreamError. If it is not called, the thread connects."""
        if not self._is_needed:
            return
        with ExitStack() as opened:
            self._open(opened)
            self._opened = opened.pop_all()
        self.problem = ""

    def start(self) -> None:
        self._thread.start()

    def begin(self) -> None:
        """Connect and start, unless it has started. Blocks, and raises ArmstreamError."""
        if self._thread.ident is None:
            self.connect()
            self.start()

    def stop(self) -> None:
        self._is_stopping = True
        self.wake()

    def wake(self) -> None:
        """End the thread's present or next rest."""
        self._wakeups.put(None)

    def join(self, timeout: float) -> None:
        if self._thread.is_alive():
            self._thread.join(timeout)

    @abstractmethod
    def _open(self, opened: ExitStack) -> None:
        """Connect, and leave to `opened` what must be closed."""

    @abstractmethod
    def _step(self) -> None:
        """Do some work, in well under a second if Kafka answers."""

    def _rest(self, seconds: float | None) -> None:
        with suppress(queue.Empty):
            self._wakeups.get(timeout=seconds)
            while True:
                self._wakeups.get_nowait()

    def _run(self) -> None:
        # Under gevent, threads survive a fork. They must leave their work to the parent.
        while not self._is_stopping and os.getpid() == self._pid:
            try:
                if not self._is_needed:
                    self._rest(None)
                elif self._opened is None:
                    self.connect()
                else:
                    self._step()
            except Exception as error:
                if not self.problem:
                    is_bug = not isinstance(error, ArmstreamError)
                    log.warning(
                        "cannot %s, and will retry: %s", self._purpose, error, exc_info=is_bug
                    )
                self.problem = str(error)
                self._disconnect()
                time.sleep(0 if self._is_stopping else _RETRY_SECONDS)
        self._disconnect()

    def _disconnect(self) -> None:
        opened, self._opened = self._opened, None
        if opened and os.getpid() == self._pid:
            opened.close()
