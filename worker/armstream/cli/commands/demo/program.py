"""A user's program, which ends with the demo, as does every process that it starts."""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from armstream.cli.commands.demo.worker_process import STOP_SECONDS
from armstream_schemas import ArmstreamError

# It leads the program's process group, and ends the group when its standard input closes. That is
# a pipe from the demo, so it closes even if the demo is killed with -9.
_GUARD = ["/bin/sh", "-c", "read _; kill 0"]


def find_program(command: list[str]) -> list[str]:
    """The command with its program's full path."""
    if not (found := shutil.which(command[0], path=_search_path())):
        raise ArmstreamError(f"cannot run {command[0]!r}: there is no such program")
    return [found, *command[1:]]


@contextmanager
def running(command: list[str], variables: dict[str, str]) -> Iterator[subprocess.Popen[bytes]]:
    """What it prints goes to standard error, as standard output is for the results."""
    with subprocess.Popen(_GUARD, stdin=subprocess.PIPE, process_group=0) as guard:
        try:
            program = subprocess.Popen(
                command,
                env=variables | {"PATH": _search_path()},
                stdin=subprocess.DEVNULL,
                stdout=sys.stderr,
                process_group=guard.pid,
            )
        except OSError as error:
            raise ArmstreamError(f"cannot run {command[0]}: {error.strerror}") from None
        try:
            yield program
        finally:
            _end_group(guard, program)


def _search_path() -> str:
    """Ours comes first, so that `python` is one that has the client."""
    return os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])


def _end_group(guard: subprocess.Popen[bytes], program: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + STOP_SECONDS
    # Either error says that the group is empty.
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(guard.pid, signal.SIGTERM)
        guard.wait()
        while time.monotonic() < deadline:
            program.poll()
            os.killpg(guard.pid, 0)
            time.sleep(0.05)
        os.killpg(guard.pid, signal.SIGKILL)
    program.kill()
    program.wait()
