"""What a policy is. The model around it keeps names, the exploration floor, new arms and time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from typing import Any, ClassVar, NamedTuple, TypeVar

import msgspec
import numpy as np

from armstream.policies.arrays import TINY, Encoded, Floats, Indices, Mask, Stateful, rearranged
from armstream.policies.checks import need
from armstream.policies.columns import Columns
from armstream.policies.items.rows import check_arm_ids
from armstream.policies.shapes import Setting, refusal
from armstream.policies.shifts import Shift
from armstream_schemas import Experiment
from armstream_schemas.errors import did_you_mean

MODEL_BYTES = 50_000_000

_Method = TypeVar("_Method", bound=Callable[..., Floats])


class Evidence(NamedTuple):
    """What is known of some arms, one entry an arm. Rewards are scaled to [0, 1]."""

    outcomes: Floats
    total: Floats
    squares: Floats
    pending: Floats
    # For a policy with context: if other processes decide from this same evidence, how many
    # decisions they will all make.
    crowd: int = 0
    # For a policy with context: how to move its estimates, in a row for each context.
    shift: Shift | None = None

    def of(self, arms: Any) -> "Evidence":
        """The evidence of only some arms, which are given as a numpy index."""
        outcomes, total, squares, pending, crowd, _ = self
        return Evidence(outcomes[arms], total[arms], squares[arms], pending[arms], crowd)

    def shifted(self, shift: Shift) -> "Evidence":
        """As if the outcomes had had the moved means. An arm in doubt has fewer of them."""
        explained = self.total * self.means
        spread = ((self.squares - explained + TINY) / (self.total - explained + TINY)).clip(0, 1)
        outcomes, means = shift.move_counts(self.outcomes, self.means, spread)
        total = outcomes * means
        squares = total * (means + spread * (1 - means))
        return self._replace(outcomes=outcomes, total=total, squares=squares)

    @property
    def means(self) -> Floats:
        return self.total / np.maximum(self.outcomes, TINY)

    @property
    def pulls(self) -> Floats:
        return self.outcomes + self.pending


class Outcomes(NamedTuple):
    """A batch to learn from, one row an outcome. A weight is the part of one that it counts for.

    With continuous arms, `arms` is all zero and the action, scaled to [0, 1], ends each row of `x`.
    """

    arms: Indices
    x: Encoded
    rewards: Floats
    weights: Floats


class BasePolicy(Stateful, ABC):
    """Options, shared by every kind of policy."""

    # The options that can change without a reset, because a stored model means the same under any
    # of their values. A subclass may use them otherwise, so it does not inherit this list.
    tuning_options: ClassVar[tuple[str, ...]] = ()

    class Options(msgspec.Struct, forbid_unknown_fields=True):
        pass

    def __init__(self, experiment: Experiment) -> None:
        self.options: Any = self.read_options(experiment)

    @classmethod
    @abstractmethod
    def serves(cls, experiment: Experiment) -> Collection[Setting]:
        """The settings that it can learn under. Any policy may have `features` and a `lock`."""

    @classmethod
    def reads_features(cls, experiment: Experiment) -> bool:
        """Whether the context's features change what it does."""
        return False

    @classmethod
    def survives_any_arms(cls, experiment: Experiment) -> bool:
        """Whether its model means the same with `arms: any` as with a list."""
        return True

    @classmethod
    def takes_new_categories(cls, experiment: Experiment) -> bool:
        """Whether a model from before the experiment's `added_categories` can be given them.

        A subclass may keep more for each column, so it does not inherit the answer.
        """
        return not cls.reads_features(experiment) or "add_categories" in vars(cls)

    def add_categories(self, experiment: Experiment) -> None:
        """Make room for the experiment's new categories. Predictions for the others stay."""

    @classmethod
    def read_options(cls, experiment: Experiment) -> Any:
        given, known = experiment.policy_options, cls.Options.__struct_fields__
        for key in given.keys() - known:
            hint = did_you_mean(key, known) or f"; it has {', '.join(known) or 'none'}"
            raise ValueError(f"{experiment.policy_name} has no option {key!r}{hint}")
        return msgspec.convert(given, cls.Options, strict=False)

    @classmethod
    def resolve(cls, experiment: Experiment) -> Any:
        """The options with defaults filled in. Raises ValueError for what it cannot serve."""
        if reason := refusal(experiment, cls.serves(experiment)):
            raise ValueError(reason)
        if experiment.added_categories and not cls.takes_new_categories(experiment):
            raise ValueError("first_categories: this policy's model cannot take those added since")
        if experiment.per_item:
            check_arm_ids(experiment.arm_names)
        return cls.read_options(experiment)


