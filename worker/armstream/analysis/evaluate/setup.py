"""The experiments that `evaluate` works with: one that fits the log, and the candidates."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from armstream.analysis.logs.log import Log
from armstream_schemas import ArmstreamError, Experiment, limits, parse_experiment

MOST_CELLS = 200_000_000
_ROWS_INSPECTED = 20_000
_LISTED_CATEGORIES = 32


def experiment_of(log: Log, live: Experiment | None, only: Collection[str] = ()) -> Experiment:
    """An experiment with the arms that the log played, and the default policy.

    Its features are the live experiment's if there is one, or else inferred; with `only`, just
    those named.
    """
    arms = sorted({row.arm for row in log.rows})
    if len(arms) > limits.ARMS:
        raise log.error(f"has {len(arms):,} arms, over {limits.ARMS:,}; is --arm-column right?")
    if len(arms) * len(log.rows) > MOST_CELLS:
        raise log.error(f"its rows times its arms exceed {MOST_CELLS:,}; use a part of it")
    rewards = [row.reward or 0.0 for row in log.rows]
    bounds = live.reward.bounds if live else (min(0.0, *rewards), max(1.0, *rewards))
    features = live.features if live and not only else _infer_features(log, only)
    given = {"arms": arms, "features": features, "reward": {"range": bounds}}
    return _parsed("the log", given)


def candidates_of(
    base: Experiment, policies: Sequence[str], from_file: Mapping[str, Experiment]
) -> dict[str, Experiment]:
    """Named policies with their default options, then a file's experiments as they are written.

    With neither, the candidates are the default policies without and with features.
    """
    if not policies and not from_file:
        policies = list(dict.fromkeys(["thompson", base.policy_name]))
    found = {}
    for name in policies:
        try:
            found[name] = _parsed(name, replace(base, policy=name))
        except ArmstreamError:
            if not base.features:
                raise
            # A policy without context refuses features, and is valued without them.
            found[name] = _parsed(name, replace(base, policy=name, features={}))
    for name, experiment in from_file.items():
        if not set(experiment.arm_names) & set(base.arm_names):
            raise ArmstreamError(f"the candidate {name!r} has none of the log's arms")
        # The rows say which arms were eligible; a candidate's own dates would empty the choice.
        found[name] = replace(experiment, arms=[*experiment.arm_names])
    return found


def _parsed(name: str, given: Any) -> Experiment:
    try:
        return parse_experiment(name[: limits.NAME_CHARS] or "policy", given)
    except ArmstreamError as error:
        raise ArmstreamError(str(error).removeprefix("experiments.")) from None


def _infer_features(log: Log, only: Collection[str]) -> dict[str, Any]:
    values: dict[str, list[Any]] = defaultdict(list)
    for row in log.rows[:: len(log.rows) // _ROWS_INSPECTED + 1]:
        for name, value in json.loads(row.features or "{}").items():
            if isinstance(value, str | int | float) and 0 < len(name) <= limits.NAME_CHARS:
                values[name].append(value)
    for name in set(only) - values.keys():
        raise log.error(f"no row has the feature {name!r}")
    features = {name: _declare(values[name]) for name in sorted(only or values)}
    features = {name: feature for name, feature in features.items() if feature}
    if len(features) > limits.FEATURES:
        raise log.error(f"has over {limits.FEATURES} features; pick some with --feature")
    return features


def _declare(values: list[Any]) -> Any:
    """A feature's declaration, or None if it tells no rows apart."""
    numbers = [number for number in map(_number, values) if abs(number) <= limits.REWARD_SIZE]
    if len(numbers) >= math.ceil(0.9 * len(values)):
        return {"min": min(numbers), "max": max(numbers)} if min(numbers) < max(numbers) else None
    counts = Counter(value if isinstance(value, str) else json.dumps(value) for value in values)
    if len(counts) < 2 or len(counts) > max(len(values) / 2, _LISTED_CATEGORIES):
        return None
    return sorted(counts) if len(counts) <= _LISTED_CATEGORIES else {"buckets": _LISTED_CATEGORIES}


def _number(value: Any) -> float:
    """As the worker reads a feature, so "31" is 31. NaN if it is no number."""
    try:
        return msgspec.convert(value, float, strict=False)
    except msgspec.ValidationError:
        return math.nan
