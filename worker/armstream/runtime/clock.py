"""The wall clock, which the engine is handed and never reads."""

import time
from contextlib import ContextDecorator


def now_ms() -> int:
    return time.time_ns() // 1_000_000


class Stopwatch(ContextDecorator):
    """Adds up the time spent in its `with` blocks, and in the functions that it wraps."""

    def __init__(self) -> None:
        self.started = self.seconds = 0.0

    def __enter__(self) -> None:
        self.started = time.monotonic()

    def __exit__(self, *_: object) -> None:
        self.seconds += time.monotonic() - self.started
