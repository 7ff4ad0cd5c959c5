"""The problems, in groups. A problem is a list of runs, each a world and a seed."""

from pathlib import Path

import numpy as np
from sklearn import datasets

from armstream_producers.worlds import WORLDS, Labelled, read_tests
from benchmarks.regret.worlds import Bumps, Logistic, Revenue, Steps

CACHE = Path(__file__).parents[2] / ".cache" / "regret"
_UPWORTHY_TESTS = 20  # For each seed.


def main_problems(data, seeds):
    """The defaults were tuned on these."""
    worlds = {name: WORLDS[name]() for name in ("smooth", "noisy", "linear", "price")}
    worlds["steps"] = Steps("steps", arms=5, numbers=6)
    worlds["clicks"] = Logistic(
        "clicks", arms=5, numbers=2, sizes=(3, 6), rate=0.04, effect=0.5, rounds=20_000
    )
    worlds["mushroom"] = Labelled(data / "mushroom.csv.gz", "edibility")
    worlds["shuttle"] = Labelled(data / "shuttle.csv.gz", "class")
    worlds["digits"] = _bundled("digits")
    return _runs(worlds, seeds)


def further_problems(data, seeds):
    """More kinds of problem, so that a default that suits only the main ones shows up."""
    worlds = [
        Logistic("rare", arms=4, numbers=3, sizes=(2,), rate=0.005, effect=0.6, rounds=40_000),
        Logistic("categories", arms=4, sizes=(40, 20, 8, 3), rate=0.15, effect=0.8),
        Logistic("many-arms", arms=50, numbers=3, sizes=(3,), rate=0.1, effect=0.6),
        Revenue("revenue", arms=5, numbers=3, sizes=(4,), rate=0.15, effect=0.6),
        Bumps("bumps", arms=8, numbers=5),
    ]
    named = {world.name: world for world in worlds}
    return _runs(named | {"cancer": _bundled("breast_cancer"), "wine": _bundled("wine")}, seeds)


def held_out_problems(data, seeds):
    """Nothing was tuned on these. Keep it so: they are for checking a change, once it is made."""
    worlds = [
        Logistic("banner", arms=6, numbers=1, sizes=(5,), rate=0.01, effect=0.5, rounds=20_000),
        Logistic("catalogue", arms=20, numbers=2, sizes=(2,), rate=0.05, effect=0.8),
        Bumps("rare-bumps", arms=4, numbers=3, scale=0.1, rounds=20_000),
    ]
    return _runs({world.name: world for world in worlds}, seeds)


def plain_problems(data, seeds):
    """No features."""
    tests = read_tests(data / "upworthy.csv")
    picked = np.random.default_rng(0).permutation(len(tests))[: _UPWORTHY_TESTS * 2 * seeds]
    runs = _runs({"A": WORLDS["a"](), "B": WORLDS["b"]()}, 2 * seeds)
    return runs | {"upworthy": [(tests[test], int(test)) for test in picked]}


GROUPS = {
    "main": main_problems,
    "further": further_problems,
    "held-out": held_out_problems,
    "plain": plain_problems,
}


def _runs(worlds, seeds):
    return {name: [(world, seed) for seed in range(seeds)] for name, world in worlds.items()}


def _bundled(name):
    """A data set that comes with scikit-learn, read as a user's file would be."""
    path = CACHE / f"{name}.csv"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        getattr(datasets, f"load_{name}")(as_frame=True).frame.to_csv(path, index=False)
    return Labelled(path, "target")
