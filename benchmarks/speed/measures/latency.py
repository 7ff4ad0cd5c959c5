"""From a context's sending to the reading of its decision, and the CPU that this takes."""

import random
import time
from statistics import median

import msgspec
import numpy as np

from armstream_producers import Client
from benchmarks.speed.bench import progress
from benchmarks.speed.contestants import CONTESTANTS, EARLIER, armstream
from benchmarks.speed.driver import driving
from benchmarks.speed.tables import number, ratio, spread, table
from benchmarks.speed.workload import NAME

USUAL = ("armstream", "kafka-streams", "kafka-streams-10ms")
PEER = "kafka-streams-10ms"
ON_REQUEST = ("armstream-ucb-tree", "armstream-kernel-ucb")
# Contexts a second: the seconds of warm-up, and of a run.
SPELLS = {2_000: (10, 6), 20: (2, 10)}
CLIENT_RATE = QUIET_RATE = 20
CLIENT = "Client.decide"


def measure(bench):
    _warm_the_broker(bench)
    figures = {str(rate): {} for rate in SPELLS}
    contestants = {name: CONTESTANTS[name] for name in bench.chosen(USUAL, ON_REQUEST)}
    if bench.earlier:
        contestants[EARLIER] = armstream(release=bench.earlier)
    for name, start in contestants.items():
        with driving(bench, start) as driver:
            driver.backlog(bench.size(50_000))
            for rate, (warm_up, run) in SPELLS.items():
                lengths = [warm_up, *[bench.seconds(run)] * bench.runs]
                stretches = driver.steady(rate, lengths)[1:]
                it = figures[str(rate)][name] = _percentiles([s.latencies_ms for s in stretches])
                it["cpu"] = [100 * stretch.core_share for stretch in stretches]
                progress(f"{name} at {rate}: " + ", ".join(f"{k} {spread(it[k])}" for k in it))
            if name == "armstream":
                figures[CLIENT] = _percentiles(_round_trips(bench, driver))
    return figures


def _percentiles(runs):
    return {f"p{rank}": [float(np.percentile(run, rank)) for run in runs] for rank in (50, 99)}


def _warm_the_broker(bench):
    """Many small transactions, so that the first contestant does not meet a cold JVM."""
    with driving(bench, CONTESTANTS["armstream"]) as driver:
        driver.backlog(100)
        driver.steady(max(SPELLS), [bench.seconds(45)])


def _round_trips(bench, driver):
    """The ms that each call of `Client.decide` takes, for each run."""
    calls = round(CLIENT_RATE * bench.seconds(SPELLS[CLIENT_RATE][1]))
    lengths = [CLIENT_RATE, *[calls] * bench.runs]
    pauses = random.Random(0)
    with Client(driver.contestant.connection) as client:

        def call(features, reward):
            time.sleep(pauses.expovariate(CLIENT_RATE))
            began = time.perf_counter()
            decision = client.decide(NAME, features, timeout=30)
            took = time.perf_counter() - began
            client.reward(decision, reward)
            return 1000 * took

        runs = [
            list(map(call, map(msgspec.json.decode, wave.features), wave.rewards))
            for wave in map(driver.wave, lengths)
        ]
    driver.decisions.take(sum(lengths))
    driver.outcomes.take(sum(lengths))
    return runs[1:]


def client_extra(figures):
    return median(figures[CLIENT]["p50"]) - median(figures[str(CLIENT_RATE)]["armstream"]["p50"])


def report(figures):
    rows = []
    for rate in sorted(SPELLS):
        results = figures[str(rate)]
        peer = results.get(PEER, {})
        for name, it in results.items():
            ratios = " / ".join(ratio(it[key], peer.get(key)) for key in it)
            rows.append([f"{rate:,}", name, *map(spread, it.values()), ratios])
    header = ["A second", "Contestant", "p50, ms", "p99, ms", "% of a core", f"Each ÷ {PEER}"]
    text = table(header, rows)
    if client := figures.get(CLIENT):
        extra = client_extra(figures)
        row = [f"`{CLIENT}`", spread(client["p50"]), spread(client["p99"]), number(extra)]
        header = ["Round trip", "p50, ms", "p99, ms", f"Less the p50 at {CLIENT_RATE} a second, ms"]
        text += "\n\n" + table(header, [row])
    return text
