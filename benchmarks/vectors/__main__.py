"""python -m benchmarks.vectors FOLDER [WORLD ...], where the folder has what `embed.py` wrote.

The default was tuned on `definitions`, and on made-up clicks of another kind than those here.
Vowpal Wabbit gets the best of its settings for each world, on the first seed.
"""

import sys
import time
from pathlib import Path

import numpy as np

from armstream.decide.catalog import Entry
from armstream.decide.store import Loaded
from armstream_producers.client.events import make_context
from armstream_producers.client.local.decider import _checked, _draw, _logged
from benchmarks.vectors.players import Ours, VowpalWabbit, regret
from benchmarks.vectors.worlds import clicks, labelled

SEEDS = range(3)
# On `definitions`, other values of gamma_scale, --coin and epsilon-greedy all did worse.
VW_SETTINGS = [f"--squarecb -l {rate}" for rate in (0.5, 1, 2)]
VW_FOR_CLICKS = [f"--squarecb -l {rate} --gamma_scale 100" for rate in (0.02, 0.1)]


def race(name, world, settings):
    first = {options: regret(VowpalWabbit, world, 0, options=options) for options in settings}
    best = min(first, key=first.get)
    theirs = [first[best], *(regret(VowpalWabbit, world, seed, options=best) for seed in SEEDS[1:])]
    ours = [regret(Ours, world, seed) for seed in SEEDS]
    print(name, "ours", np.round(ours), "Vowpal Wabbit", np.round(theirs), best, first, flush=True)


def cost(vectors):
    """The steps of a local decision, from the caller's list to the record that is sent."""
    player = Ours(np.random.default_rng(0), vectors.shape[1])
    player.learn(player.choose(vectors[:500]) % 2)
    entry = Entry.of("vectors", player.model.experiment)
    loaded, times = Loaded(entry, player.model), []
    for vector in vectors[:500].tolist():
        start = time.process_time()
        context = _checked(make_context("vectors", {"text": vector}), entry.experiment)
        _logged(context, _draw(context, loaded, 0), entry, 0)
        times.append(time.process_time() - start)
    median, slow = np.quantile(times, [0.5, 0.99]) * 1e6
    size = len(player.model.dump()) / 1e6
    print(f"{vectors.shape[1]} numbers: {median:.0f} µs, {slow:.0f} µs at p99, {size:.2f} MB")


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for name in sys.argv[2:] or ["definitions", "fortunes", "clicks", "cost"]:
        if name == "cost":
            cost(labelled(folder / "definitions.npz")[0])
            cost(np.random.default_rng(0).normal(size=(500, 4_096)))
        elif name == "clicks":
            race(name, clicks(2, 8_000, 384, 0.8, 0.05, 1.0), VW_SETTINGS[:1] + VW_FOR_CLICKS)
        else:
            race(name, labelled(folder / f"{name}.npz"), VW_SETTINGS)
