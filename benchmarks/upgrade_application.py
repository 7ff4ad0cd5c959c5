"""An application for `benchmarks.upgrade`, which runs it with the client of one release or another.

    python -I upgrade_application.py NAME

It decides and rewards until its standard input closes, and then prints what it served as JSON.
It uses only what the manual of 0.2.0 shows.
"""

import itertools
import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from armstream_producers import Client

PRODUCTS = [{"name": f"sku-{price}", "features": {"price": price}} for price in range(4)]
CONTEXTS = {
    "plain": {},
    "contextual": {"features": {"x": 0.5}},
    "stories": {"item": "story", "arms": ["h1", "h2", "h3"]},
    "shelf": {"arms": PRODUCTS},
    "coupon": {},
    "to-pause": {},
    "to-conclude": {},
}
# Longer than the workers are down, so that no round trip falls back.
TIMEOUT = 120


def serve(client, name, round_trip, over):
    served = []
    for number, experiment in enumerate(itertools.cycle(CONTEXTS)):
        if over.wait(0.05):
            return served
        # A client of 0.2.0 cannot read a worker's answer that has the reason "concluded".
        if round_trip and experiment == "to-conclude" and name == "old-client":
            continue
        id, began = f"{name}-{round_trip}-{number}", time.monotonic()
        options = {"id": id, "unit": id, "timeout": TIMEOUT, "round_trip": round_trip}
        decision = client.decide(experiment, **CONTEXTS[experiment], **options)
        shown = {key: getattr(decision, key) for key in ("experiment", "id", "arm", "reason")}
        served.append(shown | {"local": not round_trip, "seconds": time.monotonic() - began})
        if experiment == "coupon":
            client.reward_unit(id, 1, experiment=experiment, reward_id="1")
        else:
            client.reward(decision, 1, arm=decision.arm if experiment == "shelf" else None)


def main(name):
    over = threading.Event()
    with Client(local=True) as client, ThreadPoolExecutor() as pool:
        ways = [pool.submit(serve, client, name, round_trip, over) for round_trip in (False, True)]
        sys.stdin.read()
        over.set()
        served = [decision for way in ways for decision in way.result()]
        # This raises if any record was dropped.
        client.flush()
    json.dump(served, sys.stdout)


if __name__ == "__main__":
    main(sys.argv[1])
