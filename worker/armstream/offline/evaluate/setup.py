"""The experiments that `evaluate` works with: one that fits the log, and the candidates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, Literal

from msgspec.structs import replace

from armstream.offline.evaluate.features import infer_features
from armstream.offline.evaluate.rounds import fill_menus
from armstream.offline.logs.log import Log
from armstream_schemas import ArmstreamError, Experiment, limits, parse_experiment
from armstream_schemas.experiment import Arm

MOST_CELLS = 200_000_000
# What a policy may be unable to use, from the least loss on, and the setting without it.
_OPTIONAL: dict[str, Any] = {"features": {}, "arm_features": {}, "per_item": False}


@dataclass(frozen=True)
class Question:
    """What the user asked of a log."""

    policies: Sequence[str] = ()
    from_file: Mapping[str, Experiment] = field(default_factory=dict)
    # The features to use. With none named, they are the live experiment's, or all of the log's.
    features: Sequence[str] = ()
    arm_features: Sequence[str] = ()
    by_item: bool = False
    # What they are in a log with a row for each position.
    probabilities: Literal["marginal", "conditional"] | None = None
    # The metrics that get another weight than they had.
    weights: Mapping[str, float] = field(default_factory=dict)


class Setup:
    """Fits experiments to a prepared log, and gives its rows their menus. Raises ArmstreamError.

    `base` has the default policy. Its features and its range of rewards are those of the `live`
    experiment if there is one, and are otherwise inferred from the log.
    """

    def __init__(self, log: Log, question: Question, live: Experiment | None = None) -> None:
        self._log, self._question = log, question
        experiments = [*question.from_file.values(), *([live] if live else [])]
        played = {row.arm for row in log.rows}
        # Whether each row is one choice from a fixed list, which is then the arms that were played.
        self._is_one_list = not (
            question.by_item
            or any(experiment.needs_offers for experiment in experiments)
            or log.positions()
            or log.has_arm_features()
            or (len(played) > limits.ARMS and all(row.arms for row in log.rows))
        )
        if self._is_one_list:
            _check_size(log, len(played))
        fill_menus(log, played if self._is_one_list else live.arm_names if live else ())
        menus = {id(row.arms): row.arms or () for row in log.rows}
        self._arms = sorted(set().union(*menus.values()))
        has_own_features = live and not question.arm_features and live.declared_arm_features
        # Under other weights, the rewards need not lie in the live experiment's range.
        is_live_reward = not question.weights and all(
            live and experiment.weights in ({}, live.weights) for experiment in experiments
        )
        self._settings: dict[str, Any] = {
            "arms": _undated(self._arms, live) if live and has_own_features else self._arms,
            "arm_features": _arm_features_of(log, live, question.arm_features),
            "features": _features_of(log, live, question.features),
            "per_item": (live and live.per_item)
            or question.by_item
            or any(experiment.per_item for experiment in experiments),
            "positions": log.positions() or 1,
            "reward": {"range": (is_live_reward and live and live.reward.range) or _range_of(log)},
        }
        self.base = self._fitted(None)

    def candidates(self) -> dict[str, Experiment]:
        """Named policies with their default options, then a file's experiments as they are written.

        With neither, it is the default policy, and for a fixed list also the one without features.
        """
        found = {name: self._fitted(name) for name in self._question.policies}
        for name, experiment in self._question.from_file.items():
            found[name] = self._from_file(name, experiment)
        if found:
            return found
        plain = {"thompson": self._fitted("thompson")} if self._is_one_list else {}
        return plain | {self.base.policy_name: self.base}

    def _fitted(self, policy: str | None) -> Experiment:
        """The policy, or the default, with all that it can use. The log notes what it cannot."""
        given, refusals = [key for key in _OPTIONAL if self._settings[key]], []
        for lost in (keys for size in range(len(given) + 1) for keys in combinations(given, size)):
            kept = self._settings | {key: _OPTIONAL[key] for key in lost} | {"policy": policy}
            is_listed = self._is_one_list or (kept["arm_features"] and kept["arms"] != self._arms)
            # Policies for a fixed list of arms refuse `any`, and are then given the log's list.
            for arms in [kept["arms"]] if is_listed else ["any", self._arms]:
                try:
                    name = (policy or "the log")[: limits.NAME_CHARS]
                    experiment = parse_experiment(name, kept | {"arms": arms})
                except ArmstreamError as error:
                    refusals.append(str(error).removeprefix("experiments."))
                    continue
                if lost:
                    whose = policy or f"{experiment.policy_name}, the default policy,"
                    self._log.notes.append(f"{whose} is valued without {' and '.join(lost)}")
                return experiment
        raise ArmstreamError(refusals[-1 if len(self._arms) <= limits.ARMS else 0])

    def _from_file(self, name: str, experiment: Experiment) -> Experiment:
        """It fills as many positions as the log has, and by default has the log's range."""
        called, positions = f"the candidate {name!r}", self.base.positions
        if experiment.positions > 1:
            self._log.need_positions(called)
        if not (experiment.any_arms or set(self._arms).intersection(experiment.arm_names)):
            raise ArmstreamError(f"{called} has none of the log's arms")
        if experiment.positions == 1 < positions:
            raise ArmstreamError(
                f"{called} picks one arm, and the log has rankings; give it positions: {positions}"
            )
        if experiment.positions != positions:
            self._log.notes.append(f"{called} fills the log's {positions} positions")
        reward = experiment.reward if experiment.reward.range else self.base.reward
        # The rows say which arms were eligible; a candidate's own dates would empty the choice.
        arms: Any = "any" if experiment.any_arms else _undated(experiment.arm_names, experiment)
        return replace(experiment, arms=arms, reward=reward, positions=positions)


def _check_size(log: Log, arms: int) -> None:
    if arms > limits.ARMS:
        raise log.error(f"has {arms:,} arms, over {limits.ARMS:,}; is --arm-column right?")
    if arms * len(log.rows) > MOST_CELLS:
        raise log.error(f"its rows times its arms exceed {MOST_CELLS:,}; use a part of it")


def _features_of(log: Log, live: Experiment | None, only: Sequence[str]) -> dict[str, Any]:
    if live and not only:
        log.note_unmatched_features(live)
        return live.features
    return infer_features(log, only)


def _arm_features_of(log: Log, live: Experiment | None, only: Sequence[str]) -> dict[str, Any]:
    if not only and (live or not log.has_arm_features()):
        return live.arm_features if live else {}
    features = infer_features(shown := log.of_arms(), only)
    log.notes += [f"of the arms' features, {note}" for note in shown.notes]
    return features


def _range_of(log: Log) -> tuple[float, float]:
    """From 0 to the furthest rewards. It scales with them, so their unit changes no conclusion."""
    rewards = [0.0, *(placed.reward or 0.0 for row in log.rows for placed in row.ranking or [row])]
    return (min(rewards), max(rewards)) if any(rewards) else (0.0, 1.0)


def _undated(arms: Sequence[str], experiment: Experiment) -> list[str | Arm]:
    """The arms, with the features that the experiment declares for them."""
    declared = experiment.declared_arm_features
    return [Arm(arm, features=declared[arm]) if arm in declared else arm for arm in arms]
