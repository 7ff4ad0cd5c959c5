"""One logged outcome."""

from collections.abc import Iterator

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from armstream_schemas import limits

_LAST_TIME = 2**53
# A probability of 1 that was added up in single precision can be this much larger.
_ROUNDING = 1e-5
_read_by_arm = msgspec.json.Decoder(dict[str, Raw]).decode


class Placed(Struct, gc=False):
    """One position of a logged ranking. Its probability is given the positions above it."""

    arm: str
    reward: float | None
    probability: float | None = None
    shown: bool = True
    metrics: dict[str, float | None] | None = None

    def __post_init__(self) -> None:
        _check_choice(self)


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
    id: str | None = None
    item: str | None = None
    # A log has whole rankings, or a row for each position. Positions count from 0.
    ranking: tuple[Placed, ...] | None = None
    position: int | None = None
    # A log has the features of all offered arms, as JSON objects by arm, or else an object for
    # each arm that the row played.
    arm_features: bytes = b""
    own_features: tuple[bytes, ...] = ()
    # The reward includes each metric times its weight.
    metrics: dict[str, float | None] | None = None
    weights: dict[str, float | None] | None = None

    def __post_init__(self) -> None:
        _check_choice(self)
        if not 0 <= (self.time or 0) < _LAST_TIME:
            raise ValueError(f"the time {self.time} is not in Unix milliseconds")
        if self.item and len(self.item.encode(errors="replace")) > limits.ID_BYTES:
            raise ValueError(f"the item is longer than {limits.ID_BYTES} bytes")
        self.check_arms()

    def check_arms(self) -> None:
        played = self.played
        if len(set(played)) < len(played):
            raise ValueError("the ranking has an arm twice")
        if self.reason in (None, "policy") and not self.action and self.arms is not None:
            for arm in played:
                if arm not in self.arms:
                    raise ValueError(f"the arm {arm!r} is not among the row's eligible arms")

    @property
    def shown(self) -> bool:
        return self.status != "not_shown"

    @property
    def played(self) -> list[str]:
        return [it.arm for it in self.ranking] if self.ranking else [self.arm]

    def features_by_arm(self) -> dict[str, Raw]:
        if self.own_features:
            own = zip(self.played, self.own_features, strict=False)
            return {arm: Raw(it) for arm, it in own if it}
        return _read_by_arm(self.arm_features) if self.arm_features else {}

    def by_position(self) -> Iterator["LoggedOutcome"]:
        """A row for each arm that was placed, with that arm's reward and features alone."""
        if not (self.ranking or self.arm_features):
            yield self
            return
        features = self.features_by_arm()
        placed = self.ranking or [Placed(self.arm, self.reward, self.probability)]
        for position, it in enumerate(placed, self.position or 0):
            yield replace(
                self,
                arm=it.arm,
                reward=it.reward,
                probability=it.probability,
                status=self.status if it.shown else "not_shown",
                ranking=None,
                position=position,
                arm_features=b"",
                own_features=(bytes(features[it.arm]),) if it.arm in features else (),
            )


def _check_choice(it: Placed | LoggedOutcome) -> None:
    if not abs(it.reward or 0) <= limits.REWARD_SIZE:
        raise ValueError(f"the reward {it.reward} is not within ±{limits.REWARD_SIZE:g}")
    if it.probability is not None:
        if not 1e-100 < it.probability <= 1 + _ROUNDING:
            raise ValueError(f"the probability {it.probability:.9g} is not above 0 and at most 1")
        it.probability = min(it.probability, 1.0)
    if len(it.arm) > limits.NAME_CHARS:
        raise ValueError(f"the arm's name is over {limits.NAME_CHARS} characters long")
