"""Keep the open clients working when the process forks, and deliver their records when it ends.

`atexit` alone would lose records at most graceful stops. uvicorn raises SIGTERM again with its
default action, the children of Celery and `multiprocessing` leave by `os._exit`, and a pool ends
its children by SIGTERM. Python has no hook for these, so the functions that end a process are
wrapped, and SIGTERM is handled if nothing else handles it. The process ends as it would have.
"""

import atexit
import ctypes
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache, wraps
from typing import Any, Protocol

from armstream_producers.client.events import forget_unused_ids


class OpenClient(Protocol):
    def before_fork(self) -> None: ...
    def after_fork(self) -> None: ...
    def stop_threads(self) -> None: ...
    def restart_threads(self) -> None: ...
    def delivered(self) -> AbstractContextManager[None]: ...
    def close(self) -> None: ...


_open: list[OpenClient] = []
# A signal handler may close a client while its thread holds this.
_lock = threading.RLock()
_mask_before_fork: set[Any] = set()
# Whether `_on_sigterm` stands in for SIGTERM's default action in this process.
_handles_sigterm = False
_get_handler, _set_handler, _raise_signal = signal.getsignal, signal.signal, signal.raise_signal
# Unlike `signal.getsignal`, this also sees a handler that was set in C, as uWSGI's are.
_handler_in_c = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
# By default, these signals do not end a process.
_HARMLESS = {"SIGCHLD", "SIGCONT", "SIGURG", "SIGWINCH", "SIGSTOP", "SIGTSTP", "SIGTTIN", "SIGTTOU"}
_FATAL = signal.valid_signals() - {number for number in signal.Signals if number.name in _HARMLESS}


def opened(client: OpenClient) -> None:
    with _lock:
        _wrap_the_ways_to_end()
        _hook_into_gevent()
        _open.append(client)


def closed(client: OpenClient) -> None:
    with _lock, suppress(ValueError):
        _open.remove(client)


@cache
def _wrap_the_ways_to_end() -> None:
    _deliver_before(os, "_exit", lambda *_, **__: True)
    for name in ("execv", "execve"):
        _deliver_before(os, name, lambda *_, **__: True, lives_on=True)
    _deliver_before(signal, "raise_signal", _ends_the_process)
    _deliver_before(os, "kill", lambda pid, sent: pid == os.getpid() and _ends_the_process(sent))
    _stand_in_for_the_default_action()


# Ending


# Registered on import, so that it runs after the application's own exit handlers.
@atexit.register
def _close_all() -> None:
    for client in _open.copy():
        client.close()


def handle_sigterm() -> None:
    """Handle SIGTERM whenever nothing else does. Only the main thread can set a handler."""
    global _handles_sigterm
    _handles_sigterm = True
    if _ends_the_process(signal.SIGTERM):
        with suppress(ValueError):
            _set_handler(signal.SIGTERM, _on_sigterm)


def _stand_in_for_the_default_action() -> None:
    """Make the application's SIG_DFL mean our handler, both when it sets one and when it asks.

    Celery's handler puts the default action back, and a second SIGTERM follows at once. Other
    programs call the handler that they replace, unless it is the default.
    """
    set_handler, get_handler = signal.signal, signal.getsignal

    def as_shown(handler: Any) -> Any:
        return signal.SIG_DFL if handler is _on_sigterm else handler

    @wraps(set_handler)
    def standing_in(signalnum: int, handler: Any) -> Any:
        if _handles_sigterm and (signalnum, handler) == (signal.SIGTERM, signal.SIG_DFL):
            handler = _on_sigterm
        return as_shown(set_handler(signalnum, handler))

    signal.signal = standing_in
    signal.getsignal = wraps(get_handler)(lambda signalnum: as_shown(get_handler(signalnum)))


def _on_sigterm(*_: object) -> None:
    if _is_under_gevent():
        # gevent runs handlers in its event loop, where nothing may wait.
        sys.modules["gevent"].spawn(_end_by_sigterm)
    else:
        _end_by_sigterm()


def _end_by_sigterm() -> None:
    with _delivered():
        _set_handler(signal.SIGTERM, signal.SIG_DFL)
        _raise_signal(signal.SIGTERM)


def _ends_the_process(number: int) -> bool:
    """Whether this signal would, because it has its default action, which is a null pointer."""
    return number in _FATAL and _handler_in_c(number) is None


def _deliver_before(
    module: Any, name: str, is_ending: Callable[..., bool], *, lives_on: bool = False
) -> None:
    """Wrap a function of the module, so that the clients deliver before it ends the process."""
    function = getattr(module, name)

    @wraps(function)
    def delivering(*arguments: Any, **options: Any) -> Any:
        with ExitStack() as delivered:
            try:
                if _open and is_ending(*arguments, **options):
                    delivered.enter_context(_delivered(lives_on))
            finally:
                # Whatever went wrong, a forked child must not go on into its parent's code.
                result = function(*arguments, **options)
        return result

    # Pickle finds a function by its module and name, as when it is given to a pool of processes.
    delivering.__module__ = module.__name__
    setattr(module, name, delivering)


@contextmanager
def _delivered(lives_on: bool = False) -> Iterator[None]:
    """Deliver every client's records. SIGTERM is ignored meanwhile, as it would cut that short.

    A process that `lives_on` as another program must not miss the request to stop.
    """
    handler = _get_handler(signal.SIGTERM)
    with ExitStack() as held:
        with ExitStack() as afterwards:
            if handler is not None and not lives_on:
                with suppress(ValueError):  # This is not the main thread.
                    _set_handler(signal.SIGTERM, signal.SIG_IGN)
                    afterwards.callback(_set_handler, signal.SIGTERM, handler)
            for client in _open.copy():
                held.enter_context(client.delivered())
        yield


# Forking


def _before_fork() -> None:
    global _mask_before_fork
    _lock.acquire()
    _hook_into_gevent()
    for client in _open:
        client.before_fork()
    # Python forgets a signal that reaches a handler in the first moments of a child.
    _mask_before_fork = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})


def _after_fork() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _mask_before_fork)
    for client in _open:
        client.after_fork()
    _lock.release()


def _after_fork_in_child() -> None:
    """A child that never uses a client keeps the default action, which also ends code in C."""
    global _handles_sigterm
    _handles_sigterm = False
    if _get_handler(signal.SIGTERM) is _on_sigterm:
        _set_handler(signal.SIGTERM, signal.SIG_DFL)
    forget_unused_ids()
    _after_fork()
    if _is_under_gevent():
        # Starting a thread runs gevent's event loop, which is still shared with the parent.
        sys.modules["gevent"].reinit()
    for client in _open:
        client.restart_threads()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child
    )


# gevent


def _is_under_gevent() -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return bool(monkey and monkey.is_module_patched("threading"))


def _hook_into_gevent() -> None:
    if "gevent" in sys.modules:
        from gevent import events

        if _on_gevent_event not in events.subscribers:
            events.subscribers.append(_on_gevent_event)


def _on_gevent_event(event: object) -> None:
    """Threads break if gevent replaces their sockets and locks, as gunicorn does after a fork."""
    from gevent import events

    for client in _open.copy():
        if isinstance(event, events.GeventWillPatchAllEvent):
            client.stop_threads()
        elif isinstance(event, events.GeventDidPatchAllEvent):
            client.restart_threads()
