"""The experiments that `evaluate` works with: one that fits the log, and the candidates."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from armstream.offline.evaluate.features import infer_features
from armstream.offline.logs.log import Log
from armstream_schemas import ArmstreamError, Experiment, limits, parse_experiment
from armstream_schemas.experiment import Arm

MOST_CELLS = 200_000_000


def experiment_of(log: Log, live: Experiment | None, only: Collection[str] = ()) -> Experiment:
    """An experiment with the arms that the log played, and the default policy.

    Its features are the live experiment's if there is one, or else inferred; with `only`, just
    those named. Its range of rewards is the one that the live experiment declares, or the log's.
    """
    arms = sorted({row.arm for row in log.rows})
    if len(arms) > limits.ARMS:
        raise log.error(f"has {len(arms):,} arms, over {limits.ARMS:,}; is --arm-column right?")
    if len(arms) * len(log.rows) > MOST_CELLS:
        raise log.error(f"its rows times its arms exceed {MOST_CELLS:,}; use a part of it")
    features = features_of(log, live, only)
    bounds = (live and live.reward.range) or range_of(log)
    return parsed("the log", {"arms": arms, "features": features, "reward": {"range": bounds}})


def features_of(log: Log, live: Experiment | None, only: Collection[str]) -> dict[str, Any]:
    if live and not only:
        log.note_unmatched_features(live)
        return live.features
    return infer_features(log, only)


def range_of(log: Log) -> tuple[float, float]:
    """From 0 to the furthest rewards. It scales with them, so their unit changes no conclusion."""
    rewards = [0.0, *(it.reward or 0.0 for row in log.rows for it in row.ranking or [row])]
    return (min(rewards), max(rewards)) if any(rewards) else (0.0, 1.0)


def candidates_of(
    base: Experiment, policies: Sequence[str], from_file: Mapping[str, Experiment]
) -> dict[str, Experiment]:
    """Named policies with their default options, then a file's experiments as they are written.

    With neither, the candidates are the default policies without and with features. An
    experiment that declares no range of rewards gets the log's.
    """
    if not policies and not from_file:
        policies = list(dict.fromkeys(["thompson", base.policy_name]))
    found = {}
    for name in policies:
        try:
            found[name] = parsed(name, replace(base, policy=name))
        except ArmstreamError:
            if not base.features:
                raise
            # A policy without context refuses features, and is valued without them.
            found[name] = parsed(name, replace(base, policy=name, features={}))
    for name, experiment in from_file.items():
        if not set(experiment.arm_names) & set(base.arm_names):
            raise ArmstreamError(f"the candidate {name!r} has none of the log's arms")
        found[name] = as_candidate(experiment, base)
    return found


def as_candidate(experiment: Experiment, base: Experiment) -> Experiment:
    reward = experiment.reward if experiment.reward.range else base.reward
    # The rows say which arms were eligible; a candidate's own dates would empty the choice.
    arms: Any = "any" if experiment.any_arms else undated(experiment.arm_names, experiment)
    return replace(experiment, arms=arms, reward=reward)


def undated(arms: Sequence[str], experiment: Experiment) -> list[str | Arm]:
    """The arms, with the features that the experiment declares for them."""
    declared = experiment.declared_arm_features
    return [Arm(arm, features=declared[arm]) if arm in declared else arm for arm in arms]


def parsed(name: str, given: Any) -> Experiment:
    try:
        return parse_experiment(name[: limits.NAME_CHARS] or "policy", given)
    except ArmstreamError as error:
        raise ArmstreamError(str(error).removeprefix("experiments.")) from None
