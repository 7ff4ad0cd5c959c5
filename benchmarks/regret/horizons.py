"""The default without features, on long and unlucky runs: `python -m benchmarks.regret.horizons`.

Thousands of runs are played side by side, which the peers cannot do. So the yardstick is their
algorithm, Thompson sampling from Beta(1, 1), and not their code.
"""

import argparse
from pathlib import Path

import numpy as np

from armstream.policies import Evidence
from armstream.policies.thompson import Thompson, chance_of_best
from armstream_producers.worlds import read_tests
from armstream_producers.worlds.plain import INSTANCE_A, INSTANCE_B
from armstream_schemas import parse_experiment

HORIZONS = (10_000, 100_000, 10_000_000)
# A batch is this share of the rounds so far.
_GROWTH = 0.1


def textbook(evidence, picks):
    return chance_of_best(evidence.total + 1, evidence.outcomes - evidence.total + 1)


def regrets(shares, means):
    """A row for each horizon, and a column for each row of `means`."""
    rng, (pulls, clicks), rows = np.random.default_rng(7), np.zeros((2, *means.shape)), []
    for horizon in HORIZONS:
        while (played := int(pulls[0].sum())) < horizon:
            picks = min(max(int(_GROWTH * played), means.shape[1]), horizon - played)
            batch = rng.multinomial(
                picks, shares(Evidence(pulls, clicks, clicks, 0 * pulls), picks)
            )
            pulls += batch
            clicks += rng.binomial(batch, means)
        rows.append(np.vecdot(pulls, means.max(axis=1, keepdims=True) - means))
    return np.array(rows)


def problems(data, runs):
    tests = read_tests(data / "upworthy.csv")
    # The rest of this order was used to choose the default.
    unseen = [tests[test].means for test in np.random.default_rng(0).permutation(len(tests))[:900]]
    return {
        "A": np.tile(INSTANCE_A, (runs, 1)),
        "B": np.tile(INSTANCE_B, (runs, 1)),
        "Upworthy, four arms": np.resize([it for it in unseen if len(it) == 4], (runs, 4)),
        # A hard case: a close contest of two, sharpened as if it were one of ten.
        "Two close, eight hopeless": np.tile([0.1, 0.085] + [0.01] * 8, (runs, 1)),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of upworthy.csv")
    parser.add_argument("--runs", type=int, default=1_000)
    options = parser.parse_args()
    default = Thompson(parse_experiment("raced", {"arms": ["a", "b"]}))
    print("Regret ÷ the textbook's: mean; 99th percentile; worst run\n")
    print("| Rounds |", " | ".join(f"{it:,}" for it in HORIZONS), "|\n|---|--:|--:|--:|")
    for name, means in problems(options.data, options.runs).items():
        ours, theirs = (
            np.array([it.mean(axis=1), *np.quantile(it, [0.99, 1], axis=1)]).T
            for it in (regrets(default.shares, means), regrets(textbook, means))
        )
        cells = ("{:.2f}; {:.1f}; {:.1f}".format(*ratios) for ratios in ours / theirs)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
