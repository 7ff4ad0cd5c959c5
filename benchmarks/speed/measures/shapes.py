"""armstream's throughput on other shapes of work, with each reward written after its context."""

from benchmarks.speed.bench import progress
from benchmarks.speed.contestants import armstream
from benchmarks.speed.driver import driving
from benchmarks.speed.tables import ratio, spread, table

WAVE = 200_000
PLAIN = "1 experiment of 10 arms"
OFFERS = "Each context offers its own 5 of 20 arms"
NO_KEYS = "Input with no keys"
MANY_ARMS = "1 experiment of 1,000 arms"
METRICS = "Three metrics on each reward"


SHAPES = {
    PLAIN: (armstream(), {}),
    OFFERS: (armstream(arms=20), {"offers": 5}),
    NO_KEYS: (armstream(), {"keyed": False}),
    MANY_ARMS: (armstream(arms=1_000), {}),
    METRICS: (armstream(metrics=True), {"metrics": True}),
}


def measure(bench):
    figures, size = {}, bench.size(WAVE)
    for shape, (start, how) in SHAPES.items():
        with driving(bench, start) as driver:
            driver.backlog(size // 2, interleaved=True, **how)
            figures[shape] = [
                driver.throughput(size, interleaved=True, **how) for _ in range(bench.runs)
            ]
        progress(f"{shape}: {spread(figures[shape])}")
    return figures


def report(figures):
    rows = [[it, spread(figures[it]), ratio(figures[it], figures[PLAIN])] for it in SHAPES]
    return table(["Shape, with Thompson", "Rounds per CPU second", "÷ the first row"], rows)
