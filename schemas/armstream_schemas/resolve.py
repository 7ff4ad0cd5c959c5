"""Fill in an experiment's defaults, so that an upgrade changes no running experiment."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import msgspec
from msgspec.structs import replace

from armstream.formats import upgrade as first_release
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
    if (first := first_release.default_options(experiment)) is not None:
        # 0.1.0 refuses an option that one of its policies gained later, so only a user adds one.
        tuning = first_release.TUNING.get(name, {})
        spelt_out = first.keys() | tuning.keys() | experiment.policy_options.keys()
        options = {key: value for key, value in options.items() if key in spelt_out}
    else:
        # A user's policy may inherit such an option. Unused, it stays out of the record.
        unused = [it for tuning in first_release.TUNING.values() for it in tuning.items()]
        given = experiment.policy_options
        options = {
            key: it for key, it in options.items() if key in given or (key, it) not in unused
        }
    reward = experiment.reward
    return replace(
        experiment,
        policy={"name": name, **options},
        reward=replace(reward, grace=reward.grace or f"{reward.grace_ms}ms"),
        baseline=experiment.baseline_action or experiment.baseline_arm or None,
        per_item=experiment.item_settings or False,
    )


def tuning_of(experiment: Experiment) -> dict[str, Any]:
    """The policy's options that can change without a reset."""
    tuning = first_release.TUNING.get(experiment.policy_name, {})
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
