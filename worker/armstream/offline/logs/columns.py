"""Which of a log's columns hold the parts of an outcome."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from armstream.csv.sheet import Sheet
from armstream.csv.values import same_name
from armstream_schemas import ArmstreamError, Experiment, Feature

# Each feature's declaration, or None if it is to be inferred.
Wanted = Mapping[str, list[str | int] | Feature | None]

# The parts of an outcome whose column can be named, with the names that it has otherwise.
_USUAL_NAMES = {
    "arm": ("arm",),
    "reward": ("reward",),
    "probability": ("probability", "propensity", "propensity_score"),
    "time": ("time", "timestamp"),
}
# Any log may have columns of these names, so they are read only for those who ask.
ON_REQUEST = ("item", "position")
_OTHER_PARTS = (
    *("features", "action", "arms", "experiment", "epoch", "reason", "status", "mixed"),
    *("arm_features", "ranking", "metrics", "weights"),
)
_NESTED = "features.", "arm_features.", "action.", "metrics.", "weights."


@dataclass(frozen=True)
class Columns:
    """None means the name that an outcome uses."""

    arm: str | None = None
    reward: str | None = None
    probability: str | None = None
    time: str | None = None
    item: str | None = None
    position: str | None = None
    read_probabilities: bool = True
    # Those of "item", "position" and "id" that are read if the log has them.
    also: Collection[str] = ()
    features: Wanted = field(default_factory=dict)
    arm_features: Wanted = field(default_factory=dict)
    # The names that arms, or actions, are expected to have.
    arms: Sequence[str] = ()
    actions: Sequence[str] = ()
    # Whether every spelling is an arm of its own, as with `arms: any`.
    exact_arms: bool = False
    # The metrics that have a weight. Each may have a column of its own name.
    metrics: Collection[str] = ()

    def __post_init__(self) -> None:
        names = [getattr(self, kind) or kind for kind in _USUAL_NAMES]
        if len(set(names)) < len(names):
            raise ArmstreamError("the arm, reward, probability and time need a column each")
        for part in ON_REQUEST:
            if getattr(self, part) in names:
                raise ArmstreamError(f"--{part}-column needs a column of its own")

    def for_experiment(self, experiment: Experiment) -> "Columns":
        """Also read all that this experiment can learn from."""
        needs = {"item": experiment.per_item, "position": experiment.positions > 1}
        return replace(
            self,
            also={*self.also, *filter(needs.get, needs)},
            features={**self.features, **experiment.features},
            arm_features={**self.arm_features, **experiment.arm_features},
            arms=[*self.arms, *experiment.arm_names],
            exact_arms=self.exact_arms or experiment.any_arms,
            metrics={*self.metrics, *experiment.weights},
        )

    @property
    def needs_reward(self) -> bool:
        """False if metrics alone may make up the reward, so that it needs no column."""
        return bool(self.reward or not self.metrics)

    def find(self, sheet: Sheet, part: str) -> str | None:
        """The column of a part of an outcome. Raises ArmstreamError if a named one is absent."""
        named = {own: sheet.column(name) for own, name in self._named().items()}
        if part in named:
            return named[part]
        if part not in (*_USUAL_NAMES, *_OTHER_PARTS, *self.also):
            return None
        # After --arm-column status, that column is not also an outcome's status.
        found = sheet.find(*_USUAL_NAMES.get(part, [part]))
        return None if found in named.values() else found

    def uses(self, column: str) -> bool:
        """Whether a column of this name can hold a part of an outcome."""
        parts = chain(self._named().values(), *_USUAL_NAMES.values(), _OTHER_PARTS, self.also)
        names = chain(parts, self.features, self.arm_features, self.actions, self.metrics)
        nested = column.lower().startswith(_NESTED)
        return nested or same_name(column) in map(same_name, names)

    def holds_names(self, column: str) -> bool:
        """Whether a column of this name holds arms, items, ids or hashed categories."""
        hashed = (
            f"{prefix}{name}"
            for name, kind in (*self.features.items(), *self.arm_features.items())
            if isinstance(kind, Feature) and kind.buckets
            for prefix in ("", "features.", "arm_features.")
        )
        names = self.arm or "arm", self.item or "item", "id", *hashed
        return same_name(column) in map(same_name, names)

    def _named(self) -> dict[str, str]:
        parts = (*_USUAL_NAMES, *ON_REQUEST)
        return {part: name for part in parts if (name := getattr(self, part))}
