"""One logged outcome, and which of a log's columns hold its parts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from msgspec import Struct

from armstream_schemas import ArmstreamError, Feature, limits

_LAST_TIME = 2**53


@dataclass(frozen=True)
class Columns:
    """None means the name that an outcome uses."""

    NAMED: ClassVar = ("arm", "reward", "probability", "time")

    arm: str | None = None
    reward: str | None = None
    probability: str | None = None
    time: str | None = None
    read_probabilities: bool = True
    # Each feature's declaration, or None if it is to be inferred.
    features: Mapping[str, list[str | int] | Feature | None] = field(default_factory=dict)
    # The names that arms, or actions, are expected to have.
    arms: Sequence[str] = ()
    actions: Sequence[str] = ()

    def __post_init__(self) -> None:
        names = [getattr(self, kind) or kind for kind in self.NAMED]
        if len(set(names)) < len(names):
            raise ArmstreamError("the arm, reward, probability and time need a column each")


class LoggedOutcome(Struct, gc=False, kw_only=True):
    """Raises ValueError for values that no log can have. With continuous arms, the arm is ""."""

    arm: str
    reward: float | None
    probability: float | None = None
    action: dict[str, float] | None = None
    time: float | None = None
    # A JSON object, or empty.
    features: bytes = b""
    arms: tuple[str, ...] | None = None
    experiment: str | None = None
    epoch: int | None = None
    reason: str | None = None
    status: str | None = None

    def __post_init__(self) -> None:
        if not abs(self.reward or 0) <= limits.REWARD_SIZE:
            raise ValueError(f"the reward {self.reward} is not within ±{limits.REWARD_SIZE:g}")
        if self.probability is not None and not 1e-100 < self.probability <= 1 + 1e-9:
            raise ValueError(f"the probability {self.probability:g} is not above 0 and at most 1")
        if not 0 <= (self.time or 0) < _LAST_TIME:
            raise ValueError(f"the time {self.time} is not in Unix milliseconds")
        if len(self.arm) > limits.NAME_CHARS:
            raise ValueError(f"the arm's name is over {limits.NAME_CHARS} characters long")
        drawn = self.reason in (None, "policy") and not self.action
        if drawn and self.arms is not None and self.arm not in self.arms:
            raise ValueError(f"the arm {self.arm!r} is not among the row's eligible arms")
