"""A setting that a definition leaves out keeps the default that it was stored with."""

from typing import Any

import msgspec

from armstream_schemas import Experiment, parse_experiment
from armstream_schemas.setting_paths import flat_settings


def keep_defaults(name: str, old: Experiment, new: Experiment) -> Experiment:
    """`new`, with the values of `old` for the keys that neither of their definitions gave."""
    stored, fresh = (flat_settings(msgspec.to_builtins(it)) for it in (old, new))
    kept = {
        key: value
        for key, value in stored.items()
        if key not in old.given_keys and _still_fits(key, old, new)
    }
    given = {key: value for key, value in fresh.items() if key in new.given_keys}
    experiment = parse_experiment(name, nested({"policy.name": new.policy_name} | kept | given))
    experiment.given_keys = new.given_keys
    return experiment


def nested(settings: dict[str, Any]) -> dict[str, Any]:
    """The definition that has these settings: the reverse of `flat_settings`."""
    definition: dict[str, Any] = {}
    for key, value in settings.items():
        group, dot, inner = key.partition(".")
        if dot:
            definition.setdefault(group, {})[inner] = value
        else:
            definition[key] = value
    return definition


def _still_fits(key: str, old: Experiment, new: Experiment) -> bool:
    """Some defaults follow from other settings, and are worked out again when those change."""
    if key == "baseline":
        return old.baseline_arm in new.arm_names and new.positions == 1
    if key == "reward.grace":
        return old.reward.window_ms == new.reward.window_ms
    if not key.startswith("policy."):
        return True
    if "policy.name" in old.given_keys | new.given_keys or old.needs_offers != new.needs_offers:
        return old.policy_name == new.policy_name
    return old.default_policy == new.default_policy
