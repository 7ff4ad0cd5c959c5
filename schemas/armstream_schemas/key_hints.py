"""Advice on a key that is not known where it stands: misspelt, or at the wrong level."""

import difflib
from collections.abc import Collection

from armstream_schemas.experiment import (
    Action,
    Arm,
    Experiment,
    Feature,
    Metric,
    PerItem,
    RewardSettings,
)
from armstream_schemas.resolve import option_names
from armstream_schemas.source import ContextMapping, RewardMapping, Source

# Each level's keys, and how to tell a user where they go.
_LEVELS: dict[str, tuple[Collection[str], str]] = {
    "": (Experiment.__struct_encode_fields__, "directly under the experiment's name"),
    "reward": (RewardSettings.__struct_encode_fields__, "under reward"),
    "per_item": (PerItem.__struct_encode_fields__, "under per_item"),
    "arms": (Arm.__struct_encode_fields__, "to an arm, as in arms: [{KEY: ...}]"),
    "features": (Feature.__struct_encode_fields__, "to a feature, as in features: {x: {KEY: ...}}"),
    "actions": (Action.__struct_encode_fields__, "to an action, as in actions: {x: {KEY: ...}}"),
    "metrics": (Metric.__struct_encode_fields__, "to a metric, as in metrics: {x: {KEY: ...}}"),
}
_SOURCE_LEVELS: dict[str, tuple[Collection[str], str]] = {
    "": (Source.__struct_fields__, "directly under the source's name"),
    "rewards": (RewardMapping.__struct_fields__, "under rewards"),
    "contexts": (ContextMapping.__struct_fields__, "under contexts"),
}


def _experiment_levels() -> dict[str, tuple[Collection[str], str]]:
    return _LEVELS | {"policy": (option_names(), "to a policy, as in policy: {KEY: ...}")}


def unknown_key_hint(key: str, level: str) -> str:
    """`level` is the experiment's key under which `key` stands, or "" for the experiment itself."""
    levels = _experiment_levels()
    every_key = [known for keys, _ in levels.values() for known in keys]
    for close in difflib.get_close_matches(key.lower(), every_key, n=1):
        is_here = level in levels and close in levels[level][0]
        return f"; did you mean {close!r}?" if is_here else wrong_level_hint(close, level)
    return ""


def wrong_level_hint(key: str, level: str | None = None) -> str:
    """Say where a known key belongs, other than at `level`; or nothing."""
    places = [
        place.replace("KEY", key)
        for other, (keys, place) in _experiment_levels().items()
        if other != level and key in keys
    ]
    return f"; {key!r} belongs {' or '.join(places)}" if places else ""


def source_key_hint(key: str, level: str) -> str:
    """`level` is "rewards", "contexts", or "" for the source itself."""
    others = {name: other for name, other in _SOURCE_LEVELS.items() if name != level}
    places = [place for keys, place in others.values() if key in keys]
    here = _SOURCE_LEVELS[level][0]
    # Unless it is all but spelt right, a key of another level is more likely misplaced.
    for close in difflib.get_close_matches(key.lower(), here, n=1, cutoff=0.9 if places else 0.6):
        return f"; did you mean {close!r}?"
    return f"; {key!r} belongs {' or '.join(places)}" if places else ""
