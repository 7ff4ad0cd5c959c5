"""Measure the regret estimates, the lift's interval and `evaluate` against known truth.

    python -m benchmarks.estimates [PART ...] [--data DIR]

Everything is seeded. DIR holds upworthy.csv and the Open Bandit files, obd-men-*.csv.gz.
"""

import argparse
from pathlib import Path

from benchmarks.estimates.cost import cost
from benchmarks.estimates.guards import guards
from benchmarks.estimates.lift import faults, lift
from benchmarks.estimates.off_policy import coverage, open_bandit
from benchmarks.estimates.regret import context, regret
from benchmarks.estimates.winner import winner

PARTS = {
    "regret": regret,
    "context": context,
    "lift": lift,
    "lift-faults": faults,
    "winner": winner,
    "guards": guards,
    "evaluate": coverage,
    "open-bandit": open_bandit,
    "cost": cost,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)}; default: all")
    parser.add_argument("--data", type=Path, help="the folder of public data")
    parser.add_argument("--runs", type=int, default=100)
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"no part {unknown.pop()!r}")
    if options.runs < 10:
        parser.error("--runs must be 10 or more")
    for part in options.parts or PARTS:
        print(f"\n{part}: {PARTS[part].__doc__}")
        PARTS[part](options.runs, options.data)
