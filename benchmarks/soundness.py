"""Whether each policy stays sound over ten million updates.

    python -m benchmarks.soundness [--updates N]

Two of the four features repeat each other and one arm has no noise, which is what makes a
regression singular. It fails if an estimate strays from the truth. A tree's size is shown too: it
grows until it has `max_leaves`.
"""

import argparse
import sys

import numpy as np

from armstream.model import Model, Offers, Shown
from armstream.policies import ContextualPolicy
from armstream_schemas import parse_experiment
from armstream_schemas.resolve import policy_class
from testkit.policies import fixed_list_policies

ARMS = ["rising", "falling", "exact"]
FEATURES = {name: {"min": 0, "max": 1} for name in ("x", "copy", "other", "constant")}
BATCH = 2_000
MOST_ERROR = 0.02


def contexts(rng):
    x, other = rng.random((2, BATCH), np.float32)
    return np.column_stack([x, x, other, np.ones_like(x)])


def truth(x):
    return np.column_stack([0.2 + 0.6 * x[:, 0], 0.7 - 0.5 * x[:, 0], np.full(len(x), 0.4)])


def is_sound(policy, updates):
    """Print a row of the table. Arms are taught evenly, so that every estimate can be judged."""
    model = Model(parse_experiment("x", {"arms": ARMS, "features": FEATURES, "policy": policy}))
    rng, sizes = np.random.default_rng(0), []
    for _ in range(2):
        for _ in range(updates // BATCH // 2):
            x, arms = contexts(rng), rng.integers(len(ARMS), size=BATCH)
            means = truth(x)[np.arange(BATCH), arms]
            rewards = np.where(arms == ARMS.index("exact"), means, rng.random(BATCH) < means)
            model.learn(
                Shown.of(
                    model.experiment, [ARMS[arm] for arm in arms.tolist()], x, rewards, [0] * BATCH
                )
            )
        sizes.append(len(model.dump()))
    x = contexts(rng)
    expected = truth(x) if issubclass(policy_class(policy), ContextualPolicy) else truth(x).mean(0)
    error = np.sqrt(((model.predict(Offers(x), 0) - expected) ** 2).mean())
    sums = model.probabilities(Offers(x), 0).sum(axis=1)
    print(f"| `{policy}` | {error:.4f} | {sizes[0]:,} | {sizes[1]:,} |", flush=True)
    return error < MOST_ERROR and np.allclose(sums, 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--updates", type=int, default=10_000_000)
    updates = parser.parse_args().updates
    print("| Policy | RMS error | Bytes halfway | Bytes at the end |\n|---|--:|--:|--:|")
    if unsound := [policy for policy in fixed_list_policies() if not is_sound(policy, updates)]:
        sys.exit(f"not sound: {', '.join(unsound)}")


if __name__ == "__main__":
    main()
