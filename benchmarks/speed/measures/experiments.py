"""What the same contexts cost when they are spread over more experiments."""

from benchmarks.speed.contestants import many_experiments
from benchmarks.speed.driver import driving
from benchmarks.speed.tables import number, table

CONTEXTS = 100_000
COUNTS = FEW, MANY = "1000", "10000"


def measure(bench):
    """Once each, on a fresh worker: opening the models is part of the cost."""
    figures = {}
    for count in COUNTS:
        with driving(bench, many_experiments(int(count), window="1h")) as driver:
            contestant, size = driver.contestant, bench.size(CONTEXTS)
            contestant.worker.ready(slots=4)
            before = contestant.cpu_seconds()
            driver.decide(size)
            contestant.wait_for_snapshots()
            decided = contestant.cpu_seconds()
            pulls = contestant.worker.metric("armstream_arm_pulls")
            if pulls != size:
                raise RuntimeError(f"the ledgers hold {pulls:.0f} pulls, not {size}")
            figures[count] = decided - before, contestant.cpu_seconds() - decided
    return figures


def report(figures):
    return table(
        ["Experiments", "CPU seconds, until every ledger is current", "The first scrape"],
        [[f"{int(count):,}", *map(number, seconds)] for count, seconds in figures.items()],
    )
