"""A setting that a definition leaves out keeps the default that it was stored with."""

from typing import Any

import msgspec

from armstream.formats import upgrade as first_release
from armstream.formats.experiments import write_stored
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


def guess_given_keys(stored: Experiment) -> frozenset[str]:
    """For a record that does not list them: the keys whose values are not 0.1.0's defaults."""
    # The defaults of a user's policy are unknown, so each of its options may be one.
    options = first_release.default_options(stored) or stored.policy_options
    options = options | first_release.TUNING.get(stored.policy_name, {})
    defaults = first_release.SETTINGS | {
        "policy": {"name": first_release.default_policy(stored), **options},
        "reward": first_release.REWARD | {"grace": first_release.default_grace(stored)},
        "baseline": next(iter(stored.arm_names), None),
        "epoch": stored.epoch,
    }
    settings = flat_settings(msgspec.json.decode(write_stored(stored))).items()
    unset = flat_settings(defaults).items()
    return frozenset(key for key, value in settings if (key, value) not in unset)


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
    return first_release.default_policy(old) == first_release.default_policy(new)
