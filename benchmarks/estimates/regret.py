"""The regret estimates against the true pseudo-regret, through the learner and its snapshots."""

import numpy as np

from armstream.results.report import report
from armstream_producers.worlds import WORLDS
from benchmarks.estimates.tables import head, row
from benchmarks.moving.play import NAME, Game

# The constants of the estimates were chosen on seeds 0 and 100 to 102.
FIRST_SEED = 1_000
CHANGES = [None, "fall", "outage", "day-night", "trend", "dead-feed"]
EVERYDAY = {"rounds": 100_000, "batch": 500}
# A world, the change that is laid over it, and how it is played.
PLAIN = [
    *((name, change, EVERYDAY) for name in ("clicks", "payments") for change in CHANGES),
    *(("clicks", change, EVERYDAY | {"notice_changes": False}) for change in CHANGES[1:4]),
    ("payments", "half-lost", EVERYDAY),
    ("baskets", "fall", EVERYDAY),
    ("clicks", None, EVERYDAY | {"holdout": 0.1}),
    ("clicks", "fall", {"rounds": 400_000, "batch": 5_000}),
    ("payments", "outage", {"rounds": 4_000, "batch": 1}),
    *((name, None, {}) for name in ("a", "b", "sleeping", "mortal", "drift")),
]
OTHER_SHAPES = [
    *((name, None, {}) for name in ("smooth", "noisy", "linear", "price-grid", "price")),
    *((name, None, {}) for name in ("products", "shelf", "shelf-plain")),
    *((name, None, {"rounds": 30_000}) for name in ("headlines", "prices")),
    *(("cards", change, {"rounds": 50_000, "batch": 250}) for change in CHANGES),
    *(("shelf-plain", change, {"rounds": 20_000}) for change in CHANGES[1:3]),
    ("cards", "fall", {"rounds": 50_000, "batch": 250, "notice_changes": False}),
    ("smooth", None, {"holdout": 0.1}),
    *(("smooth", None, {"policy": policy}) for policy in ("ucb-tree", "linucb")),
]


def regret(runs, data):
    """Without features: the median of estimate ÷ truth, and how often the 90% interval covers."""
    head("World", "Median", "Covered")
    for case in PLAIN:
        ratios = ratios_in(*case, seeds=range(FIRST_SEED, FIRST_SEED + runs))
        covered = (ratios[:, 1] <= 1) & (ratios[:, 2] >= 1)
        row(_label(*case), f"{np.median(ratios[:, 0]):.2f}", f"{covered.mean():.0%}")


def context(runs, data):
    """Other shapes: median of estimate ÷ truth, and how often it is within a factor of two."""
    head("World", "Median", "Within two")
    for case in OTHER_SHAPES:
        ratios = ratios_in(*case, seeds=range(FIRST_SEED, FIRST_SEED + runs))[:, 0]
        row(_label(*case), f"{np.median(ratios):.2f}", f"{(abs(np.log2(ratios)) < 1).mean():.0%}")


def ratios_in(name, change, how, seeds):
    """For each seed: the estimate and the ends of its interval (or NaN), each ÷ the truth."""
    world, settings = WORLDS[name](), dict(how)
    rounds = settings.pop("rounds", min(world.rounds, 20_000))
    settings.setdefault("batch", rounds // 100)
    world = world.moving(change, rounds) if change else world
    ratios = []
    for seed in seeds:
        game = Game(world, seed, **settings).play_to(rounds)
        found = report(NAME, game.experiment, game.snapshot())
        figures = found.regret_estimate, found.regret_estimate_lower, found.regret_estimate_upper
        ratios.append(np.array(figures, float) / game.regret)
    return np.array(ratios)


def _label(name, change, how):
    settings = [f"{key} {value}" for key, value in how.items() if EVERYDAY.get(key) != value]
    return ", ".join([f"`{name}`", change or "steady", *settings])
