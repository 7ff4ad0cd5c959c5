"""The lift's interval, under constant looks and with returning units."""

import math

import numpy as np

from armstream.formats.updates import Update
from armstream.results.books.ledger import Ledger
from armstream_schemas import parse_experiment
from benchmarks.estimates.play import outcomes
from benchmarks.estimates.tables import head, row

ROUNDS = 20_000


def lift(runs, data):
    """The share of runs in which a look, made every 100 rounds, ever shows a difference."""
    head(
        "Units",
        "Click rate",
        "Holdout",
        "Equal arms",
        "Equal arms, plain z-test",
        "Lift found in 20,000 rounds",
        "In 200,000",
    )
    for label, units, skew, rate, share in [
        ("100,000", 100_000, 0, 0.3, 0.1),
        ("100,000", 100_000, 0, 0.02, 0.05),
        ("1,000", 1_000, 0, 0.3, 0.1),
        ("1,000", 1_000, 0, 0.02, 0.1),
        ("100", 100, 0, 0.3, 0.5),
        ("5,000, the busiest with 11% of visits", 5_000, 1, 0.3, 0.1),
    ]:
        world = {"units": units, "skew": skew, "rate": rate, "share": share}
        wrong = [false_alarms(seed, rounds=ROUNDS, **world) for seed in range(2 * runs)]
        found = np.array([found_at(seed, **world) for seed in range(runs // 2)])
        power = [f"{np.mean(found <= rounds):.0%}" for rounds in (ROUNDS, 10 * ROUNDS)]
        alarms = [f"{it:.1%}" for it in np.mean(wrong, axis=0)]
        row(label, f"{rate:.0%}", f"{share:.0%}", *alarms, *power)


def false_alarms(seed, **world):
    """With equal arms: whether any look excludes zero, by our interval and by a plain z-test."""
    looks = list(filter(None, lift_looks(seed, **world)))
    return any(excludes(it, 0) for it in looks), any(map(_plainly_significant, looks))


def _plainly_significant(it):
    counts = np.array([it.policy_outcomes, it.holdout_outcomes])
    pooled = np.average([it.policy_mean, it.holdout_mean], weights=counts)
    return abs(it.value) > 1.96 * math.sqrt(pooled * (1 - pooled) * (1 / counts).sum())


def found_at(seed, **world):
    """The round at which the interval first shows a lift that is half the click rate."""
    looks = enumerate(lift_looks(seed, gain=0.5, rounds=10 * ROUNDS, **world), start=1)
    return next((100 * n for n, it in looks if excludes(it, 0) and it.value > 0), math.inf)


def lift_looks(seed, *, rate, units, share, rounds, gain=0.0, skew=0.0, every=100):
    """Yield the lift after every `every` rounds, and the true lift is `gain` times `rate`.

    Each unit has a click rate of its own, around `rate`. With a `skew`, a unit's visits fall with
    that power of its rank.
    """
    rng = np.random.default_rng([seed, 5])
    experiment = parse_experiment("lift", {"arms": ["a", "b"], "holdout": share})
    hashes = rng.integers(2**32, size=units)
    held = hashes < share * 2**32
    # A Beta with a strength of 2: units differ a great deal.
    rates = rng.beta(2 * rate, 2 * (1 - rate), units)
    rates = np.where(held, rates, rates + gain * rate / (1 - rate) * (1 - rates))
    visits = np.arange(1, units + 1) ** -float(skew)
    visitors = rng.choice(units, rounds, p=visits / visits.sum())
    rewards = 1.0 * (rng.random(rounds) < rates[visitors])
    ledger = Ledger()
    for start in range(0, rounds, every):
        now = visitors[start : start + every]
        closed = outcomes(
            ["a"] * len(now),
            rewards[start : start + every].tolist(),
            reasons=np.where(held[now], "holdout", "policy").tolist(),
            holdout=share,
            units=hashes[now].tolist(),
        )
        ledger.record(Update("lift", "", 0, 0, closed=closed), experiment)
        yield ledger.holdout.lift(experiment)


def excludes(lift, value):
    return bool(lift and lift.lower is not None and not lift.lower <= value <= lift.upper)


def faults(runs, data):
    """Two worlds that mislead a plain lift, after 150,000 decisions with half of them held out."""
    head("World", "Called better", "Called worse", "Says that clipping matters")
    for world in (returning_elsewhere, smaller_sales):
        lifts = [final_lift(world, seed) for seed in range(runs)]
        found = [(lift.verdict > 0, lift.verdict < 0, lift.doubt == "clipping") for lift in lifts]
        row(world.__doc__, *(f"{share:.0%}" for share in np.mean(found, axis=0)))


def returning_elsewhere(rng, is_held_out):
    """Equal arms. Keen visitors come back on another process, which may serve another arm."""
    is_keen = rng.random(len(is_held_out)) < 0.3
    rewards = rng.random(len(is_keen)) < np.where(is_keen, 0.3, 0.05)
    return 1.0 * rewards, is_keen & ~is_held_out & (rng.random(len(is_keen)) < 0.5)


def smaller_sales(rng, is_held_out):
    """The policy sells 30% more often, at 70% of the size. The range cuts off the large sales."""
    sales = rng.random(len(is_held_out)) < np.where(is_held_out, 0.05, 0.065)
    sizes = rng.lognormal(0.3, 0.8, len(sales)) * np.where(is_held_out, 1, 0.7)
    return sales * sizes, np.zeros(len(sales), bool)


def final_lift(world, seed, rounds=150_000, share=0.5):
    """`world` gives each visitor's reward, and whether the outcome is mixed."""
    rng = np.random.default_rng([seed, 6])
    settings = {"arms": ["a", "b"], "holdout": share, "reward": {"range": [0, 1]}}
    experiment, ledger = parse_experiment("lift", settings), Ledger()
    hashes = rng.integers(2**32, size=rounds)
    is_held_out = hashes < share * 2**32
    rewards, is_mixed = world(rng, is_held_out)
    closed = outcomes(
        ["a"] * rounds,
        rewards.tolist(),
        reasons=np.where(is_held_out, "holdout", "policy").tolist(),
        holdout=share,
        units=hashes.tolist(),
        mixed=np.flatnonzero(is_mixed).tolist(),
    )
    ledger.record(Update("lift", "", 0, 0, closed=closed), experiment)
    return ledger.holdout.lift(experiment)
