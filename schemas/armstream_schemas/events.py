"""The events on the public topics. Each is UTF-8 JSON, and times are Unix milliseconds."""

from typing import Any, Literal

from msgspec import Struct

Reason = Literal["policy", "holdout", "locked", "paused", "concluded", "substitute", "excluded"]
Status = Literal["rewarded", "defaulted", "not_shown"]
DeadLetterReason = Literal[
    "malformed",
    "too_large",
    "unknown_experiment",
    "no_eligible_arm",
    "expired",
    "out_of_range",
    "late",
    "unmatched",
    "overloaded",
]


class OfferedArm(Struct, omit_defaults=True, gc=False):
    """An arm that a context offers, with the features that `arm_features` declares."""

    name: str | int
    features: dict[str, Any] | None = None


class Placement(Struct, omit_defaults=True, gc=False):
    """One position of a ranking. Its probability is given the positions above it."""

    arm: str
    probability: float
    value: Any = None


class PlacementOutcome(Struct, omit_defaults=True, gc=False):
    """One position of a ranking, with its combined reward and metrics."""

    arm: str
    probability: float
    reward: float | None
    shown: bool = True
    metrics: dict[str, float | None] | None = None


class Decided(Struct, omit_defaults=True, gc=False):
    """What an application decided for a context by itself. `arms` are those it chose from."""

    time: int
    arm: str | int | None = None
    probability: float | None = None
    action: dict[str, float] | None = None
    density: float | None = None
    reason: Reason | None = "policy"
    epoch: int | None = None
    model: int | None = 0
    arms: list[str | int] | None = None
    ranking: list[Placement] | None = None


class Context(Struct, omit_defaults=True, gc=False):
    """A request for a decision, or with `decision`, the record of one that was made elsewhere.

    An integer id, unit, item or arm means its decimal text.
    """

    id: str | int
    experiment: str
    features: dict[str, Any] | None = None
    arms: list[str | int | OfferedArm] | None = None
    unit: str | int | None = None
    meta: Any = None
    decision: Decided | None = None
    item: str | int | None = None


class Decision(Struct, omit_defaults=True, gc=False, kw_only=True):
    """The answer to a context: an arm and its probability, or an action and its density.

    With `positions`, the arm is the first of the `ranking`. `value` is the arm's, if it has one.
    """

    id: str
    experiment: str
    arm: str | None = None
    probability: float | None = None
    action: dict[str, float] | None = None
    density: float | None = None
    reason: Reason
    epoch: int
    model: int
    time: int
    repeat: bool = False
    locked_until: int | None = None
    meta: Any = None
    item: str | None = None
    ranking: list[Placement] | None = None
    value: Any = None


class Truth(Struct, omit_defaults=True, gc=False):
    """What only a simulation knows, in the reward's own units."""

    mean: float
    best_mean: float
    best_reward: float | None = None


class Reward(Struct, omit_defaults=True, gc=False):
    """What followed a decision. It needs `experiment`, and any of `reward`, `metrics` and `shown`.

    It names the decision's `id` or, under `reward.by_unit`, a `unit`. In a ranking, `arm` says
    which position it is for.
    """

    id: str | int | None = None
    experiment: str = ""
    reward: float | bool | str | None = None
    reward_id: str | int | None = None
    time: int | float | None = None
    shown: bool | None = None
    truth: Truth | None = None
    # With `shown: false`: one request for this id went unanswered. Others may have been answered.
    fallback: bool | None = None
    unit: str | int | None = None
    arm: str | int | None = None
    metrics: dict[str, float | bool | str | None] | None = None


class Outcome(Struct, omit_defaults=True, gc=False, kw_only=True):
    """A decision with its combined reward, written once when its window closes."""

    id: str
    experiment: str
    arm: str | None = None
    probability: float | None = None
    action: dict[str, float] | None = None
    density: float | None = None
    reason: Reason
    epoch: int
    model: int
    time: int
    features: Any = None
    reward: float | None
    status: Status
    delay_ms: int | None = None
    unit: str | None = None
    arms: list[str] | None = None
    meta: Any = None
    truth: Truth | None = None
    # The id was also served another arm, so its reward teaches nothing.
    mixed: bool = False
    item: str | None = None
    # The features that the context gave for its arms, by arm.
    arm_features: dict[str, Any] | None = None
    # With a ranking, `reward` is the sum of its positions'.
    ranking: list[PlacementOutcome] | None = None
    # Each metric that the decision was made under. `reward` includes each times its weight.
    metrics: dict[str, float | None] | None = None
    weights: dict[str, float] | None = None


class DeadLetter(Struct, omit_defaults=True, gc=False, kw_only=True):
    """An input record that was not used, and why. `truncated` marks a payload that is not whole.

    It was cut to fit, or to leave out features that may be undeclared.
    A record of a `source` may be private, so its payload is left out.
    """

    reason: DeadLetterReason
    detail: str
    id: str | None = None
    experiment: str | None = None
    topic: str
    partition: int
    offset: int
    payload_base64: str
    truncated: bool = False
    source: str | None = None
