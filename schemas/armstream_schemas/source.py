"""A source: a topic that exists already, and how its records become rewards or contexts."""

import re
from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta, Struct

from armstream_schemas import limits
from armstream_schemas.experiment_parts import MetricName, Name, Number

Expression = Annotated[
    str, Meta(min_length=1, max_length=limits.EXPRESSION_CHARS, description="JMESPath")
]
Format = Literal["json", "avro", "protobuf"]

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


class RewardMapping(Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    """Each record is a reward for each of the experiments. It names a decision's id, or a unit."""

    experiments: Annotated[list[Name], Meta(min_length=1, max_length=limits.SOURCE_EXPERIMENTS)]
    id: Expression | None = None
    unit: Expression | None = None
    reward: Expression | Number | None = None
    # JMESPath has no arithmetic. This turns cents into euros, or a refund into a loss. A number
    # is for the reward, and a mapping has one for "reward" or for a metric.
    scale: Number | dict[MetricName, Number] = 1.0
    arm: Expression | None = None
    reward_id: Expression | None = None
    time: Expression | None = None
    metrics: Annotated[dict[MetricName, Expression | Number], Meta(max_length=limits.METRICS)] = {}

    def __post_init__(self) -> None:
        if (self.id is None) == (self.unit is None):
            raise ValueError("give either id or unit")
        if len(set(self.experiments)) < len(self.experiments):
            raise ValueError("experiments: one is listed twice")
        if self.reward is None and not self.metrics:
            raise ValueError("needs the key 'reward', or 'metrics'")
        self.reward = None if self.reward is None else _number_or_text("reward", self.reward)
        self.metrics = {
            name: _number_or_text(f"metrics: {name!r}", given)
            for name, given in self.metrics.items()
        }
        mapped = [*self.metrics, *["reward"] * (self.reward is not None)]
        for name in self.scales.keys() - mapped:
            example = f"scale: {{{mapped[0]}: 0.01}}"
            raise ValueError(f"scale: it is for {name!r}, which is not mapped; write {example}")

    @property
    def scales(self) -> dict[str, float]:
        """What the reward, under the name "reward", and each metric are multiplied by, if not 1."""
        given = self.scale if isinstance(self.scale, dict) else {"reward": self.scale}
        return {name: scale for name, scale in given.items() if scale != 1}


def _number_or_text(place: str, given: str | float) -> str | float:
    """The file's scalars are read as text, and no JMESPath looks like a number."""
    if not (isinstance(given, str) and _NUMBER.fullmatch(given)):
        return given
    if abs(number := float(given)) > limits.REWARD_SIZE:
        raise ValueError(f"{place}: beyond ±{limits.REWARD_SIZE:g}")
    return number


class ContextMapping(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """Each record asks the experiment for a decision."""

    experiment: Name
    id: Expression
    unit: Expression | None = None
    item: Expression | None = None
    arms: Expression | None = None
    features: Annotated[dict[Name, Expression], Meta(max_length=limits.FEATURES)] = {}


class Source(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A topic of another application. Records for which `where` is false are passed over."""

    topic: Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]{1,249}$")]
    format: Format = "json"
    start: Literal["latest", "earliest"] = "latest"
    where: Expression | None = None
    rewards: RewardMapping | None = None
    contexts: ContextMapping | None = None

    def __post_init__(self) -> None:
        if (self.rewards is None) == (self.contexts is None):
            raise ValueError("give either rewards or contexts; two sources may read one topic")

    @property
    def experiments(self) -> list[str]:
        if self.contexts:
            return [self.contexts.experiment]
        return self.rewards.experiments if self.rewards else []

    def expressions(self) -> Iterator[tuple[str, str]]:
        """Each JMESPath, after its place in the definition."""
        given: dict[str, str | float | None] = {"where": self.where}
        for key in ("id", "unit", "reward", "arm", "reward_id", "time"):
            given[f"rewards.{key}"] = getattr(self.rewards, key, None)
        for name, metric in self.rewards.metrics.items() if self.rewards else ():
            given[f"rewards.metrics.{name}"] = metric
        for key in ("id", "unit", "item", "arms"):
            given[f"contexts.{key}"] = getattr(self.contexts, key, None)
        for name, text in self.contexts.features.items() if self.contexts else ():
            given[f"contexts.features.{name}"] = text
        return ((place, text) for place, text in given.items() if isinstance(text, str))
