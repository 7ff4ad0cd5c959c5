"""The console's pages over the engine in memory, and traffic whose best arms are known."""

import numpy as np

from armstream.results.status import status_of
from armstream.runtime.checkup import Checkup
from armstream.server.console.pages import Pages


class RigClient:
    """What the pages ask of a local client, answered from a Rig."""

    def __init__(self, rig):
        self.rig = rig

    def state(self):
        entries = self.rig.catalog.entries
        return {name: it.experiment for name, it in entries.items()}, self.rig.snapshots.latest

    def entry(self, name):
        return self.rig.catalog.entries.get(name)

    def feeds(self, name):
        return self.rig.catalog.feeds.get(name, ())

    def state_age(self):
        return 0.0


def pages(rig, workers_down_ms=0):
    checkup = Checkup(rig.now, rig.now - workers_down_ms, [], {})
    return Pages(RigClient(rig), lambda earlier: checkup, has_keys=False)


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
