"""What the experiments that earlier releases stored mean in this one.

Never edit the values here. A record is completed with the defaults that it was written under,
whatever today's are, because the name of its model is a checksum of the result.
"""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from armstream_schemas import Experiment
from armstream_schemas.experiment_file import check_and_resolve, to_experiment
from armstream_schemas.setting_paths import flat_settings

# Release 0.2.0 stored the options of `_TUNING` in this header, and not in the value.
TUNING_HEADER = "armstream-tuning"

# The settings of release 0.1.0, with what it meant to leave each one out.
_SETTINGS: dict[str, Any] = {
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
_REWARD: dict[str, Any] = {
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
# The options that those policies gained in 0.2.0, at the values that give the earlier behaviour.
_TUNING: dict[str, dict[str, Any]] = {
    "kernel-ucb": {"thrift": 0.0},
    "thompson": {"sharpening": 0.0},
}
# The defaults of those options that a user's subclass has inherited, in one release or another.
_INHERITED = [("thrift", 0), ("thrift", 1), ("sharpening", 0), ("sharpening", 2)]


def upgrade(name: str, record: Any, tuning: Mapping[str, Any], given: frozenset[str]) -> Experiment:
    """The resolved experiment that a record of any release up to this one stands for.

    `record` is its decoded value, `tuning` its decoded TUNING_HEADER, and `given` the keys that
    its definition spelt out, or none if it does not list them. Raises ArmstreamError.
    """
    stored = _with_policy(to_experiment(name, _with_settings(record, given)), tuning)
    grace = stored.reward.grace or _default_grace(stored)
    resolved = check_and_resolve(name, replace(stored, reward=replace(stored.reward, grace=grace)))
    # An option that the policy has gained since must not become part of the lineage.
    if is_spelt_out(record) or _default_options(stored) is not None:
        policy = _only(resolved.policy, stored.policy)
    else:
        policy = {"name": resolved.policy_name} | {
            key: value
            for key, value in resolved.policy_options.items()
            if key in stored.policy_options or (key, value) not in _INHERITED
        }
    experiment = replace(resolved, policy=policy)
    experiment.given_keys = given or _guess_given_keys(experiment)
    return experiment


def is_spelt_out(record: Any) -> bool:
    """Whether the record has every setting and option filled in, as `apply` writes it."""
    return (
        isinstance(record, dict)
        and record.keys() >= _SETTINGS.keys()
        and isinstance(record["policy"], dict)
        and isinstance(record["reward"], dict)
        and record["reward"].get("grace") is not None
    )


def _with_settings(record: Any, given: frozenset[str]) -> Any:
    """Fill in the settings. What is not a mapping is left to be refused with the usual message."""
    if not isinstance(record, dict) or not isinstance(record.get("reward", {}), dict):
        return record
    # Release 0.2.0 never stored `keep_features: all`, so only the given keys show that a file asked
    # for it. An Experiment object gave every key, even the epoch, and so shows nothing.
    keeps_all = "keep_features" in given and "epoch" not in given
    defaults = _SETTINGS | {"keep_features": "all" if keeps_all else "declared"}
    return defaults | record | {"reward": _REWARD | record.get("reward", {})}


def _with_policy(stored: Experiment, tuning: Mapping[str, Any]) -> Experiment:
    stored = replace(stored, policy=stored.policy or _default_policy(stored))
    defaults = _default_options(stored) or {}
    untuned = _TUNING.get(stored.policy_name, {})
    options = defaults | {key: tuning.get(key, value) for key, value in untuned.items()}
    options |= stored.policy_options
    if stored.policy_name == "ucb-tree":  # This is the one policy for which null means the default.
        options |= {key: value for key, value in defaults.items() if options[key] is None}
    return replace(stored, policy={"name": stored.policy_name, **options})


def _guess_given_keys(experiment: Experiment) -> frozenset[str]:
    """The keys whose values are not the defaults that the record was completed with."""
    # The defaults of a user's policy are unknown, so each of its options may be one.
    options = _default_options(experiment) or experiment.policy_options
    options = options | _TUNING.get(experiment.policy_name, {})
    today = msgspec.to_builtins(Experiment(arms="any"))
    defaults = today | _SETTINGS
    defaults |= {
        "policy": {"name": _default_policy(experiment), **options},
        "reward": today["reward"] | _REWARD | {"grace": _default_grace(experiment)},
        "baseline": next(iter(experiment.arm_names), None),
        "epoch": experiment.epoch,
    }
    settings = flat_settings(msgspec.json.decode(msgspec.json.encode(experiment))).items()
    unset = flat_settings(defaults).items()
    return frozenset(key for key, value in settings if (key, value) not in unset)


def _default_policy(stored: Experiment) -> str:
    if stored.actions:
        return "ucb-tree"
    if stored.per_item:
        return "pooled-thompson"
    if stored.arm_features or stored.positions > 1 or (stored.any_arms and stored.features):
        return "squarecb"
    if stored.any_arms:
        return "pooled-thompson"
    return "kernel-ucb" if stored.features else "thompson"


def _default_grace(stored: Experiment) -> str:
    return f"{min(stored.reward.window_ms // 10, 30_000)}ms"


def _default_options(stored: Experiment) -> dict[str, Any] | None:
    """The options of the experiment's policy in 0.1.0, or None if 0.1.0 did not ship it."""
    if stored.policy_name == "ucb-tree":
        return _tree_options(stored)
    return _OPTIONS.get(stored.policy_name)


def _tree_options(stored: Experiment) -> dict[str, Any]:
    columns = sum(
        len(feature) if isinstance(feature, list) else feature.buckets or 1
        for feature in stored.features.values()
    )
    actions = len(stored.actions)
    default_split = "dyadic" if columns <= 2 else "variance"
    given = stored.policy_options.get("split")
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


def _only(resolved: Any, stored: Any) -> Any:
    """`resolved` without the keys that `stored` lacks, at any depth."""
    if isinstance(resolved, dict) and isinstance(stored, dict):
        return {key: _only(value, stored[key]) for key, value in resolved.items() if key in stored}
    return resolved
