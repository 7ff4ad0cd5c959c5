"""The client's hooks on the ways to end a process leave the rest of its behaviour alone."""

import signal
import subprocess
import sys

from testkit.waiting import PATIENCE

HOST = """
import contextlib, faulthandler, os, pickle, signal, sys

from armstream_producers.client import process


class Client:
    deliveries = 0
    before_fork = after_fork = restart_threads = close = meanwhile = lambda _: None

    @contextlib.contextmanager
    def delivered(self):
        self.deliveries += 1
        if self.deliveries == 1:
            self.meanwhile()
        yield


def keeps_a_handler_that_was_set_in_c():
    faulthandler.register(signal.SIGTERM, open(os.devnull, "w"))
    process.handle_sigterm()
    signal.raise_signal(signal.SIGTERM)
    return True


def does_not_wait_for_a_signal_that_ends_nothing():
    os.kill(os.getpid(), signal.SIGWINCH)
    signal.raise_signal(signal.SIGCHLD)
    return client.deliveries == 0


def can_send_the_functions_to_a_pool():
    functions = [os._exit, os.kill, signal.raise_signal, signal.signal, signal.getsignal]
    return pickle.loads(pickle.dumps(functions)) == functions


def is_stopped_while_it_waits_to_exec():
    process.handle_sigterm()
    client.meanwhile = lambda: os.system(f"kill {os.getpid()}")
    os.execlp("true", "true")


process.opened(client := Client())
for name in sys.argv[1:]:
    if not (child := os.fork()):
        sys.exit(not globals()[name]())
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""
EXIT_CODES = {
    "keeps_a_handler_that_was_set_in_c": 0,
    "does_not_wait_for_a_signal_that_ends_nothing": 0,
    "can_send_the_functions_to_a_pool": 0,
    "is_stopped_while_it_waits_to_exec": -signal.SIGTERM,
}


def test_the_host_behaves_as_it_would_with_no_client():
    command = [sys.executable, "-c", HOST, *EXIT_CODES]
    printed = subprocess.check_output(command, text=True, timeout=PATIENCE)
    assert dict(zip(EXIT_CODES, map(int, printed.split()), strict=True)) == EXIT_CODES
