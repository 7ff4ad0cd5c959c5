"""An experiment, as its file spells it and as the `experiments` topic stores it."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field, to_builtins

from armstream_schemas import limits
from armstream_schemas.setting_paths import given_keys
from armstream_schemas.times import duration_ms, instant_ms

Name = Annotated[str, Meta(min_length=1, max_length=limits.NAME_CHARS)]
Number = Annotated[float, Meta(ge=-limits.REWARD_SIZE, le=limits.REWARD_SIZE)]
Share = Annotated[float, Meta(ge=0, le=1)]
Duration = Annotated[str, Meta(description="A number and a unit: ms, s, m, h, d or w")]
Date = Annotated[
    str, Meta(description="A date or time, as in 2026-12-01T09:00; UTC unless it has an offset")
]
Categories = Annotated[list[str | int], Meta(min_length=1, max_length=limits.CATEGORIES)]

_LONGEST_DEFAULT_GRACE_MS = 30_000


class Arm(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """An arm that is eligible from `from` up to, but not including, `until`."""

    name: Name | int
    start: Date | None = field(default=None, name="from")
    until: Date | None = None
    features: dict[Name, str | float | bool | None] | None = None

    def __post_init__(self) -> None:
        start, until = self.lifetime
        _need(start < until, "until: must be later than from")

    @property
    def lifetime(self) -> tuple[float, float]:
        return (
            -math.inf if self.start is None else _read("from", instant_ms, self.start),
            math.inf if self.until is None else _read("until", instant_ms, self.until),
        )


class Feature(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A number (`min`, `max`), a hashed category (`buckets`) or a rhythm in time (`cycle`)."""

    min: Number | None = None
    max: Number | None = None
    buckets: Annotated[int, Meta(ge=2, le=limits.CATEGORIES)] | None = None
    cycle: Duration | None = None

    def __post_init__(self) -> None:
        given = [key for key in self.__struct_fields__ if getattr(self, key) is not None]
        _need(
            given in (["min", "max"], ["buckets"], ["cycle"]),
            "a feature is a list of categories, {min, max}, {buckets} or {cycle}",
        )
        if self.min is not None and self.max is not None:
            _need(self.min < self.max, "max: must be above min")
        _positive("cycle", self.cycle)


Features = Annotated[dict[Name, Categories | Feature], Meta(max_length=limits.FEATURES)]


