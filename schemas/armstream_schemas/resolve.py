"""Fill in an experiment's defaults, so that an upgrade changes no running experiment."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import msgspec
from msgspec.structs import replace

from armstream_schemas import first_release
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


def resolve(experiment: Experiment) -> Experiment:
    """Return a copy with every default spelt out. Raises ValueError if the policy refuses it."""
    name = experiment.policy_name
    options = msgspec.to_builtins(policy_class(name).resolve(experiment))
    if (first := first_release.default_options(experiment)) is not None:
        # 0.1.0 refuses an option that one of its policies gained later, so only a user adds one.
        spelt_out = first.keys() | experiment.policy_options.keys()
        options = {key: value for key, value in options.items() if key in spelt_out}
    reward = experiment.reward
    return replace(
        experiment,
        policy={"name": name, **options},
        reward=replace(reward, grace=reward.grace or f"{reward.grace_ms}ms"),
        baseline=experiment.baseline_action or experiment.baseline_arm,
    )


def model_basis(experiment: Experiment) -> dict[str, Any]:
    """The parts of a resolved experiment that its model means nothing without."""
    return {
        "policy": experiment.policy,
        "features": experiment.features,
        "actions": experiment.actions,
        "reward.range": experiment.reward.bounds,
    }
