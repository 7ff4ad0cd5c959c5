"""Keep the open clients working when the process forks, and close them when it exits."""

import atexit
import os
import threading
from typing import Protocol

from armstream_producers.client.events import forget_unused_ids


class Forkable(Protocol):
    def before_fork(self) -> None: ...
    def after_fork(self, *, in_child: bool) -> None: ...
    def close(self) -> None: ...


_open: list[Forkable] = []
_lock = threading.Lock()


def opened(client: Forkable) -> None:
    with _lock:
        _open.append(client)


def closed(client: Forkable) -> bool:
    """Return whether it was open."""
    with _lock:
        if was_open := client in _open:
            _open.remove(client)
        return was_open


def _before_fork() -> None:
    _lock.acquire()
    for client in _open:
        client.before_fork()


def _after_fork(*, in_child: bool) -> None:
    if in_child:
        forget_unused_ids()
    try:
        for client in _open:
            client.after_fork(in_child=in_child)
    finally:
        _lock.release()


@atexit.register
def _close_all() -> None:
    for client in _open.copy():
        client.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(in_child=False),
        after_in_child=lambda: _after_fork(in_child=True),
    )
