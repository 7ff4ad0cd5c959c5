"""What the ledger and a report cost, beside the model's own learning of the same outcomes."""

import time
import timeit
from collections import Counter
from functools import partial

import numpy as np

from armstream.formats.snapshots import Snapshot
from armstream.formats.stored import pack
from armstream.formats.updates import Opened, Update
from armstream.model import Model, Shown
from armstream.results.books.ledger import Ledger
from armstream.results.report import quick_report, report
from armstream_producers.worlds import START_MS
from armstream_schemas import parse_experiment
from benchmarks.estimates.play import outcomes
from benchmarks.estimates.tables import head, row

FEATURES = {f"x{n}": {"min": 0, "max": 1} for n in range(8)}
LARGE = 2_000


def cost(runs, data):
    """CPU time, the least of seven tries. In brackets, the default policy's time to learn."""
    recording = "A batch of 3, µs", "An outcome in a batch of 2,000, µs"
    head("Experiment", *recording, "A report, ms", "Without estimates, ms")
    for label, arms, settings in [
        ("10 arms", 10, {}),
        ("10 arms, holdout", 10, {"holdout": 0.1}),
        ("10 arms, 8 features", 10, {"features": FEATURES}),
        ("1,000 arms", 1_000, {}),
        ("1,000 arms, 8 features", 1_000, {"features": FEATURES}),
    ]:
        experiment = parse_experiment("e", {"arms": list(map(str, range(arms))), **settings})
        ledger, model, cells = Ledger(), Model(experiment), []
        for rows, per, calls in (3, 1, 200), (LARGE, LARGE, 2):
            update, x = _batch(experiment, rows)
            record = partial(ledger.record, update, experiment)
            closed = update.closed
            shown = Shown.of(experiment, closed.arms, x, closed.rewards, closed.times)
            learn = partial(model.closed, shown)
            # Past the start, when every outcome enters the sample.
            for _ in range(200_000 // rows):
                record()
            ours, its = (1e6 * _seconds(call, calls) / per for call in (record, learn))
            cells.append(f"{ours:.2f} ({its:.2f})" if per > 1 else f"{ours:.0f} ({its:.0f})")
        snapshot = Snapshot("", 1, START_MS, 0, {}, model.dump(), pack(ledger))
        for call in report, partial(quick_report, earlier=None):
            cells.append(f"{1e3 * _seconds(partial(call, 'e', experiment, snapshot), 1):.2f}")
        row(label, *cells)


def _batch(experiment, rows):
    rng = np.random.default_rng(0)
    arms = rng.choice(experiment.arm_names, rows).tolist()
    paid = (rng.random(rows) < 0.5).tolist()
    x = rng.random((rows, len(experiment.features)), np.float32)
    closed = outcomes(
        arms,
        map(float, paid),
        statuses=["rewarded" if it else "defaulted" for it in paid],
        delays=[int(rng.integers(5_000)) if it else None for it in paid],
        features=x.tobytes(),
        holdout=experiment.holdout,
        units=rng.integers(2**32, size=rows).tolist(),
    )
    return Update("e", "", 0, 0, Opened(START_MS, Counter(arms), {}), closed=closed), x


def _seconds(call, number):
    return min(timeit.repeat(call, timer=time.thread_time, number=number, repeat=7)) / number
