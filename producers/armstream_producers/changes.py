"""What applying a definition does to a stored experiment. No Kafka here."""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from armstream_producers.defaults import keep_defaults
from armstream_schemas import ArmstreamError, Experiment, Feature
from armstream_schemas.resolve import model_basis, policy_class, tuning_of, untuned
from armstream_schemas.times import duration_ms

Restart = Literal["model", "lift", "locks"]


class Difference(msgspec.Struct):
    """One setting that changes. `key` is its path, such as "reward.window"."""

    key: str
    before: Any
    after: Any


class Change(msgspec.Struct):
    """What happens to one experiment. `experiment` is the result, with its epoch."""

    name: str
    action: Literal["create", "update", "reset", "unchanged"]
    experiment: Experiment
    differences: list[Difference] = []
    restarts: list[Restart] = []


def plan_change(
    name: str, old: Experiment | None, new: Experiment, *, reset: bool, new_epoch: int
) -> Change:
    """Compare two resolved experiments. Raises ArmstreamError if the model cannot carry over."""
    if old is None:
        return Change(name, "create", replace(new, epoch=new_epoch))
    if reset:
        differences = _differences(old, new)
        new = replace(new, epoch=new_epoch)
        return Change(name, "reset", new, differences, _restarts(old, new))
    new = keep_defaults(name, old, new)
    before, after = _meaning(old), _meaning(new)
    if broken := [key for key in before if before[key] != after[key]]:
        raise ArmstreamError(
            f"experiments.{name}: a change of {' and '.join(broken)} makes its model meaningless; "
            f"to forget what it has learned and start again, use --reset {name}"
        )
    # Their spelling names the model and orders its columns, so it stays as it was.
    policy = {"name": old.policy_name, **old.policy_options, **tuning_of(new)}
    new = replace(new, policy=policy, features=old.features, actions=old.actions)
    new = replace(new, arm_features=old.arm_features)
    if differences := _differences(old, new):
        new = replace(new, epoch=old.epoch)
        return Change(name, "update", new, differences, _restarts(old, new))
    return Change(name, "unchanged", old)


def _meaning(experiment: Experiment) -> dict[str, Any]:
    """The model's basis, in a form that is equal however it is spelt or ordered."""
    name = experiment.policy_name
    return model_basis(experiment) | {
        "policy": (name, policy_class(name).read_options(untuned(experiment))),
        "features": {key: _feature_meaning(it) for key, it in experiment.features.items()},
        "arm_features": {key: _feature_meaning(it) for key, it in experiment.arm_features.items()},
        "per_item": bool(experiment.per_item),
    }


def _feature_meaning(feature: list[str | int] | Feature) -> Any:
    if isinstance(feature, list):
        return set(map(str, feature))
    return replace(feature, cycle=feature.cycle and f"{duration_ms(feature.cycle)}ms")


def _restarts(old: Experiment, new: Experiment) -> list[Restart]:
    reset = old.epoch != new.epoch
    other_comparison = (old.holdout, old.baseline) != (new.holdout, new.baseline)
    # A lock on an arm outlives a reset, and one on an action does not.
    choices_end = reset if old.actions else not set(old.arm_names) <= set(new.arm_names)
    restarts: dict[Restart, Any] = {
        "model": reset,
        "lift": old.holdout and (reset or other_comparison),
        "locks": old.lock and not old.paused and (new.paused or not new.lock or choices_end),
    }
    return [what for what, does in restarts.items() if does]


def _differences(old: Experiment, new: Experiment) -> list[Difference]:
    before, after = (msgspec.json.decode(msgspec.json.encode(it)) for it in (old, new))
    return [it for it in _compare("", before, after) if it.key != "epoch"]


def _compare(path: str, before: Any, after: Any) -> Iterator[Difference]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from _compare(f"{path}.{key}", before.get(key), after.get(key))
    elif before != after:
        yield Difference(path.removeprefix("."), before, after)
