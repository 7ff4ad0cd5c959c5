"""Clients in real servers and their children, which fork and stop with no hook of the user's."""

import signal
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest

from armstream.admin.experiments import apply_experiments
from testkit import topics
from testkit.kafka import free_port
from testkit.waiting import PATIENCE, wait_for
from testkit.workers import environment

pytestmark = pytest.mark.kafka

EXPERIMENT = {"arms": ["a", "b"]}
# Records wait until something hurries them, so that only the stop itself can have sent them.
COMMON = """
import os

from armstream_producers import AsyncClient, Client
from armstream_producers.client.sending.sender import Sender

Sender.__init__.__defaults__ = (*Sender.__init__.__defaults__[:-1], 600_000)
client, async_client = Client(local=True), AsyncClient(local=True)


def note(decision):
    with open("served", "a") as served:
        served.write(decision.id + "\\n")
    return f"{os.getpid()} {decision.reason}".encode()


def serve():
    decision = client.decide("e")
    client.reward(decision, 1)
    return note(decision)
"""
WEB = """
def wsgi(request, respond):
    respond("200 OK", [])
    if request["PATH_INFO"] == "/round-trip":
        return [client.decide("other", id="asked", round_trip=True, timeout=120).arm.encode()]
    return [serve()]


async def asgi(scope, receive, send):
    decision = await async_client.decide("e")
    await async_client.reward(decision, 1)
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": note(decision)})
"""
GUNICORN = "gunicorn --preload --workers 2 --bind 127.0.0.1:{} application:wsgi"
PATCH_FIRST = "from gevent import monkey\nmonkey.patch_all()\n"

_http = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@pytest.fixture
def running(connection, tmp_path):
    """Runs an application, stops it, and checks that Kafka has each served decision once."""
    apply_experiments(connection, {"e": EXPERIMENT})

    @contextmanager
    def run(source, module):
        (tmp_path / "application.py").write_text(source)
        command = [sys.executable, "-m", *module.split()]
        variables = environment(connection) | {"HOME": str(tmp_path)}
        with subprocess.Popen(command, cwd=tmp_path, env=variables) as process:
            try:
                yield process
            finally:
                process.terminate()
                try:
                    process.wait(PATIENCE)
                finally:
                    process.kill()
        served = sorted((tmp_path / "served").read_text().split())
        for topic in (connection.topics.contexts, connection.topics.rewards):
            events = topics.read(connection, topic, experiment="e")
            assert sorted(event["id"] for event in events) == served

    return run


def get(port, path="/"):
    with _http.open(f"http://127.0.0.1:{port}{path}", timeout=PATIENCE) as page:
        return page.read().decode()


def wait_for_processes(port, count, reason):
    """Ask until so many processes have given a decision with this reason."""
    answers = set()

    def ask(_):
        with suppress(OSError):
            answers.add(get(port))

    def have_answered():
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(ask, range(8)))
        return sum(answer.endswith(reason) for answer in answers) == count

    wait_for(have_answered, f"{reason} from each process")


@pytest.mark.parametrize(
    ("server", "processes"),
    [(GUNICORN + " --threads 2", 2), ("uvicorn --lifespan off --port {} application:asgi", 1)],
    ids=["gunicorn", "uvicorn"],
)
def test_a_web_server_has_sent_everything_when_it_stops(running, server, processes):
    port = free_port()
    with running(COMMON + WEB, server.format(port)):
        wait_for_processes(port, processes, "policy")


@pytest.mark.parametrize("preamble", ["", PATCH_FIRST], ids=["patched late", "patched first"])
def test_under_gevent_each_process_follows_changes_and_takes_round_trips(
    running, connection, preamble
):
    port = free_port()
    # The parent's own decision, which is still unsent at the fork, stays the parent's to send.
    with running(preamble + COMMON + WEB + "serve()", GUNICORN.format(port) + " -k gevent"):
        wait_for_processes(port, 2, "policy")
        apply_experiments(connection, {"e": EXPERIMENT | {"paused": True}})
        wait_for_processes(port, 2, "paused")
        with ThreadPoolExecutor() as pool:
            asked = pool.submit(get, port, "/round-trip")
            [context] = topics.read(connection, connection.topics.contexts, 1, id="asked")
            rest = {"arm": "worker's", "reason": "policy", "epoch": 1, "model": 0, "time": 1}
            topics.send(connection, connection.topics.decisions, [context | rest])
            assert asked.result() == "worker's"


CELERY = """
from contextlib import suppress

from celery import Celery, signals
from kombu.transport import memory


class Transport(memory.Transport):
    "A broker in memory, for which Celery runs the event loop and the pool that it runs for Redis."

    implements = memory.Transport.implements.extend(asynchronous=True)

    def register_with_event_loop(self, connection, loop):
        def drain():
            with suppress(TimeoutError):
                self.drain_events(connection, timeout=0)

        loop.call_repeatedly(0.05, drain)


app = Celery(broker="memory://")
app.conf.broker_transport = "application:Transport"
task = app.task(serve)
signals.worker_ready.connect(lambda **_: [task.delay() for _ in range(5)], weak=False)
"""


def test_celerys_recycled_children_have_sent_everything(running, tmp_path):
    served = tmp_path / "served"
    served.touch()
    worker = "celery -A application worker --concurrency 2 --max-tasks-per-child 2"
    with running(COMMON + CELERY, worker + " --without-mingle --without-gossip"):
        wait_for(lambda: len(served.read_text().split()) == 5, "the tasks")


ENDINGS = """
import multiprocessing, signal, sys, time

def raised_again(number, send):
    def handler(*_):
        signal.signal(number, signal.SIG_DFL)
        send(number)

    signal.signal(number, handler)
    os.kill(os.getpid(), number)

def from_outside():
    os.system(f"kill {os.getpid()}")
    time.sleep(120)

def closed_in_a_handler():
    signal.signal(signal.SIGUSR1, lambda *_: (client.close(), sys.exit(7)))
    # The signal comes in the middle of a decision.
    with client._core.local_state.lock, client._core.sender.buffer.lock:
        signal.raise_signal(signal.SIGUSR1)

def with_the_default_put_back():
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    from_outside()

def chained():
    before = signal.getsignal(signal.SIGTERM)
    signal.signal(signal.SIGTERM, lambda *given: callable(before) and before(*given))
    signal.raise_signal(signal.SIGTERM)
    serve()

ENDINGS = [
    (lambda: None, 0),
    (lambda: os._exit(3), 3),
    (lambda: os.execlp("true", "true"), 0),
    (lambda: raised_again(signal.SIGHUP, signal.raise_signal), -signal.SIGHUP),
    (lambda: raised_again(signal.SIGINT, lambda n: os.kill(os.getpid(), n)), -signal.SIGINT),
    (from_outside, -signal.SIGTERM),
    (with_the_default_put_back, -signal.SIGTERM),
    (closed_in_a_handler, 7),
    (chained, 0),
]
Process = multiprocessing.get_context("fork").Process
children = [Process(target=lambda end=end: (serve(), end())) for end, _ in ENDINGS]
idle = Process(target=time.sleep, args=[600])
for child in (*children, idle):
    child.daemon = True
    child.start()
idle.terminate()
for child in (*children, idle):
    child.join(30)
codes = [child.exitcode for child in (*children, idle)]
assert codes == [code for _, code in ENDINGS] + [-signal.SIGTERM], codes
serve()
from_outside()
"""


def test_a_process_sends_everything_however_it_ends_and_ends_as_it_would_have(running):
    with running(COMMON + ENDINGS, "application") as process:
        assert process.wait(PATIENCE) == -signal.SIGTERM
