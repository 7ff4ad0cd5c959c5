"""What each variant gains in the world that was made for it, in the simulator.

    python -m benchmarks.variants

Every row is the default policy at the default floor. It fails if a variant does not halve regret,
or if two equal arms with unequal delays do not tie.

By default a model notices when an arm's reward changes, which removes most of the regret that
`half_life` would remove. So `half_life` must halve regret with `notice_changes: false`. A last row,
with no bound, shows what it gains with that setting left on.
"""

import argparse
import sys

import numpy as np

from armstream.offline.simulation.race import Settings, Simulation
from armstream_producers.worlds import WORLDS

UNNOTICED = {"notice_changes": False}
# The world, and the settings without and with its variant.
VARIANTS = {
    "`learn: early`": ("delayed", {}, {"learn": "early"}),
    "`half_life: 30m`": ("drift", UNNOTICED, UNNOTICED | {"half_life": "30m"}),
    "`cycle: 7d`": ("weekly", {"blind": True}, {}),
    "`arms` on a context": ("sleeping", {"blind": True}, {}),
    "`from` and `until`": ("mortal", {"blind": True}, {}),
    "`lock: 10m`": ("returning", {}, {"lock": "10m"}),
}
# One run gives most pulls to either of two equal arms, so a tie shows only over many.
TIE_RUNS = 3


def play(world, **settings):
    return Simulation([WORLDS[world]()], None, Settings(**settings)).play()


def compare(variant, runs, world, *both):
    """Print a row of the table, and return its ratio."""
    without, with_it = (play(world, runs=runs, **settings) for settings in both)
    ratio = with_it.regret / without.regret
    regrets = [f"{it.regret:,.0f} ± {it.stderr:.0f}" for it in (without, with_it)]
    print("|", " | ".join([variant, f"`{world}`", *regrets, f"{ratio:.2f}"]), "|", flush=True)
    return ratio


def ties(runs):
    """Print the slow arm's share, and return whether it is within two standard errors of half."""
    shares = [play("uneven", learn="early", seed=seed).shares["arm-1"] for seed in range(runs)]
    mean, error = np.mean(shares), np.std(shares, ddof=1) / runs**0.5
    print(f"\nIn `uneven`, the slow arm's share over {runs} runs: {mean:.1%} ± {error:.1%}")
    return abs(mean - 0.5) <= 2 * error


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    # With ten, the ratio for `lock` is unsure by more than its distance from the bound.
    parser.add_argument("--runs", type=int, default=40)
    runs = parser.parse_args().runs
    if runs < 2:
        parser.error("a standard error needs two --runs")

    print("| Variant | World | Regret without | With | Ratio |")
    print("|---|---|--:|--:|--:|")
    missed = [variant for variant, case in VARIANTS.items() if compare(variant, runs, *case) > 0.5]
    compare("`half_life: 30m`, beside noticing", runs, "drift", {}, {"half_life": "30m"})
    if not ties(TIE_RUNS * runs):
        missed.append("the tie")
    if missed:
        sys.exit(f"missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
