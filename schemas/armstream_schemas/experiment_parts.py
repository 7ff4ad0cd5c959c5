"""The parts of an experiment that can be checked by themselves: arms, features and rewards."""

import math
from collections.abc import Callable
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, field

from armstream_schemas import limits
from armstream_schemas.spend import is_period
from armstream_schemas.times import duration_ms, instant_ms
from armstream_schemas.values import value_json

Name = Annotated[str, Meta(min_length=1, max_length=limits.NAME_CHARS)]
MetricName = Annotated[str, Meta(min_length=1, max_length=limits.METRIC_NAME_CHARS)]
Number = Annotated[float, Meta(ge=-limits.REWARD_SIZE, le=limits.REWARD_SIZE)]
Share = Annotated[float, Meta(ge=0, le=1)]
Margin = Annotated[float, Meta(ge=0, le=limits.REWARD_SIZE)]
Duration = Annotated[str, Meta(description="A number and a unit: ms, s, m, h, d or w")]
Date = Annotated[
    str, Meta(description="A date or time, as in 2026-12-01T09:00; UTC unless it has an offset")
]
Categories = Annotated[list[str | int], Meta(min_length=1, max_length=limits.CATEGORIES)]
Combine = Literal["first", "last", "sum", "max"]

_LONGEST_DEFAULT_GRACE_MS = 30_000


