"""Guards and the lifts of metrics, looked at after every batch, as the learner does."""

import math

import numpy as np

from armstream.results.books.guards import new_stops
from armstream.results.books.lift import Holdout
from armstream_schemas import parse_experiment
from benchmarks.estimates.lift import excludes
from benchmarks.estimates.play import outcomes
from benchmarks.estimates.tables import head, row

ROUNDS, BATCH, HOLDOUT = 20_000, 200, 0.1


def refunds(rng, units):
    """Refunds, 2%"""
    return 1.0 * (rng.random(len(units)) < 0.02)


def chargebacks(rng, units):
    """Chargebacks, 1 in 2,000"""
    return 1.0 * (rng.random(len(units)) < 0.0005)


def baskets(rng, units):
    """5% buy, with log-normal baskets (sigma 2)"""
    return (rng.random(len(units)) < 0.05) * rng.lognormal(3, 2, len(units))


def whales(rng, units):
    """Pareto spending with no variance (shape 1.2)"""
    return rng.pareto(1.2, len(units))


def complainers(rng, units):
    """1,000 returning units, of whom 2% always complain"""
    return 1.0 * (rng.random(1_000) < 0.02)[units]


HARMLESS = refunds, chargebacks, baskets, whales, complainers


def guards(runs, data):
    """A guard of 0 on harmless metrics, and a guard of 0.01 on refunds that rise."""
    head("Harmless metric", "Runs", "Stopped", "Its 95% interval ever left out 0")
    for world in HARMLESS:
        wrong = np.mean([false_alarms(world, seed) for seed in range(2 * runs)], axis=0)
        row(world.__doc__, 2 * runs, *(f"{share:.1%}" for share in wrong))
    head("Refunds rise from 2%", "Runs", "Stopped", "Median decisions", "Most")
    for rate, after, count in [(0.12, 0, runs), (0.05, 0, runs // 2), (0.12, 10**6, runs // 5)]:
        found = np.array([stopped_after(seed, rate, after) for seed in range(count)])
        figures = (
            f"{np.isfinite(found).mean():.0%}",
            f"{np.median(found):,.0f}",
            f"{found.max():,.0f}",
        )
        row(f"To {rate:.0%}, after {after:,} harmless decisions", count, *figures)


def false_alarms(world, seed):
    """Whether a guard of 0 ever stops the run, and whether the metric's lift ever shows."""
    rng = np.random.default_rng([seed, 7])
    units = rng.integers(1_000, size=ROUNDS) if world is complainers else np.arange(ROUNDS)
    hashes = rng.integers(2**32, size=ROUNDS)[units]
    # The two directions take turns, since skewed values err differently in each.
    watch = Watch(guard=0, better=("lower", "higher")[seed % 2])
    is_stopped = has_shown = False
    for batch in zip(hashes.reshape(-1, BATCH), world(rng, units).reshape(-1, BATCH), strict=True):
        is_stopped |= watch.is_stopped_by(*batch)
        has_shown |= excludes(watch.holdout.metrics["metric"].difference(), 0)
    return is_stopped, has_shown


def stopped_after(seed, rate, harmless, most=200_000):
    """How many decisions the guard takes, once the policy's refunds have risen to `rate`."""
    rng, watch = np.random.default_rng([seed, 8]), Watch(guard=0.01, better="lower")

    def is_stopped(count, policy_rate):
        hashes = rng.integers(2**32, size=count)
        rates = np.where(hashes < HOLDOUT * 2**32, 0.02, policy_rate)
        return watch.is_stopped_by(hashes, 1.0 * (rng.random(count) < rates))

    for _ in range(harmless // 5_000):
        assert not is_stopped(5_000, 0.02)
    return next((done for done in range(BATCH, most, BATCH) if is_stopped(BATCH, rate)), math.inf)


class Watch:
    """The learner's books of one guarded metric."""

    def __init__(self, **metric):
        settings = {"arms": ["a", "b"], "holdout": HOLDOUT, "metrics": {"metric": metric}}
        self.experiment = parse_experiment("guarded", settings)
        self.holdout = Holdout.start(self.experiment)

    def is_stopped_by(self, hashes, values):
        closed = outcomes(
            ["a"] * len(values),
            [0.0] * len(values),
            reasons=np.where(hashes < HOLDOUT * 2**32, "holdout", "policy").tolist(),
            holdout=HOLDOUT,
            units=hashes.tolist(),
            metrics={"metric": values.tobytes()},
        )
        self.holdout.record(closed, self.experiment, has_clipped=False)
        return any(new_stops(self.holdout.guards, (), self.experiment, now=0))