def takes_stacks(shares: _Method) -> _Method:
    """Marks a `shares` that also takes matrices of evidence, and divides each row by itself.

    Contexts that offer different arms then need one call, not one each. The mark is on the
    method, so a subclass that writes its own `shares` does not inherit it.
    """
    vars(shares)["takes_stacks"] = True
    return shares


class Policy(BasePolicy):
    """A policy without context. It keeps no state: all it needs is in the evidence."""

    # Set this to False if `shares` reads neither pending pulls nor `picks`; it is then asked less.
    counts_pulls: ClassVar[bool] = True

    @classmethod
    def serves(cls, experiment: Experiment) -> Collection[Setting]:
        return "arms: any", "per_item", "positions", "learn: early"

    @classmethod
    def survives_any_arms(cls, experiment: Experiment) -> bool:
        # The model counts by item either way. Without items, a list has sums of another form.
        return bool(experiment.per_item)

    @abstractmethod
    def shares(self, evidence: Evidence, picks: int) -> Floats:
        """How to divide the next `picks` decisions among these arms. The shares sum to 1."""


class ContextualPolicy(BasePolicy):
    """A policy that reads features. Arms are numbered, the experiment's own ones first.

    Name in `stored` the attributes to save, and in `per_arm` those of them that are sums over
    outcomes with one row an arm. These start with no rows, follow the arms and fade by `half_life`.
    """

    per_arm: ClassVar[tuple[str, ...]] = ()
    # Whether `probabilities` follows `evidence.shift`, as `highest_bounds` does.
    takes_shifts: ClassVar[bool] = False
    # Set this if an outcome changes much of the state, and `learn` is quick and has no randomness.
    # Snapshots then carry the latest outcomes, and every reader learns from them by itself.
    # Subclasses do not inherit it.
    publishes_outcomes: ClassVar[bool] = False

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        self.columns = Columns(experiment)

    @classmethod
    def serves(cls, experiment: Experiment) -> Collection[Setting]:
        return ["positions"]

    @classmethod
    def reads_features(cls, experiment: Experiment) -> bool:
        return True

    @classmethod
    def resolve(cls, experiment: Experiment) -> Any:
        options = super().resolve(experiment)
        policy = cls(experiment)
        if (size := policy.arm_bytes() * max(len(experiment.arm_names), 1)) > MODEL_BYTES:
            raise ValueError(
                f"the model would take {size / 1e6:,.0f} MB, and the limit is "
                f"{MODEL_BYTES / 1e6:.0f} MB: there are {len(experiment.arms):,} arms and "
                f"{policy.columns.count:,} columns (one for each number or category); use fewer"
            )
        return options

    @abstractmethod
    def learn(self, outcomes: Outcomes) -> None: ...

    @abstractmethod
    def predict(self, x: Encoded, arms: int) -> Floats:
        """The mean reward of the first `arms` arms, a row for each context."""

    @abstractmethod
    def probabilities(self, x: Encoded, eligible: Mask, evidence: Evidence) -> Floats:
        """A matrix like `eligible`, zero where that is false. Each row sums to 1."""

    def predict_with_errors(self, x: Encoded, arms: int) -> tuple[Floats, Floats] | None:
        """`predict` and its standard errors, for the regret estimate. None if they are unknown."""
        return None

    def rearrange(self, order: Indices) -> None:
        """Arm `order[i]` becomes arm i; -1 is a new arm, and arms left out are forgotten."""
        for name in self.per_arm:
            setattr(self, name, rearranged(getattr(self, name), order))

    def fade(self, factor: float) -> None:
        """Multiply the weight of every outcome so far by `factor`."""
        for name in self.per_arm:
            setattr(self, name, getattr(self, name) * factor)

    def check_restored(self, arms: int) -> None:
        """Raise ValueError if the restored state cannot be that of so many arms."""
        for name in self.per_arm:
            need(len(getattr(self, name)) == arms, name)

    def arm_bytes(self) -> int:
        """The memory that one more arm needs."""
        return sum(8 * int(np.prod(getattr(self, name).shape[1:])) for name in self.per_arm)

    def describe(self, arms: list[str]) -> list[str]:
        """What has been learned, in plain words."""
        return []


class Regions(NamedTuple):
    """Boxes of scaled actions, sorted by the row they are for. A row's shares sum to 1."""

    rows: Indices
    low: Floats
    high: Floats
    shares: Floats


class ContinuousPolicy(ContextualPolicy):
    """A policy that can also choose actions from a range."""

    @classmethod
    def serves(cls, experiment: Experiment) -> Collection[Setting]:
        return "positions", "actions"

    @abstractmethod
    def regions(self, x: Encoded, pending: float) -> Regions:
        """Where to draw each context's action from. A row's boxes do not overlap."""

    @abstractmethod
    def best_actions(self, x: Encoded) -> Floats:
        """The scaled action with the best estimate, for each context."""
