"""The settings of an experiment's definition, each under a path such as "reward.window"."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct, to_builtins


def flat_settings(definition: Mapping[str, Any]) -> dict[str, Any]:
    """A valid definition's settings by their paths.

    >>> flat_settings({"paused": True, "policy": "ucb", "reward": {"window": "1m"}})
    {'paused': True, 'policy.name': 'ucb', 'reward.window': '1m'}
    """
    flat = {}
    for key, value in definition.items():
        if key == "policy" and not isinstance(value, dict):
            flat["policy.name"] = value
        elif key in ("policy", "reward"):
            flat |= {f"{key}.{inner}": setting for inner, setting in value.items()}
        else:
            flat[key] = value
    return flat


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


def given_keys(definition: Mapping[str, Any]) -> frozenset[str]:
    """The paths that a valid definition sets.

    A null asks for the default of the policy, the baseline and the grace.
    """
    if isinstance(reward := definition.get("reward"), Struct):
        definition = {**definition, "reward": to_builtins(reward)}
    return frozenset(
        key
        for key, value in flat_settings(definition).items()
        if value is not None or key not in ("policy.name", "baseline", "reward.grace")
    )
