"""A thread that holds a connection to Kafka, and connects again after any error."""

import logging
import threading
from abc import ABC, abstractmethod
from contextlib import ExitStack

from armstream_schemas import ArmstreamError

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.5
STOP_CHECK_SECONDS = 0.25


class Background(ABC):
    """`purpose` completes "cannot ...". `problem` is the cause while it is not connected."""

    def __init__(self, purpose: str) -> None:
        self.problem = ""
        self._purpose = purpose
        self._stopping = threading.Event()
        # While this is clear, the thread rests.
        self._needed = threading.Event()
        self._needed.set()
        self._opened: ExitStack | None = None
        self._thread = threading.Thread(target=self._run, name=f"armstream: {purpose}", daemon=True)

    def connect(self) -> None:
        """Blocks, and raises ArmstreamError. If it is not called, the thread connects."""
        if not self._needed.is_set():
            return
        with ExitStack() as opened:
            self._open(opened)
            self._opened = opened.pop_all()
        self.problem = ""

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()

    def join(self, timeout: float) -> None:
        if self._thread.is_alive():
            self._thread.join(timeout)

    @abstractmethod
    def _open(self, opened: ExitStack) -> None:
        """Connect, and leave to `opened` what must be closed."""

    @abstractmethod
    def _step(self) -> None:
        """Do some work, in well under a second if Kafka answers."""

    def _run(self) -> None:
        while not self._stopping.is_set():
            if not self._needed.wait(STOP_CHECK_SECONDS):
                continue
            try:
                if self._opened is None:
                    self.connect()
                self._step()
            except Exception as error:
                if not self.problem:
                    is_bug = not isinstance(error, ArmstreamError)
                    log.warning(
                        "cannot %s, and will retry: %s", self._purpose, error, exc_info=is_bug
                    )
                self.problem = str(error)
                self._disconnect()
                self._stopping.wait(_RETRY_SECONDS)
        self._disconnect()

    def _disconnect(self) -> None:
        opened, self._opened = self._opened, None
        if opened:
            opened.close()