class Action(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """One dimension of a continuous arm. With a `step`, it is `min` plus a multiple of it."""

    min: Number
    max: Number
    step: Annotated[float, Meta(gt=0)] | None = None

    def __post_init__(self) -> None:
        _need(self.min < self.max, "max: must be above min")
        _need((self.step or 0) <= self.max - self.min, "step: must not exceed max - min")


class RewardSettings(Struct, forbid_unknown_fields=True, frozen=True):
    """How rewards become an outcome. A pending decision keeps those it was made under."""

    window: Duration = "10m"
    grace: Duration | None = None
    default: Number | None = 0.0
    range: tuple[Number, Number] | None = None
    combine: Literal["first", "last", "sum", "max"] = "first"
    learn: Literal["at_close", "on_reward", "early"] = "at_close"
    needs_shown: bool = False
    by_unit: Literal["first", "last"] | None = None

    def __post_init__(self) -> None:
        _positive("window", self.window)
        _read("grace", duration_ms, self.grace or "0s")
        low, high = self.bounds
        _need(low < high, "range: the lower end comes first, as in [0, 500]")
        if self.range is None:
            _need(low <= (self.default or 0) <= high, "default: outside [0, 1]; declare a range")
        if self.learn == "on_reward":
            _need(
                self.combine == "first" and self.default is None,
                "learn: on_reward needs combine: first and default: null",
            )
        if self.learn == "early":
            _need(
                self.default is not None and self.default <= low and not self.needs_shown,
                "learn: early needs a default at the range's lower end, and needs_shown: false",
            )

    @property
    def window_ms(self) -> int:
        return duration_ms(self.window)

    @property
    def grace_ms(self) -> int:
        if self.grace is None:
            return min(self.window_ms // 10, _LONGEST_DEFAULT_GRACE_MS)
        return duration_ms(self.grace)

    @property
    def bounds(self) -> tuple[float, float]:
        """The rewards that scale to 0 and to 1."""
        return self.range or (0.0, 1.0)


class PerItem(Struct, forbid_unknown_fields=True, frozen=True):
    """An item is forgotten when it has been quiet this long, or is the quietest of too many."""

    forget_after: Duration = "30d"
    max_items: Annotated[int, Meta(ge=1, le=limits.ITEMS)] = 1_000_000

    def __post_init__(self) -> None:
        _positive("forget_after", self.forget_after)


class Conclusion(Struct, forbid_unknown_fields=True, frozen=True):
    """Set by `armstream conclude`. The winner is an arm, or an action."""

    winner: Name | dict[str, Number]
    time: Date


class Experiment(Struct, forbid_unknown_fields=True, dict=True):
    """One bandit problem. Treat it as immutable; `msgspec.structs.replace` makes a changed copy."""

    arms: Annotated[list[Name | int | Arm], Meta(max_length=limits.ARMS)] | Literal["any"] = []
    actions: Annotated[dict[Name, Action], Meta(max_length=limits.ACTIONS)] = {}
    features: Features = {}
    policy: Name | dict[str, Any] | None = None
    reward: RewardSettings = field(default_factory=RewardSettings)
    min_exploration: Share = 0.01
    max_age: Duration | None = None
    baseline: Name | int | dict[str, Number] | None = None
    holdout: Annotated[float, Meta(ge=0, lt=1)] = 0.0
    paused: bool = False
    half_life: Duration | None = None
    lock: Duration | None = None
    epoch: Annotated[int, Meta(ge=0, le=2**53, description="Set by `armstream apply`")] = 0
    per_item: bool | PerItem = False
    arm_features: Features = {}
    positions: Annotated[int, Meta(ge=1, le=limits.POSITIONS)] = 1
    holdout_group: Name | None = None
    keep_features: Literal["all", "declared"] = "all"
    concluded: Conclusion | None = None

    def __post_init__(self) -> None:
        _need(bool(self.arms) != bool(self.actions), "give either arms or actions")
        _distinct("arms", self.arm_names)
        for key in ("features", "arm_features"):
            for name, feature in getattr(self, key).items():
                if isinstance(feature, list):
                    _distinct(f"{key}.{name}", map(str, feature))
        if isinstance(self.policy, dict):
            _need(isinstance(self.policy.get("name"), str), "policy: needs a name")
        for key in ("max_age", "half_life", "lock"):
            _positive(key, getattr(self, key))
        self._check_shape()
        self._check_baseline()

    def _check_shape(self) -> None:
        """What no policy can serve. Each policy refuses more, in its `resolve`."""
        is_ranking = self.positions > 1
        _need(
            not (self.actions and (self.per_item or self.arm_features or is_ranking)),
            "per_item, arm_features and positions need arms, not actions",
        )
        _need(
            not (self.lock and (is_ranking or self.arm_features)),
            "lock: holds one arm's name, so it cannot go with positions or arm_features",
        )
        _need(
            not is_ranking or self.reward.learn == "at_close",
            "reward.learn: a ranking's positions are learned together, at_close",
        )
        for name, feature in self.arm_features.items():
            _need(
                isinstance(feature, list) or not feature.cycle,
                f"arm_features.{name}: a cycle is the same for every arm; put it under features",
            )
        for arm, features in self.declared_arm_features.items():
            for name in features.keys() - self.arm_features.keys():
                raise ValueError(
                    f"arms: {arm!r} has the feature {name!r}, which arm_features lacks"
                )

    def _check_baseline(self) -> None:
        if self.any_arms or self.positions > 1:
            _need(
                self.baseline is None,
                "baseline: with arms: any, or positions, it is the order that a context offers",
            )
            return
        if self.arms:
            _need(
                self.baseline_arm in self.arm_names,
                f"baseline: {self.baseline!r} is not one of the arms",
            )
            return
        _need(
            self.baseline_action.keys() == self.actions.keys(),
            f"baseline: give a value for each action ({', '.join(self.actions)})",
        )
        for name, action in self.actions.items():
            inside = action.min <= self.baseline_action[name] <= action.max
            _need(inside, f"baseline.{name}: outside the action's range")

    @cached_property
    def given_keys(self) -> frozenset[str]:
        """The settings that its definition spelt out. The others are defaults."""
        return given_keys(to_builtins(self))

    @cached_property
    def arm_names(self) -> list[str]:
        """The declared arms. There are none with `arms: any`, or with actions."""
        declared = [] if self.any_arms else self.arms
        return [str(arm.name if isinstance(arm, Arm) else arm) for arm in declared]

    @property
    def any_arms(self) -> bool:
        return self.arms == "any"

    @property
    def needs_offers(self) -> bool:
        """Whether it is more than one choice among declared arms, or of an action."""
        return bool(self.any_arms or self.per_item or self.arm_features) or self.positions > 1

    @property
    def item_settings(self) -> PerItem | None:
        return PerItem() if self.per_item is True else self.per_item or None

    @cached_property
    def declared_arm_features(self) -> dict[str, dict[str, Any]]:
        return {
            str(it.name): it.features for it in self.arms if isinstance(it, Arm) and it.features
        }

    @cached_property
    def lifetimes(self) -> dict[str, tuple[float, float]]:
        """When each arm that was written as a mapping is eligible."""
        return {str(arm.name): arm.lifetime for arm in self.arms if isinstance(arm, Arm)}

    @property
    def baseline_arm(self) -> str:
        """It is "" where the baseline is the order that a context offers."""
        if self.any_arms or self.positions > 1:
            return ""
        return self.arm_names[0] if self.baseline is None else str(self.baseline)

    @property
    def is_stopped(self) -> bool:
        """Whether the policy decides nothing: all get the baseline, or the winner."""
        return self.paused or self.concluded is not None

    @property
    def outcome_bounds(self) -> tuple[float, float]:
        """The range of an outcome's reward, which for a ranking is a sum over its positions."""
        low, high = self.reward.bounds
        return min(low, low * self.positions), max(high, high * self.positions)

    @property
    def baseline_action(self) -> dict[str, float]:
        return self.baseline if isinstance(self.baseline, dict) else {}

    @property
    def policy_name(self) -> str:
        given = self.policy["name"] if isinstance(self.policy, dict) else self.policy
        name = str(given or self.default_policy).lower()
        # Plain Thompson sampling has one fixed list of arms. This is its form for the others.
        return (
            "pooled-thompson" if name == "thompson" and (self.per_item or self.any_arms) else name
        )

    @property
    def default_policy(self) -> str:
        if self.actions:
            return "ucb-tree"
        if self.per_item:
            return "thompson"
        if self.arm_features or self.positions > 1 or (self.any_arms and self.features):
            return "squarecb"
        return "kernel-ucb" if self.features else "thompson"

    @property
    def policy_options(self) -> dict[str, Any]:
        given = self.policy if isinstance(self.policy, dict) else {}
        return {key: value for key, value in given.items() if key != "name"}


def _need(holds: bool, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def _read(key: str, parse: Callable[[str], int], text: str) -> int:
    try:
        return parse(text)
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from None


def _positive(key: str, duration: str | None) -> None:
    _need(duration is None or _read(key, duration_ms, duration) > 0, f"{key}: must be above zero")


def _distinct(key: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).most_common(1):
        _need(count == 1, f"{key}: {name!r} is listed twice")
