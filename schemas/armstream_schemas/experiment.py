"""An experiment, as its file spells it and as the `experiments` topic stores it."""

from collections import Counter
from collections.abc import Container, Iterable
from functools import cached_property
from heapq import nlargest
from math import inf
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Raw, Struct, field, to_builtins
from msgspec.structs import replace

from armstream_schemas import limits
from armstream_schemas.categories import Added, Extended
from armstream_schemas.experiment_parts import (
    Action,
    Arm,
    Conclusion,
    Duration,
    EncodedFeatures,
    Feature,
    Features,
    Metric,
    MetricName,
    Name,
    Number,
    PerItem,
    RewardSettings,
    Share,
    Stop,
    Void,
    encoded,
    need,
    need_positive,
    vector_length,
)
from armstream_schemas.setting_paths import given_keys
from armstream_schemas.values import value_json

__all__ = [
    "Action",
    "Arm",
    "Conclusion",
    "Experiment",
    "Feature",
    "Features",
    "Metric",
    "Name",
    "Number",
    "PerItem",
    "RewardSettings",
]

Instant = Annotated[int, Meta(ge=0, le=2**53)]
_Counts = dict[str, Annotated[int, Meta(ge=1)]]
_FEATURE_SECTIONS = "features", "arm_features"

# How many numbers a policy gets of a vector. Most cost the square of this, or cross it with arms.
_VECTOR_WIDTH = 32
_VECTOR_WIDTHS = {"diagonal-ucb": 1_024, "kernel-ucb": 128, "linucb": 128}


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
    keep_features: Literal["all", "declared"] = "declared"
    concluded: Conclusion | None = None
    goal: Literal["reward", "winner"] = "reward"
    notice_changes: bool = True
    metrics: Annotated[dict[MetricName, Metric], Meta(max_length=limits.METRICS)] = {}
    resumed: Annotated[dict[str, Instant], Meta(description="Set by `armstream resume`")] = {}
    rollout: Share = 1.0
    voided: Annotated[list[Void], Meta(max_length=limits.VOIDED_PERIODS)] = []
    relearned: Annotated[int, Meta(ge=0, le=2**53, description="Set by `armstream apply`")] = 0
    # For each list that has grown, such as "features.country": its length when the model began.
    first_categories: Annotated[_Counts, Meta(description="Set by `armstream apply`")] = {}

    def __post_init__(self) -> None:
        need(bool(self.arms) != bool(self.actions), "give either arms or actions")
        _distinct("arms", self.arm_names)
        for key in _FEATURE_SECTIONS:
            for name, feature in getattr(self, key).items():
                if isinstance(feature, list):
                    _distinct(f"{key}.{name}", map(str, feature))
        if isinstance(self.policy, dict):
            need(isinstance(self.policy.get("name"), str), "policy: needs a name")
        for key in ("max_age", "half_life", "lock"):
            need_positive(key, getattr(self, key))
        declared = [*self.features.values(), *self.arm_features.values()]
        need(
            sum(map(bool, map(vector_length, declared))) <= limits.VECTORS,
            f"features: at most {limits.VECTORS} may be vectors, those of arms included",
        )
        self._check_arm_features()
        self._check_baseline()
        need(
            sum(nlargest(self.positions, map(len, self.values.values())))
            <= limits.RANKING_VALUE_BYTES,
            f"arms: the values of one ranking could exceed {limits.RANKING_VALUE_BYTES:,} bytes",
        )
        self._check_metrics()
        self._check_shares()

    def _check_shares(self) -> None:
        """Arms that are never in date together do not compete for their minimums."""
        minimums = {arm: least for arm, (least, _) in self.share_bounds.items() if least}
        lifetimes = {arm: self.lifetimes.get(arm, (-inf, inf)) for arm in minimums}
        for moment in {start for start, _ in lifetimes.values()}:
            in_date = (arm for arm, (start, until) in lifetimes.items() if start <= moment < until)
            total = sum(map(minimums.__getitem__, in_date))
            need(total <= 1 + 1e-9, f"arms: their min_share adds up to {total:g}, which is over 1")

    def _check_metrics(self) -> None:
        need("reward" not in self.metrics, "metrics: 'reward' is the objective; use another name")
        for name in self.guards:
            where = "reward" if name == "reward" else f"metrics.{name}"
            need(
                self.holdout > 0,
                f"{where}.guard: needs a holdout to compare with, as in holdout: 0.05",
            )
        for name, weight in self.weights.items():
            need(
                weight > 0 or self.reward.range is not None,
                f"metrics.{name}.weight: it can take the reward below 0; declare reward.range",
            )
            need(
                self.reward.learn != "early" or weight * (self.metrics[name].default or 0) <= 0,
                f"metrics.{name}.default: under learn: early it must not raise the reward",
            )

    def _check_arm_features(self) -> None:
        for name, feature in self.arm_features.items():
            need(
                isinstance(feature, list) or not feature.cycle,
                f"arm_features.{name}: a cycle is the same for every arm; put it under features",
            )
        for arm, features in self.declared_arm_features.items():
            for name in features.keys() - self.arm_features.keys():
                raise ValueError(
                    f"arms: {arm!r} has the feature {name!r}, which arm_features lacks"
                )
            for name, given in features.items():
                length = vector_length(self.arm_features[name])
                need(
                    given is None or (len(given) if isinstance(given, list) else 0) == length,
                    f"arms: the feature {name!r} of {arm!r} must be "
                    + (f"a list of {length:,} numbers" if length else "one value, not a list"),
                )

    def _check_baseline(self) -> None:
        if self.any_arms or self.positions > 1:
            need(
                self.baseline is None,
                "baseline: with arms: any, or positions, it is the order that a context offers",
            )
            return
        if self.arms:
            need(
                self.baseline_arm in self.arm_names,
                f"baseline: {self.baseline!r} is not one of the arms",
            )
            return
        need(
            self.baseline_action.keys() == self.actions.keys(),
            f"baseline: give a value for each action ({', '.join(self.actions)})",
        )
        for name, action in self.actions.items():
            inside = action.min <= self.baseline_action[name] <= action.max
            need(inside, f"baseline.{name}: outside the action's range")

    @cached_property
    def given_keys(self) -> frozenset[str]:
        """The settings that its definition spelt out. The others are defaults."""
        return given_keys(to_builtins(self))

    @cached_property
    def arm_names(self) -> list[str]:
        """The declared arms. There are none with `arms: any`, or with actions."""
        declared = [] if self.any_arms else self.arms
        return [str(arm.name if isinstance(arm, Arm) else arm) for arm in declared]

    @cached_property
    def weights(self) -> dict[str, float]:
        """The metrics that are part of the objective, each with its weight."""
        return {name: metric.weight for name, metric in self.metrics.items() if metric.weight}

    @cached_property
    def limited(self) -> dict[str, Metric]:
        """The metrics that have an `at_most`."""
        return {name: metric for name, metric in self.metrics.items() if metric.at_most}

    @cached_property
    def share_bounds(self) -> dict[str, tuple[float, float]]:
        """`min_share` and `max_share`, for each arm that has either."""
        arms = (arm for arm in self.arms if isinstance(arm, Arm))
        bounds = {str(arm.name): (arm.min_share, arm.max_share) for arm in arms}
        return {arm: pair for arm, pair in bounds.items() if pair != (0, 1)}

    @cached_property
    def guards(self) -> dict[str, float]:
        """By how much each guarded metric, or the "reward", may be worse than the holdout's."""
        margins = {name: metric.guard for name, metric in self.metrics.items()}
        margins["reward"] = self.reward.guard
        return {name: margin for name, margin in margins.items() if margin is not None}

    @cached_property
    def stops(self) -> tuple[Stop, ...]:
        """The guards that have stopped it. Only an experiment from a replica knows of any."""
        return ()

    @cached_property
    def _void_spans(self) -> list[tuple[int, int, str | None]]:
        return [(*void.span, void.arm) for void in self.voided]

    def has_void_within(self, first: int, last: int) -> bool:
        """Whether a decision that was made between these times, or at either, may be void."""
        return any(start <= last and first < until for start, until, _ in self._void_spans)

    def is_void(self, time: float, arms: Container[str]) -> bool:
        """Whether a decision for these arms is in a voided period."""
        return any(
            start <= time < until and (arm is None or arm in arms)
            for start, until, arm in self._void_spans
        )

    def scores_like(self, other: "Experiment") -> bool:
        """Whether both make the same scaled reward of the same events."""
        return (self.reward.bounds, self.weights) == (other.reward.bounds, other.weights)

    def standing(self, stops: Iterable[Stop]) -> tuple[Stop, ...]:
        """Those of a snapshot's stops that have not been resumed."""
        return tuple(stop for stop in stops if self.resumed.get(stop.metric, 0) <= stop.resumed)

    def stopped_by(self, stops: tuple[Stop, ...]) -> "Experiment":
        """A copy that knows of these stops. They are no part of its definition."""
        stopped = replace(self)
        stopped.given_keys, stopped.stops = self.given_keys, stops
        return stopped

    @property
    def vector_width(self) -> int:
        return _VECTOR_WIDTHS.get(self.policy_name, _VECTOR_WIDTH)

    @cached_property
    def category_lists(self) -> dict[str, list[str | int]]:
        """The features that are lists of categories, by a path such as "features.country"."""
        return {
            f"{section}.{name}": feature
            for section in _FEATURE_SECTIONS
            for name, feature in getattr(self, section).items()
            if isinstance(feature, list)
        }

    @cached_property
    def added_categories(self) -> Added:
        """The categories that have been added since its model began."""
        return {
            path: added
            for path, first in self.first_categories.items()
            if (added := self.category_lists.get(path, [])[first:])
        }

    def with_categories(self, added: Added) -> "Experiment":
        """The experiment with these categories added to its first ones, and no others."""
        if added == self.added_categories:
            return self
        sections = {section: dict(getattr(self, section)) for section in _FEATURE_SECTIONS}
        counts = {}
        for path, categories in self.category_lists.items():
            section, _, name = path.partition(".")
            first = categories[: self.first_categories.get(path)]
            sections[section][name] = first + added.get(path, [])
            if added.get(path):
                counts[path] = len(first)
        changed = replace(self, **sections, first_categories=counts)
        changed.given_keys = self.given_keys
        return changed

    def coded(self, section: Literal["features", "arm_features"]) -> Features:
        """Those features as an encoder needs them: a list that has grown says where it did."""
        return {
            name: Extended(feature, self.first_categories[path])
            if (path := f"{section}.{name}") in self.added_categories
            else feature
            for name, feature in getattr(self, section).items()
        }

    @cached_property
    def encoded_features(self) -> EncodedFeatures:
        return encoded(self.coded("features"), self.vector_width)

    @cached_property
    def encoded_arm_features(self) -> EncodedFeatures:
        return encoded(self.coded("arm_features"), self.vector_width)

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
        """When each arm that has dates is eligible."""
        dated = (arm for arm in self.arms if isinstance(arm, Arm) and (arm.start or arm.until))
        return {str(arm.name): arm.lifetime for arm in dated}

    @cached_property
    def values(self) -> dict[str, Raw]:
        """The JSON of each value that an arm declares."""
        valued = (arm for arm in self.arms if isinstance(arm, Arm) and arm.value is not UNSET)
        return {str(arm.name): Raw(value_json(arm.value)) for arm in valued}

    def out_of_date(self, now: int) -> set[str]:
        """The declared arms that are outside their `from` and `until`."""
        return {arm for arm, (start, until) in self.lifetimes.items() if not start <= now < until}

    @property
    def baseline_arm(self) -> str:
        """It is "" where the baseline is the order that a context offers."""
        if self.any_arms or self.positions > 1:
            return ""
        return self.arm_names[0] if self.baseline is None else str(self.baseline)

    @property
    def is_paused(self) -> bool:
        """Whether all get the baseline, because its definition or a guard says so."""
        return self.paused or bool(self.stops)

    @property
    def is_stopped(self) -> bool:
        """Whether the policy decides nothing: all get the baseline, or the winner."""
        return self.is_paused or self.concluded is not None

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
        has_long_vector = max(map(vector_length, self.features.values()), default=0) > _VECTOR_WIDTH
        if has_long_vector and not (self.arm_features or self.any_arms):
            return "diagonal-ucb"
        if self.arm_features or self.positions > 1 or (self.any_arms and self.features):
            return "squarecb"
        return "kernel-ucb" if self.features else "thompson"

    @property
    def policy_options(self) -> dict[str, Any]:
        given = self.policy if isinstance(self.policy, dict) else {}
        return {key: value for key, value in given.items() if key != "name"}


def _distinct(key: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).most_common(1):
        need(count == 1, f"{key}: {name!r} is listed twice")
