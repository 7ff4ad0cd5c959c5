"""One logged outcome, and which of a log's columns hold its parts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

from msgspec import Struct

from armstream_producers.csv.sheet import Sheet
from armstream_producers.csv.values import same_name
from armstream_schemas import ArmstreamError, Feature, limits

# The parts of an outcome whose column can be named, with the names that it has otherwise.
_USUAL_NAMES = {
    "arm": ("arm",),
    "reward": ("reward",),
    "probability": ("probability", "propensity", "propensity_score"),
    "time": ("time", "timestamp"),
}
_OTHER_PARTS = ("features", "action", "arms", "experiment", "epoch", "reason", "status", "mixed")
_LAST_TIME = 2**53
# A probability of 1 that was added up in single precision can be this much larger.
_ROUNDING = 1e-5


@dataclass(frozen=True)
class Columns:
    """None means the name that an outcome uses."""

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
        names = [getattr(self, kind) or kind for kind in _USUAL_NAMES]
        if len(set(names)) < len(names):
            raise ArmstreamError("the arm, reward, probability and time need a column each")

    def find(self, sheet: Sheet, part: str) -> str | None:
        """The column of a part of an outcome. Raises ArmstreamError if a named one is absent."""
        named = {it: sheet.column(name) for it in _USUAL_NAMES if (name := getattr(self, it))}
        if part in named:
            return named[part]
        # After --arm-column status, that column is not also an outcome's status.
        found = sheet.find(*_USUAL_NAMES.get(part, [part]))
        return None if found in named.values() else found

    def uses(self, column: str) -> bool:
        """Whether a column of this name can hold a part of an outcome."""
        named = [getattr(self, part) or "" for part in _USUAL_NAMES]
        names = chain(named, *_USUAL_NAMES.values(), _OTHER_PARTS, self.features, self.actions)
        nested = column.lower().startswith(("features.", "action."))
        return nested or same_name(column) in map(same_name, names)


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
    # The id was also served another arm.
    mixed: bool = False

    def __post_init__(self) -> None:
        if not abs(self.reward or 0) <= limits.REWARD_SIZE:
            raise ValueError(f"the reward {self.reward} is not within ±{limits.REWARD_SIZE:g}")
        if self.probability is not None:
            if not 1e-100 < self.probability <= 1 + _ROUNDING:
                raise ValueError(
                    f"the probability {self.probability:.9g} is not above 0 and at most 1"
                )
            self.probability = min(self.probability, 1.0)
        if not 0 <= (self.time or 0) < _LAST_TIME:
            raise ValueError(f"the time {self.time} is not in Unix milliseconds")
        if len(self.arm) > limits.NAME_CHARS:
            raise ValueError(f"the arm's name is over {limits.NAME_CHARS} characters long")
        drawn = self.reason in (None, "policy") and not self.action
        if drawn and self.arms is not None and self.arm not in self.arms:
            raise ValueError(f"the arm {self.arm!r} is not among the row's eligible arms")
