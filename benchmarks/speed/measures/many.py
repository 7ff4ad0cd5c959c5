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
    """Each wave ends with a scrape, which checks the ledgers. Its cost is in the `rates`."""
    size, contestant = bench.size(WAVE), driver.contestant
    figures = {"rates": [], "without_scrape": []}
    driver.backlog(size // 2, interleaved=True)
    for _ in range(bench.runs):
        contestant.scrape_seconds = 0.0
        seconds = driver.backlog(size, interleaved=True)
        figures["rates"].append(size / seconds)
        figures["without_scrape"].append(size / (seconds - contestant.scrape_seconds))
    progress(f"{len(contestant.experiments):,} at once: {spread(figures['rates'])}")
    return figures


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
    rows = [
        [text, spread(one[key]), spread(many[key]), ratio(many[key], one[key])]
        for key, text in (("rates", "With one scrape a wave"), ("without_scrape", "Without it"))
    ]
    header = ["Rounds per CPU second", "1 experiment", f"{COUNT:,} experiments", "Ratio"]
    age = f"At {RATE:,} contexts a second, the oldest model was {spread(figures['age'])} s old."
    return f"{table(header, rows)}\n\n{age}"
