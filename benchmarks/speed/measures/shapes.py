"""armstream's throughput on other shapes of work, with each reward written after its context."""

from concurrent.futures import ThreadPoolExecutor
from time import sleep

from benchmarks.speed.bench import progress
from benchmarks.speed.contestants import Armstream, armstream
from benchmarks.speed.driver import driving
from benchmarks.speed.tables import number, ratio, spread, table
from benchmarks.speed.workload import experiment

WAVE = 200_000
PLAIN = "1 experiment of 10 arms"
OFFERS = "Each context offers its own 5 of 20 arms"
NO_KEYS = "Input with no keys"
MANY_EXPERIMENTS = "1,000 experiments"
MANY_ARMS = "1 experiment of 1,000 arms"
METRICS = "Three metrics on each reward"
MODEL_AGE = "model age"
_BUSY_RATE, _BUSY_SECONDS = 4_000, 12


def many_experiments(count, window="5s"):
    # Under steady traffic, the driver may be a second late with a reward while it reads /metrics.
    definitions = {f"e{number}": experiment(window=window) for number in range(count)}
    return lambda connection: Armstream(connection, definitions)


SHAPES = {
    PLAIN: (armstream(), {}),
    OFFERS: (armstream(arms=20), {"offers": 5}),
    NO_KEYS: (armstream(), {"keyed": False}),
    MANY_EXPERIMENTS: (many_experiments(1_000), {}),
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
            if shape == MANY_EXPERIMENTS:
                figures[MODEL_AGE] = _oldest_models(driver)
        progress(f"{shape}: {spread(figures[shape])}")
    return figures


def _oldest_models(driver):
    """The greatest age of any model, at a few moments while every experiment has traffic."""
    ages = []
    with ThreadPoolExecutor(1) as pool:
        traffic = pool.submit(driver.steady, _BUSY_RATE, [_BUSY_SECONDS])
        for _ in range(3):
            sleep(_BUSY_SECONDS / 4)
            samples = driver.contestant.worker.samples("armstream_model_age_seconds")
            ages.append(max(it.value for it in samples))
        traffic.result()
    return ages


def report(figures):
    rows = [[it, spread(figures[it]), ratio(figures[it], figures[PLAIN])] for it in SHAPES]
    return (
        table(["Shape, with Thompson", "Rounds per CPU second", "÷ the first row"], rows)
        + f"\n\nWith {MANY_EXPERIMENTS} and {_BUSY_RATE:,} contexts a second, the oldest model "
        + f"was {number(max(figures[MODEL_AGE]))} s old."
    )
