"""A policy that has no list of arms: each context offers its own, by name."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from armstream.policies.arrays import Encoded, Floats, Indices, Mask
from armstream.policies.base import BasePolicy
from armstream_schemas import Experiment


class Offers(NamedTuple):
    """A row for each context. Arrays are padded to the longest offer; `real` marks the arms."""

    x: Encoded
    arms: list[list[str]]
    real: Mask
    # The encoded features of each arm of each row.
    arm_x: Encoded
    # "" without `per_item`.
    items: list[str]


class Shown(NamedTuple):
    """Outcomes to learn from: a row for each arm that was shown, with its reward in [0, 1]."""

    x: Encoded
    arms: list[str]
    arm_x: Encoded
    items: list[str]
    # From 0.
    positions: Indices
    rewards: Floats
    times: Indices


class OfferPolicy(BasePolicy):
    """It bounds its own memory, and fades by `half_life`. The model adds the floor, and draws."""

    takes_offers = True
    # The numbers that deciding holds for each context and for each arm. They size a block.
    row_cells = 1
    arm_cells = 1

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        self.configure(experiment)

    @classmethod
    def resolve(cls, experiment: Experiment) -> Any:
        if experiment.reward.learn == "early":
            raise ValueError(
                f"{experiment.policy_name} cannot serve reward.learn: early, "
                "which needs a delay curve for each of a fixed list of arms"
            )
        return super().resolve(experiment)

    def configure(self, experiment: Experiment) -> None:
        """Follow a change that keeps the model."""
        self.experiment = experiment

    @abstractmethod
    def divider(self, offers: Offers, now: int) -> Callable[[Mask], Floats]:
        """A function that divides each row among the arms that are left. A row has at least one."""

    @abstractmethod
    def predict(self, offers: Offers, now: int) -> Floats:
        """The mean reward of each arm, in the first position."""

    @abstractmethod
    def learn(self, shown: Shown) -> None: ...
