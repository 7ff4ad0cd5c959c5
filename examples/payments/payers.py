"""Simulated payments, until stopped. The best route is down for 15 of every 30 seconds."""

import itertools
import random
import time
from collections import Counter

from gateway import pay

from armstream_producers import Client

ACCEPTED = {"north": 0.97, "south": 0.94, "west": 0.90}
PAYMENTS_IN_A_SECOND = 400

bandit = Client(local=True)
for second in itertools.count():
    is_down = 4 <= second % 30 < 19
    accepted = ACCEPTED | {"north": 0} if is_down else ACCEPTED
    routes = Counter()
    for _ in range(PAYMENTS_IN_A_SECOND):
        routes[pay(bandit, lambda route, rates=accepted: random.random() < rates[route])] += 1
        time.sleep(1 / PAYMENTS_IN_A_SECOND)
    shares = ", ".join(f"{route} {routes[route] / routes.total():.0%}" for route in ACCEPTED)
    print(f"north is {'DOWN' if is_down else 'up'}: {shares}", flush=True)
