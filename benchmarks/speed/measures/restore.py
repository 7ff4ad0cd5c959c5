"""How long a new worker takes to restore pending decisions, and the memory that they take."""

import time

from benchmarks.speed.bench import SLOTS, progress
from benchmarks.speed.contestants import EARLIER, armstream
from benchmarks.speed.driver import driving
from benchmarks.speed.measures.pending import POLICY, check_pending
from benchmarks.speed.tables import ratio, spread, table
from benchmarks.speed.usage import resident_bytes

PENDING = 1_000_000
ROWS = {
    "make": "Make them from a backlog, s",
    "restore": "Restore them: the slowest slot, s",
    "restart": "From starting the process until all slots work, s",
    "empty": "Memory before, MB",
    "made": "Memory once they are made, MB",
    "restored": "Memory once they are restored, MB",
}


def measure(bench):
    """The releases take turns, so that a change in the machine's speed meets both."""
    size = bench.size(PENDING)
    releases = {"armstream": None} | ({EARLIER: bench.earlier} if bench.earlier else {})
    figures = {name: {key: [] for key in ROWS} for name in releases}
    for _ in range(bench.runs):
        for name, release in releases.items():
            run = _run(bench, size, release)
            progress(f"{name}: " + ", ".join(f"{key} {value:.1f}" for key, value in run.items()))
            for key, value in run.items():
                figures[name][key].append(value)
    return {"pending": size, **figures}


def _run(bench, size, release):
    with driving(bench, armstream(POLICY, release=release, features=True, window="1d")) as driver:
        contestant = driver.contestant

        def megabytes():
            return resident_bytes(contestant.process.pid) / 1e6

        driver.decide(100)  # start-up is not part of making
        run = {"empty": megabytes(), "make": driver.decide(size - 100), "made": megabytes()}
        contestant.worker.stop()
        contestant.close()

        began = time.perf_counter()
        worker = contestant.start().ready(SLOTS)
        run |= {"restart": time.perf_counter() - began, "restored": megabytes()}
        run["restore"] = max(slot.value for slot in worker.samples("armstream_restore_seconds"))
        check_pending(worker, size)
    return run


def report(figures):
    ours, earlier = figures["armstream"], figures.get(EARLIER)
    header = [f"{figures['pending']:,} pending decisions", "armstream"]
    rows = [[text, spread(ours[key])] for key, text in ROWS.items()]
    if earlier:
        header += [EARLIER, f"÷ {EARLIER}"]
        for row, key in zip(rows, ROWS, strict=True):
            row += [spread(earlier[key]), ratio(ours[key], earlier[key])]
    return table(header, rows)
