"""Fill in an experiment's defaults, so that an upgrade changes no running experiment."""

from contextlib import suppress
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import msgspec
from msgspec.structs import replace

from armstream_schemas.errors import did_you_mean
from armstream_schemas.experiment import Experiment


@cache
def _installed() -> dict[str, EntryPoint]:
    return {it.name.lower(): it for it in entry_points(group="armstream.policies")}


def policy_names() -> list[str]:
    """Every installed policy. Ours and users' own register through the same entry point."""
    return sorted(_installed())


@cache
def policy_class(name: str) -> Any:
    """Load a policy's class, or raise ValueError."""
    if name not in policy_names():
        hint = did_you_mean(name, policy_names()) or f"; installed: {', '.join(policy_names())}"
        raise ValueError(f"no policy {name!r}{hint}")
    return _installed()[name].load()


def takes_offers(experiment: Experiment) -> bool:
    """Whether its policy is told each context's arms, and keeps no fixed list of them."""
    return bool(policy_class(experiment.policy_name).takes_offers)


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
    # A later part counts only where it is used, so that older models keep their lineage.
    later = {"per_item": bool(experiment.per_item), "arm_features": experiment.arm_features}
    return {key: part for key, part in later.items() if part} | {
        "policy": untuned(experiment).policy,
        "features": experiment.features,
        "actions": experiment.actions,
        "reward.range": experiment.reward.bounds,
    }
