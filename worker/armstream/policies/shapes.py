"""Which settings go together, and with which policy. Every such refusal is worded here."""

from collections.abc import Collection
from typing import Literal, get_args

from armstream_schemas import Experiment

Setting = Literal[
    "features",
    "arms: any",
    "per_item",
    "arm_features",
    "positions",
    "actions",
    "lock",
    "learn: early",
    "learn: on_reward",
]
SETTINGS: tuple[Setting, ...] = get_args(Setting)

_ONE_ACTION = "a range of actions has no separate arms"
_DELAY_CURVE = "an open window is judged by its arm's own curve of delays, which takes many rewards"
# The pairs that no policy serves, and why.
_CONFLICTS: dict[tuple[Setting, Setting], str] = {
    ("actions", "positions"): f"{_ONE_ACTION} to put in order",
    ("actions", "arm_features"): f"{_ONE_ACTION} to describe; the action is its own feature",
    ("actions", "per_item"): (
        "a curve over the actions takes far more outcomes than an item has; "
        "list a few actions as arms, or describe the item in features"
    ),
    ("learn: early", "arms: any"): f"{_DELAY_CURVE}, and arms that come and go have too few",
    ("learn: early", "per_item"): f"{_DELAY_CURVE}, and an item has too few",
    ("learn: early", "positions"): (
        "a position's effect is measured against the others, so all must have closed"
    ),
    ("learn: on_reward", "positions"): (
        "the first reward would close the ranking, and the other positions' would be lost"
    ),
}
# Why a policy that leaves a setting out of its `serves` cannot learn under it.
_LACKS: dict[Setting, str] = {
    "arms: any": "it fits a model for each declared arm, and a passing arm would never fill one",
    "per_item": "a fit to the features takes far more outcomes than one item has",
    "arm_features": "it judges an arm by that arm's own outcomes, and would ignore them",
    "positions": "it cannot tell an arm's merit from its position's",
    "actions": "it compares separate arms, and no two actions are the same",
    "learn: early": f"{_DELAY_CURVE}; only a policy that counts by declared arm keeps one",
}


def settings_of(experiment: Experiment) -> list[Setting]:
    """The settings that the experiment uses, of those that may not go together."""
    used: dict[Setting, object] = {
        "features": experiment.features,
        "arms: any": experiment.any_arms,
        "per_item": experiment.per_item,
        "arm_features": experiment.arm_features,
        "positions": experiment.positions > 1,
        "actions": experiment.actions,
        "lock": experiment.lock,
        "learn: early": experiment.reward.learn == "early",
        "learn: on_reward": experiment.reward.learn == "on_reward",
    }
    return [setting for setting in SETTINGS if used[setting]]


def why_no_one_winner(experiment: Experiment) -> str | None:
    """None if one arm, or one action, may be the best for everyone."""
    if experiment.per_item:
        return "each item has its own best arm"
    if experiment.positions > 1:
        return "each page has its own best ranking"
    if experiment.any_arms:
        return "each context brings its own arms"
    if experiment.arm_features and len(experiment.declared_arm_features) < len(experiment.arms):
        return "each context brings its arms' features"
    if experiment.actions and experiment.features:
        return "each context has its own best action"
    return None


def _why_no_limit(experiment: Experiment) -> str | None:
    if experiment.actions:
        return f"since it puts a price on each arm, and {_ONE_ACTION}"
    if experiment.any_arms:
        return "since it learns each arm's cost, and arms that come and go have too few outcomes"
    if experiment.positions > 1:
        return "since an arm's cost would depend on its position"
    return None


def refusal(experiment: Experiment, serves: Collection[Setting]) -> str | None:
    """Why a policy that serves these settings cannot run the experiment, or None if it can."""
    if experiment.goal == "winner" and (cause := why_no_one_winner(experiment)):
        return f"goal: winner needs one arm that can be the best for everyone, but {cause}"
    if experiment.goal == "winner" and experiment.actions:
        return (
            f"goal: winner cannot go with actions: {_ONE_ACTION}, and so no runner-up; "
            "for an earlier verdict, raise min_exploration"
        )
    for name in experiment.limited:
        if cause := _why_no_limit(experiment):
            return f"metrics.{name}.at_most: a limit needs declared arms and one position, {cause}"
    used = settings_of(experiment)
    for (one, other), reason in _CONFLICTS.items():
        if one in used and other in used:
            return f"{one} cannot go with {other}: {reason}"
    for setting in used:
        if setting in _LACKS and setting not in serves:
            is_default = experiment.policy is None or setting == "learn: early"
            cure = "" if is_default else ". Leave the policy out, to get one that can"
            return f"{experiment.policy_name} cannot serve {setting}: {_LACKS[setting]}{cure}"
    return None
