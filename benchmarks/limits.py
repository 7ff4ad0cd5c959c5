"""Limits and shares: `python -m benchmarks.limits [each|day|shares] [SEEDS]`.

The markets here are not those of the tests, on which the method's constants were chosen.
"""

import sys
from collections import Counter

import numpy as np

from testkit.spending import DAY, MINUTE, Coupons, Market, day_and_night, totals

MARKETS = {
    "no features": (Market([[0.05, 0.08, 0.095, 0.10]], [[0, 3, 6, 12]]), 0.15),
    "features": (
        Market(
            [[0.05, 0.15, 0.18], [0.12, 0.13, 0.25], [0.30, 0.34, 0.36], [0.08, 0.14, 0.15]],
            [[0, 2, 5], [0, 3, 6], [0, 8, 16], [0, 1, 3]],
        ),
        0.3,
    ),
}
CLIENTS, STEP_MS, DECISIONS = 16, 5 * MINUTE, 200_000


def for_each_decision(seeds):
    print("at_most for each decision: value over the best, and spend over the limit")
    for name, (market, at_most) in MARKETS.items():
        runs = []
        for seed in seeds:
            shop = Coupons(market, seed, limit={"at_most": at_most})
            count, value, cost = totals(shop.play([250] * (DECISIONS // 250)))
            runs.append((value / count / market.best_value(at_most), cost / count / at_most))
        print(f"  {name}: {_summary(runs)}")


def for_a_day(seeds):
    print("at_most for a day: value over the best, spend over the limit, its last quarter's share")
    steps = DAY // STEP_MS
    for name, (market, each) in MARKETS.items():
        limit, days = {"at_most": each * DECISIONS, "per": "1d"}, [[], []]
        for seed in seeds:
            shop = Coupons(market, seed, CLIENTS, STEP_MS, late=12, limit=limit)
            for runs in days:
                # Each seed has its busiest hour at another time of day.
                played = shop.play(day_and_night(DECISIONS, steps, (15 + 8 * seed) % 24))
                count, value, cost = totals(played)
                best = count * market.best_value(limit["at_most"] / count)
                late = totals(played[-steps // 4 :])[2]
                runs.append((value / best, cost / limit["at_most"], late / cost))
        for day, runs in enumerate(days, 1):
            print(f"  {name}, day {day}: {_summary(runs)}")


def shares(seeds):
    print("shares: each arm's frequency, its mean logged probability, and its least and most")
    market = Market([[0.97, 0.94, 0.90]], [[0, 0, 0]])
    arms = [{"name": "a", "max_share": 0.6}, "b", {"name": "c", "min_share": 0.2}]
    pulls, inverse, logged = Counter(), Counter(), {arm: [] for arm in "abc"}
    for seed in seeds:
        shop = Coupons(market, seed, CLIENTS, arms=arms)
        shop.play([1_000] * 100)
        for decisions in shop.decisions:
            for arm, probability in zip(decisions.arms, decisions.probabilities, strict=True):
                pulls[arm] += 1
                inverse[arm] += 1 / probability
                logged[arm].append(probability)
    for arm, probabilities in logged.items():
        print(
            f"  {arm}: {pulls[arm] / pulls.total():.4f}, {np.mean(probabilities):.4f}, "
            f"{min(probabilities):.4f} to {max(probabilities):.4f}; "
            f"the mean of 1/probability, which should be 1: {inverse[arm] / pulls.total():.4f}"
        )


def _summary(runs):
    return "; ".join(
        f"{column.mean():.3f} ({column.min():.3f} to {column.max():.3f})"
        for column in np.array(runs).T
    )


if __name__ == "__main__":
    MEASURES = {"each": for_each_decision, "day": for_a_day, "shares": shares}
    for measure in sys.argv[1:2] or MEASURES:
        MEASURES[measure](range(int(sys.argv[2]) if sys.argv[2:] else 3))
