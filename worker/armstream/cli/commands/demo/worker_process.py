"""The demo's worker and server: ordinary commands, tied to the life of the demo."""

import os
import re
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from typing import IO

from pydantic import SecretStr

from armstream_schemas import ArmstreamError, Connection

_HOST = "127.0.0.1"
_PROGRAM = "armstream.cli.demo_worker"
_SETTING = re.compile("ARMSTREAM_(?!SCHEMA_REGISTRY)", re.IGNORECASE)
STOP_SECONDS = 3


@dataclass
class WorkerProcess:
    process: subprocess.Popen[bytes]
    log: IO[bytes]
    port: int
    command: str

    @property
    def url(self) -> str:
        return f"http://{_HOST}:{self.port}"

    def page(self, path: str) -> str | None:
        """The page, or None while it is not served. Raises ArmstreamError if it ended."""
        if self.process.poll() is not None:
            self.log.seek(0)
            last = (self.log.read().decode(errors="replace").splitlines() or ["no message"])[-1]
            status = self.process.returncode
            raise ArmstreamError(f"armstream {self.command} ended with status {status}: {last}")
        http = HTTPConnection(_HOST, self.port, timeout=5)
        try:
            http.request("GET", path)
            response = http.getresponse()
            return response.read().decode() if response.status == 200 else None
        except (OSError, HTTPException):
            return None
        finally:
            http.close()


@contextmanager
def worker_process(
    connection: Connection, command: str = "worker", port: int = 0
) -> Iterator[WorkerProcess]:
    """It listens on the port, or with 0 on any that is free."""
    try:
        with socket.create_server((_HOST, port)) as probe:
            port = probe.getsockname()[1]
    except OSError as error:
        raise ArmstreamError(
            f"cannot listen on port {port}: {os.strerror(error.errno or 0)}"
        ) from None
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            [sys.executable, "-P", "-m", _PROGRAM, command, "--http-port", str(port)],
            env=environment(connection),
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,  # Ctrl-C is for the demo, which then stops the worker
        ) as process,
    ):
        try:
            yield WorkerProcess(process, log, port, command)
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(STOP_SECONDS)
            process.kill()


def environment(connection: Connection) -> dict[str, str]:
    """Ours, with this connection in place of every armstream setting but the schema registry's."""
    variables = {k: v for k, v in os.environ.items() if not _SETTING.match(k)}
    for name, value in connection.model_dump(exclude_none=True).items():
        text = value.get_secret_value() if isinstance(value, SecretStr) else str(value)
        variables[f"ARMSTREAM_{name.upper()}"] = text
    return variables
