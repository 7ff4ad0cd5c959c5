"""The `armstream` command as a separate process, as its users run it."""

import atexit
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families
from pydantic import SecretStr

from testkit.jars import ROOT
from testkit.kafka import free_port
from testkit.waiting import PATIENCE, wait_for

ARMSTREAM = (str(Path(sys.executable).with_name("armstream")),)
GROUP_TIMEOUT_MS = 4000

_http = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def environment(connection, **settings):
    """This process's environment, with a connection and worker options as ARMSTREAM_ variables."""
    variables = {k: v for k, v in os.environ.items() if not k.startswith("ARMSTREAM_")}
    for name, value in {**connection.model_dump(exclude_none=True), **settings}.items():
        text = value.get_secret_value() if isinstance(value, SecretStr) else str(value)
        variables[f"ARMSTREAM_{name.upper()}"] = text
    return {**variables, "OMP_NUM_THREADS": "1"}


def run_command(connection, *arguments, **settings):
    """Run one `armstream` command to its end, and return the CompletedProcess."""
    return subprocess.run(
        [*ARMSTREAM, *map(str, arguments)],
        env=environment(connection, **settings),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )


class Worker:
    """An `armstream worker`, started at once. A `with` block waits until it is ready.

    `settings` are worker options, such as `max_pending=100`. `command` stands for `armstream`.
    """

    def __init__(self, connection, *arguments, command=ARMSTREAM, **settings):
        self.port = free_port()
        settings = {"http_port": self.port, "group_timeout_ms": GROUP_TIMEOUT_MS, **settings}
        handle, name = tempfile.mkstemp(prefix="armstream-worker-", suffix=".log")
        self._log, self._last_words = Path(name), None
        with open(handle, "w") as log:
            self.process = subprocess.Popen(
                [*command, "worker", *arguments],
                env=environment(connection, **settings),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=ROOT,
            )
        self.pid = self.process.pid
        atexit.register(self.close)

    def __enter__(self):
        try:
            return self.ready()
        except BaseException:
            self.close()
            raise

    def __exit__(self, error_type, *_):
        self.close()
        if error_type:
            print(f"The log of worker {self.pid} ends:\n{self.log()[-6000:]}", file=sys.stderr)

    def close(self):
        """Kill it if it still runs. `log()` goes on working."""
        self.kill()
        self._last_words = self.log()
        self._log.unlink(missing_ok=True)
        atexit.unregister(self.close)

    def ready(self, slots=None):
        """Wait for /readyz and, if `slots` is given, until it works on exactly that many."""

        def is_ready():
            if self.process.poll() is not None:
                raise RuntimeError(f"the worker ended with {self.process.returncode}: {self.log()}")
            if self.status("/readyz") != 200:
                return False
            return slots is None or self.metric("armstream_slots", state="working") == slots

        wait_for(is_ready, lambda: f"the worker to be ready; its log:\n{self.log()[-4000:]}")
        return self

    def get(self, path):
        """The status and body of a page, or (None, "") if the worker does not answer."""
        try:
            with _http.open(f"http://127.0.0.1:{self.port}{path}", timeout=20) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            with error:
                return error.code, error.read().decode()
        except OSError:
            return None, ""

    def status(self, path):
        return self.get(path)[0]

    def samples(self, prefix=""):
        """The samples on /metrics whose name starts so, each with `name`, `labels` and `value`."""
        lines = self.get("/metrics")[1].split("\n")
        wanted = (line for line in lines if line.startswith(prefix))
        families = text_string_to_metric_families("\n".join(wanted))
        return [sample for family in families for sample in family.samples]

    def metric(self, name, **labels):
        """The sum of the samples that have this name and these labels; 0 if there are none."""
        chosen = (s for s in self.samples(name) if s.name == name)
        return sum(s.value for s in chosen if labels.items() <= s.labels.items())

    def log(self):
        """Everything that it has written to stdout and stderr."""
        if self._last_words is not None:
            return self._last_words
        return self._log.read_text(errors="replace")

    def events(self):
        """The log's lines, parsed. Raises if one is not JSON."""
        return [json.loads(line) for line in self.log().splitlines()]

    def exit_code(self):
        """Wait for it to end."""
        return self.process.wait(PATIENCE)

    def stop(self):
        """SIGTERM. Returns its exit code."""
        self.process.terminate()
        return self.exit_code()

    def kill(self):
        """kill -9."""
        self.process.kill()
        self.process.wait()

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    @contextmanager
    def starved(self, share):
        """Let it run for a share of each second."""
        over = threading.Event()

        def starve():
            while not over.wait(share):
                self.pause()
                over.wait(1 - share)
                self.resume()

        thread = threading.Thread(target=starve)
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()