class Arm(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """An arm that is eligible from `from` up to, but not including, `until`.

    Its `value` is any JSON, and comes back on its decisions. While it is eligible, it gets at least
    `min_share` and at most `max_share` of each decision's probability.
    """

    name: Name | int
    start: Date | None = field(default=None, name="from")
    until: Date | None = None
    features: dict[Name, str | float | bool | list[float] | None] | None = None
    value: Any = UNSET
    min_share: Share = 0.0
    max_share: Annotated[float, Meta(gt=0, le=1)] = 1.0

    def __post_init__(self) -> None:
        if self.value is not UNSET:
            value_json(self.value)
        start, until = self.lifetime
        need(start < until, "until: must be later than from")
        need(self.min_share <= self.max_share, "min_share: must not exceed max_share")

    @property
    def lifetime(self) -> tuple[float, float]:
        return (
            -math.inf if self.start is None else _read("from", instant_ms, self.start),
            math.inf if self.until is None else _read("until", instant_ms, self.until),
        )


class Feature(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A number (`min`, `max`), a hashed category (`buckets`) or a rhythm in time (`cycle`).

    With `vector`, it is a list of so many numbers, such as an embedding.
    """

    min: Number | None = None
    max: Number | None = None
    buckets: Annotated[int, Meta(ge=2, le=limits.CATEGORIES)] | None = None
    cycle: Duration | None = None
    vector: Annotated[int, Meta(ge=2, le=limits.VECTOR_LENGTH)] | None = None

    def __post_init__(self) -> None:
        given = [key for key in self.__struct_fields__ if getattr(self, key) is not None]
        need(
            given in (["min", "max"], ["buckets"], ["cycle"], ["vector"]),
            "a feature is a list of categories, {min, max}, {buckets}, {cycle} or {vector}",
        )
        if self.min is not None and self.max is not None:
            need(self.min < self.max, "max: must be above min")
        need_positive("cycle", self.cycle)


Features = Annotated[dict[Name, Categories | Feature], Meta(max_length=limits.FEATURES)]
# The name and the declaration of the feature behind each number of an encoded row.
EncodedFeatures = list[tuple[str, Categories | Feature]]


def vector_length(feature: Categories | Feature) -> int:
    """It is 0 for any other kind of feature."""
    return 0 if isinstance(feature, list) else feature.vector or 0


def encoded(features: Features, vector_width: int) -> EncodedFeatures:
    """A vector takes up to `vector_width` numbers of a row, and any other feature takes one."""
    return [
        (name, feature)
        for name, feature in features.items()
        for _ in range(min(vector_length(feature), vector_width) or 1)
    ]


class Action(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """One dimension of a continuous arm. With a `step`, it is `min` plus a multiple of it."""

    min: Number
    max: Number
    step: Annotated[float, Meta(gt=0)] | None = None

    def __post_init__(self) -> None:
        need(self.min < self.max, "max: must be above min")
        need((self.step or 0) <= self.max - self.min, "step: must not exceed max - min")


class RewardSettings(Struct, forbid_unknown_fields=True, frozen=True):
    """How rewards become an outcome. A pending decision keeps those it was made under."""

    window: Duration = "10m"
    grace: Duration | None = None
    default: Number | None = 0.0
    range: tuple[Number, Number] | None = None
    combine: Combine = "first"
    learn: Literal["at_close", "on_reward", "early"] = "at_close"
    needs_shown: bool = False
    by_unit: Literal["first", "last"] | None = None
    guard: Margin | None = None

    def __post_init__(self) -> None:
        need_positive("window", self.window)
        _read("grace", duration_ms, self.grace or "0s")
        low, high = self.bounds
        need(low < high, "range: the lower end comes first, as in [0, 500]")
        if self.range is None:
            need(low <= (self.default or 0) <= high, "default: outside [0, 1]; declare a range")
        if self.learn == "on_reward":
            need(
                self.combine == "first" and self.default is None,
                "learn: on_reward needs combine: first and default: null",
            )
        if self.learn == "early":
            need(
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

    def scaled(self, reward: float) -> float:
        """A reward's place in the range, clipped to [0, 1]."""
        low, high = self.bounds
        return min(max((reward - low) / (high - low), 0.0), 1.0)


class Metric(Struct, forbid_unknown_fields=True, frozen=True, omit_defaults=True):
    """A number that reward events carry beside the reward, such as a cost or a refund.

    An outcome's reward includes it `weight` times. With `default: null`, a decision that was sent
    no value is left out of its mean. A `guard` stops the experiment once the mean is surely worse
    than the holdout's by more than that. `at_most` limits its mean for a decision, or with `per`
    its total in each period.
    """

    weight: Number = 0.0
    combine: Combine = "sum"
    default: Number | None = 0.0
    better: Literal["higher", "lower"] = "higher"
    guard: Margin | None = None
    at_most: Annotated[float, Meta(gt=0, le=limits.REWARD_SIZE)] | None = None
    per: Duration | None = None

    def __post_init__(self) -> None:
        if self.per is not None:
            need(self.at_most is not None, "per: is the period of a limit; give at_most too")
            need(
                is_period(_read("per", duration_ms, self.per)),
                "per: periods are counted from midnight UTC, so give whole days, "
                "or whole minutes that divide a day, as in 1w, 1d, 6h or 15m",
            )

    @property
    def period_ms(self) -> int:
        """It is 0 with no `per`."""
        return duration_ms(self.per) if self.per else 0


class Stop(Struct, frozen=True):
    """A guard's finding that a metric, or the "reward", is surely worse. Times are Unix ms.

    It stands until the guard is resumed at a later time than `resumed`, when its evidence began.
    """

    metric: str
    time: int
    resumed: int
    guard: float
    policy_mean: float
    holdout_mean: float


class PerItem(Struct, forbid_unknown_fields=True, frozen=True):
    """An item is forgotten when it has been quiet this long, or is the quietest of too many."""

    forget_after: Duration = "30d"
    max_items: Annotated[int, Meta(ge=1, le=limits.ITEMS)] = 1_000_000

    def __post_init__(self) -> None:
        need_positive("forget_after", self.forget_after)


class Conclusion(Struct, forbid_unknown_fields=True, frozen=True):
    """Set by `armstream conclude`. The winner is an arm, or an action."""

    winner: Name | dict[str, Number]
    time: Date


class Void(Struct, forbid_unknown_fields=True, frozen=True, omit_defaults=True):
    """Set by `armstream void`: decisions from `from` up to, but not including, `until`.

    With an `arm`, it is only those that served that arm, in any position.
    """

    start: Date = field(name="from")
    until: Date
    arm: Name | None = None

    def __post_init__(self) -> None:
        start, until = self.span
        need(start < until, "until: must be later than from")

    @property
    def span(self) -> tuple[int, int]:
        return _read("from", instant_ms, self.start), _read("until", instant_ms, self.until)


def need(holds: bool, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def need_positive(key: str, duration: str | None) -> None:
    need(duration is None or _read(key, duration_ms, duration) > 0, f"{key}: must be above zero")


def _read(key: str, parse: Callable[[str], int], text: str) -> int:
    try:
        return parse(text)
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from None
