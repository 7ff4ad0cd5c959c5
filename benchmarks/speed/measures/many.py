"""1,000 busy experiments: their throughput beside one's, and how old their models get."""

import time
from collections import defaultdict
from itertools import pairwise

from armstream.formats.snapshots import read_key
from benchmarks.speed.bench import progress
from benchmarks.speed.contestants import armstream, many_experiments
from benchmarks.speed.driver import driving
from benchmarks.speed.measures.volume import stop_compaction
from benchmarks.speed.tables import ratio, spread, table
from testkit.topics import records

COUNT, WAVE = 1_000, 200_000
RATE = 4_000
# Windows begin to close during the warm-up, so each run both decides and learns.
WARM_UP_SECONDS, RUN_SECONDS = 8, 8


def measure(bench):
    with driving(bench, armstream()) as driver:
        figures = {"one": _rates(bench, driver)}
    with driving(bench, many_experiments(COUNT)) as driver:
        figures["many"] = _rates(bench, driver)
        figures["age"] = _oldest_models(bench, driver)
    return figures


def _rates(bench, driver):
    size = bench.size(WAVE)
    driver.backlog(size // 2, interleaved=True)
    rates = [driver.throughput(size, interleaved=True) for _ in range(bench.runs)]
    progress(f"{len(driver.contestant.experiments):,} experiments: {spread(rates)}")
    return rates


def _oldest_models(bench, driver):
    """For each run, the longest time between two snapshots of an experiment, in seconds.

    It is read from `policies` afterwards, because a scrape would cost the worker seconds.
    """
    connection, length = driver.contestant.connection, bench.seconds(RUN_SECONDS)
    stop_compaction(connection)
    began = time.time()
    driver.steady(RATE, [WARM_UP_SECONDS + length * bench.runs])
    published = defaultdict(list)
    for record in records(connection, connection.topics.policies):
        if record.value:
            published[read_key(record.key)[0]].append(max(record.timestamp / 1000 - began, 0))
    gaps = [gap for times in published.values() for gap in pairwise(times)]
    starts = [WARM_UP_SECONDS + length * run for run in range(bench.runs)]
    return [
        max(new - old for old, new in gaps if new > start and old < start + length)
        for start in starts
    ]


def report(figures):
    one, many = figures["one"], figures["many"]
    return table(
        ["Experiments", "Rounds per CPU second", "÷ one", f"Oldest model at {RATE:,} a second, s"],
        [
            ["1", spread(one), ratio(one, one), "-"],
            [f"{COUNT:,}", spread(many), ratio(many, one), spread(figures["age"])],
        ],
    )
