"""A source: a topic that exists already, and how its records become rewards or contexts."""

import re
from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta, Struct

from armstream_schemas import limits
from armstream_schemas.experiment import Name, Number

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
    reward: Expression | Number
    # JMESPath has no arithmetic. This turns cents into euros, or a refund into a loss.
    scale: Number = 1.0
    arm: Expression | None = None
    reward_id: Expression | None = None
    time: Expression | None = None

    def __post_init__(self) -> None:
        if (self.id is None) == (self.unit is None):
            raise ValueError("give either id or unit")
        if len(set(self.experiments)) < len(self.experiments):
            raise ValueError("experiments: one is listed twice")
        # The file's scalars are read as text, and no JMESPath looks like a number.
        if isinstance(self.reward, str) and _NUMBER.fullmatch(self.reward):
            self.reward = float(self.reward)
            if abs(self.reward) > limits.REWARD_SIZE:
                raise ValueError(f"reward: beyond ±{limits.REWARD_SIZE:g}")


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
        given = {"where": self.where}
        for key in ("id", "unit", "reward", "arm", "reward_id", "time"):
            given[f"rewards.{key}"] = getattr(self.rewards, key, None)
        for key in ("id", "unit", "item", "arms"):
            given[f"contexts.{key}"] = getattr(self.contexts, key, None)
        for name, text in self.contexts.features.items() if self.contexts else ():
            given[f"contexts.features.{name}"] = text
        return ((place, text) for place, text in given.items() if isinstance(text, str))
