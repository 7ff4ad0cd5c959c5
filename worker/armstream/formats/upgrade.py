"""The keys of a stored experiment in release 0.1.0, and what it meant to leave one out.

Never edit these values. Stored records are read by them, whatever today's defaults are. A key or
an option that is added later must default to the behaviour from before it existed, and is stored
only where it has another value.
"""

from typing import Any

from armstream_schemas.experiment import Experiment

SETTINGS: dict[str, Any] = {
    "arms": [],
    "actions": {},
    "features": {},
    "policy": None,
    "reward": {},
    "min_exploration": 0.01,
    "max_age": None,
    "baseline": None,
    "holdout": 0.0,
    "paused": False,
    "half_life": None,
    "lock": None,
    "epoch": 0,
}
REWARD: dict[str, Any] = {
    "window": "10m",
    "grace": None,
    "default": 0.0,
    "range": None,
    "combine": "first",
    "learn": "at_close",
    "needs_shown": False,
}
_OPTIONS: dict[str, dict[str, Any]] = {
    "epsilon-greedy": {"k": 100.0},
    "kernel-ucb": {"exploration": 1.8},
    "kl-ucb": {},
    "linucb": {"exploration": 0.5},
    "thompson": {},
    "ucb": {},
}
# Options that its policies have gained since, and the values that make them behave as they did.
# A stored model means the same under any of their values, so they travel in a header that 0.1.0
# ignores, and are no part of the lineage.
TUNING: dict[str, dict[str, Any]] = {"kernel-ucb": {"thrift": 0.0}, "thompson": {"sharpening": 0.0}}
OPTION_NAMES = ("k", "exploration", "split", "leaves", "lipschitz", "noise", "max_leaves")


def default_policy(experiment: Experiment) -> str:
    if experiment.needs_offers:
        return experiment.default_policy  # It knew none of these.
    return "ucb-tree" if experiment.actions else "kernel-ucb" if experiment.features else "thompson"


def default_grace(experiment: Experiment) -> str:
    return f"{min(experiment.reward.window_ms // 10, 30_000)}ms"


def default_options(experiment: Experiment) -> dict[str, Any] | None:
    """The options of the experiment's policy, or None for a policy that 0.1.0 did not ship."""
    if experiment.policy_name == "ucb-tree":
        return _tree_options(experiment)
    return _OPTIONS.get(experiment.policy_name)


def _tree_options(experiment: Experiment) -> dict[str, Any]:
    columns = sum(
        len(it) if isinstance(it, list) else it.buckets or 1 for it in experiment.features.values()
    )
    actions = len(experiment.actions)
    default_split = "dyadic" if columns <= 2 else "variance"
    given = experiment.policy_options.get("split")
    split = given if given in ("dyadic", "variance") else default_split
    slope = 0.1 if split != "dyadic" else 0.7 if actions else 0.5
    return {
        "split": default_split,
        "leaves": "linear" if split == "variance" and columns <= 32 else "mean",
        "exploration": 0.25 if actions else 0.2,
        "lipschitz": round(slope / max(columns + actions, 1) ** 0.5, 4),
        "noise": None,
        "max_leaves": 1024 if actions else 64,
    }
