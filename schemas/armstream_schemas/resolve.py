"""Fill in an experiment's defaults, so that an upgrade changes no running experiment."""

from contextlib import suppress
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import msgspec
from msgspec.structs import replace

from armstream_schemas.errors import did_you_mean
from armstream_schemas.experiment import Experiment

_GROUP = "armstream.policies"
# Each is loaded only when an experiment names it. Users' policies come as entry points.
_BUILT_IN = {
    "diagonal-ucb": "diagonal_ucb:DiagonalUCB",
    "epsilon-greedy": "epsilon_greedy:EpsilonGreedy",
    "kernel-ucb": "kernel_ucb:KernelUCB",
    "kl-ucb": "kl_ucb:KLUCB",
    "linucb": "linucb:LinUCB",
    "pooled-thompson": "pooled_thompson:PooledThompson",
    "squarecb": "squarecb:SquareCB",
    "thompson": "thompson:Thompson",
    "ucb": "ucb:UCB",
    "ucb-tree": "ucb_tree:UCBTree",
}


@cache
def _installed() -> dict[str, EntryPoint]:
    built_in = [EntryPoint(name, f"{_GROUP}.{place}", _GROUP) for name, place in _BUILT_IN.items()]
    return {point.name.lower(): point for point in [*entry_points(group=_GROUP), *built_in]}


def policy_names() -> list[str]:
    """Every policy: the built-in ones, and those that users have installed."""
    return sorted(_installed())


@cache
def policy_class(name: str) -> Any:
    """Load a policy's class, or raise ValueError."""
    if name not in policy_names():
        hint = did_you_mean(name, policy_names()) or f"; installed: {', '.join(policy_names())}"
        raise ValueError(f"no policy {name!r}{hint}")
    return _installed()[name].load()


def resolve(experiment: Experiment) -> Experiment:
    """Return a copy with every default spelt out. Raises ValueError if the policy refuses it."""
    name = experiment.policy_name
    options = msgspec.to_builtins(policy_class(name).resolve(experiment))
    reward = experiment.reward
    return replace(
        experiment,
        policy={"name": name, **options},
        reward=replace(reward, grace=reward.grace or f"{reward.grace_ms}ms"),
        baseline=experiment.baseline_action or experiment.baseline_arm or None,
        per_item=experiment.item_settings or False,
    )


def option_names() -> set[str]:
    """The options of every installed policy that loads."""
    names: set[str] = set()
    for policy in policy_names():
        with suppress(ImportError):
            names.update(policy_class(policy).Options.__struct_fields__)
    return names


def tuning_of(experiment: Experiment) -> dict[str, Any]:
    """The policy's options that can change without a reset."""
    tuning = vars(policy_class(experiment.policy_name)).get("tuning_options", ())
    return {key: value for key, value in experiment.policy_options.items() if key in tuning}


def untuned(experiment: Experiment) -> Experiment:
    if not (isinstance(experiment.policy, dict) and (tuning := tuning_of(experiment))):
        return experiment
    policy = {key: value for key, value in experiment.policy.items() if key not in tuning}
    return replace(experiment, policy=policy)


def model_basis(experiment: Experiment) -> dict[str, Any]:
    """The parts of a resolved experiment that its model means nothing without."""
    # A model takes in the categories that are added, so only its first ones count.
    experiment = experiment.with_categories({})
    # A later part counts only where it is used, so that older models keep their lineage.
    later = {"per_item": bool(experiment.per_item), "arm_features": experiment.arm_features}
    later["metrics' weights"] = experiment.weights
    if experiment.any_arms:
        later["any_arms"] = not policy_class(experiment.policy_name).survives_any_arms(experiment)
    return {key: part for key, part in later.items() if part} | {
        "policy": untuned(experiment).policy,
        "features": experiment.features,
        "actions": experiment.actions,
        "reward.range": experiment.reward.bounds,
    }
