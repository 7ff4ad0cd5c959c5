"""The console's pages over the engine in memory, and traffic whose best arms are known."""

import socket
import threading
from contextlib import contextmanager
from urllib.parse import urlencode

import numpy as np
import uvicorn
from starlette.requests import Request

from armstream.admin.history import revisions_of
from armstream.decide.replica import State
from armstream.results.status import status_of
from armstream.runtime.checkup import Checkup
from armstream.runtime.observe.hosts import AllowedHosts
from armstream.server.app import application
from armstream.server.console.pages import Pages
from armstream.server.console.routes import Console
from armstream.server.console.turns import Turns
from armstream.server.keys import Keys
from armstream.server.metrics import Metrics
from armstream.server.results import Results


class RigClient:
    """What the pages ask of a local client, answered from a Rig."""

    dropped = 0

    def __init__(self, rig):
        self.rig = rig

    def state(self):
        entries = self.rig.catalog.entries
        state = State({}, {})
        for name, entry in entries.items():
            state.experiments[name] = entry.experiment
            if snapshot := self.rig.snapshots.of(name, entry.terms.lineage):
                state.snapshots[name] = snapshot
        return state

    def entry(self, name):
        return self.rig.catalog.entries.get(name)

    def feeds(self, name):
        return self.rig.catalog.feeds.get(name, ())

    def revisions(self, name):
        return revisions_of(self.rig.catalog, name)

    def model_age(self, name):
        return 0.0

    def state_age(self):
        return 0.0


def pages(rig, workers_down_ms=0):
    checkup = Checkup(rig.now, rig.now - workers_down_ms, [], {})
    return Pages(RigClient(rig), lambda earlier: checkup, has_keys=False)


@contextmanager
def serving(rig):
    """The console and the results on a free port of 127.0.0.1, in a thread. Yields its URL."""
    keys, hosts = Keys(None, None), AllowedHosts("127.0.0.1", None)
    console = Console(pages(rig), keys, Turns(lambda: float("-inf")))
    api = results_routes(rig).operations()
    app = application(api, console.operations(), keys, hosts, Metrics(RigClient(rig)), bool)
    server = uvicorn.Server(uvicorn.Config(app, loop="asyncio", ws="none", log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def results_routes(rig):
    return Results(RigClient(rig), lambda earlier: Checkup(rig.now, rig.now, [], {}))


async def get_experiments(routes, has_left=lambda: False, **query):
    """The response to `GET /v1/experiments` with this query."""

    async def receive():
        return {"type": "http.disconnect" if has_left() else "http.request"}

    scope = {"type": "http", "query_string": urlencode(query).encode()}
    return await routes.experiments(Request(scope, receive))


def status(rig, name="e"):
    experiment, snapshot = rig.catalog.entries[name].experiment, rig.snapshots.latest.get(name)
    return status_of(name, experiment, snapshot, rig.now, rig.catalog.feeds.get(name, ()))


def play(rig, pays, *, name="e", steps=10, size=60, step_ms=700_000, context=lambda rng: {}):
    """`context(rng)` gives a context's fields, and `pays(decision, fields, rng)` its reward."""
    rng = np.random.default_rng(len(rig.decisions))
    for _ in range(steps):
        first = len(rig.decisions)
        given = {f"d{number}": context(rng) for number in range(first, first + size)}
        for id, fields in given.items():
            rig.context(id, name, **fields)
        rig.run()
        rig.now += 1_000
        for it in rig.decisions[first:]:
            if reward := float(pays(it, given[it["id"]], rng)):
                rig.reward(it["id"], reward, name, arm=it.get("arm"))
        rig.run(step_ms)
    rig.run(10_000)
