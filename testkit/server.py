"""`armstream serve` as a separate process on 127.0.0.1, and calls to it."""

import json
import subprocess
import tempfile
from pathlib import Path

import requests

from testkit.waiting import PATIENCE, wait_for
from testkit.workers import ARMSTREAM, environment


def call(port, path, body=None, *, key=None, **options):
    """GET, or with a body POST. Bytes are sent as they are, and anything else as JSON."""
    if body is not None:
        options["data"] = body if isinstance(body, bytes) else json.dumps(body)
    if key:
        options["headers"] = {"Authorization": f"Bearer {key}"}
    with requests.Session() as session:
        session.trust_env = False  # no proxy
        method = "POST" if "data" in options else "GET"
        return session.request(
            method, f"http://127.0.0.1:{port}{path}", timeout=PATIENCE, **options
        )


class Server:
    """Runs for the length of a `with` block. `settings` are its options, such as `api_keys`."""

    def __init__(self, connection, *arguments, **settings):
        self._command = [*ARMSTREAM, "serve", *arguments]
        self._environment = environment(
            connection, **{"timeout_ms": 60_000, **settings}, http_port=0
        )

    def __enter__(self):
        self._log = tempfile.NamedTemporaryFile("a")
        self.process = subprocess.Popen(
            self._command, env=self._environment, stdout=self._log, stderr=self._log
        )
        try:
            self.url = wait_for(self._announced, "the server to listen")
        except BaseException:
            self.__exit__(True)
            raise
        self.port = int(self.url.rpartition(":")[2])
        return self

    def __exit__(self, failed, *_):
        self.process.kill()
        self.process.wait()
        if failed:
            print(f"The server's log ends:\n{self.log()[-6000:]}")
        self._log.close()

    def call(self, path, body=None, **options):
        return call(self.port, path, body, **options)

    def log(self):
        """Everything that it has written to stdout and stderr."""
        return Path(self._log.name).read_text(errors="replace")

    def _announced(self):
        assert self.process.poll() is None, "the server ended"
        url, line_end, _ = self.log().partition("serving on ")[2].partition("\n")
        return line_end and url
