"""How soon a guard's stop reaches 16 local clients: `python -m benchmarks.guard_stop`.

Each time is from the start of the learner's step that found the harm, until the last client has
served the baseline. The clients share this process, and each has its own connections.
"""

import time
from contextlib import ExitStack
from statistics import median

from armstream.admin.experiments import apply_experiments
from armstream_producers import Client
from testkit.guard import GUARDED, do_harm
from testkit.kafka import Cluster
from testkit.waiting import wait_for
from testkit.workers import Worker

CLIENTS, TRIALS = 16, 8


def stops(client, name):
    return client.state().experiments[name].stops


def trial(name, clients):
    do_harm(clients[0], name)
    # Only a client that knows of the stop is asked, as harmless decisions would dilute the harm.
    waiting = set(clients)

    def all_serve_the_baseline():
        knowing = [client for client in waiting if stops(client, name)]
        waiting.difference_update(
            client for client in knowing if client.decide(name).reason == "paused"
        )
        return not waiting

    wait_for(all_serve_the_baseline, "the stop", every=0.005)
    return time.time() * 1000 - stops(clients[0], name)[0].time


def main():
    names = [f"trial-{number}" for number in range(TRIALS)]
    with Cluster() as cluster, ExitStack() as running:
        connection = cluster.connection()
        apply_experiments(connection, dict.fromkeys(names, GUARDED))
        running.enter_context(Worker(connection))
        clients = [running.enter_context(Client(connection, local=True)) for _ in range(CLIENTS)]
        times = [trial(name, clients) for name in names]
    print(f"{TRIALS} stops: median {median(times):,.0f} ms, longest {max(times):,.0f} ms")


if __name__ == "__main__":
    main()
