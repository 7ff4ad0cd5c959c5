"""What the model and its policy say to each other, whatever the experiment's shape.

Every decision is the same thing: for a context, and perhaps an item, fill one or more positions
from an offer of arms, which may have features. One arm is a ranking of one.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from armstream.policies.arrays import Encoded, Floats, Indices, Mask, Stateful
from armstream.policies.base import BasePolicy
from armstream.policies.shifts import Shift
from armstream_schemas import Experiment

_Batch = TypeVar("_Batch", bound=tuple[Any, ...])

# Takes a mask of the arms that are left in each row of a menu, at least one in a row, and gives
# each arm's share of the next position.
Divide = Callable[[Mask], Floats]


class Menu(NamedTuple):
    """The eligible arms of some contexts. Arrays have a row a context, and a column an arm."""

    x: Encoded
    arms: list[list[str]]
    # Rows are padded to the longest. This marks the cells that hold an arm.
    real: Mask
    # The encoded features of each arm of each row.
    arm_x: Encoded
    # Empty unless the experiment is `per_item`.
    items: Sequence[str] = ()
    # Whether every row has the same arms, so that the first can stand for all.
    is_shared: bool = False
    # How to move each arm's mean before choosing. Only a policy that reads contexts gets a shift
    # that depends on more than the arm's name.
    shift: Shift | None = None

    def distinct(self) -> tuple[Indices, Indices]:
        """One row for each distinct item and offer, and the place of each row among those."""
        if self.is_shared and not self.items:
            return np.zeros(1, np.intp), np.zeros(len(self.arms), np.intp)
        if self.is_shared:
            return distinct(self.items)
        offers = map(tuple, self.arms)
        return distinct(zip(self.items, offers, strict=True) if self.items else offers)


class Shown(NamedTuple):
    """Outcomes to learn from, with a row for each position that was filled."""

    arms: list[str]
    x: Encoded
    arm_x: Encoded
    # Scaled to [0, 1]. A reward of NaN teaches nothing.
    rewards: Floats
    # How much of an outcome each row counts for.
    weights: Floats
    times: Indices
    # Counted from 0.
    positions: Indices
    # In the user's units. It has no columns unless the arms are continuous.
    actions: Floats
    # Empty unless the experiment is `per_item`.
    items: list[str]

    @classmethod
    def of(
        cls,
        experiment: Experiment,
        arms: list[str],
        features: Encoded,
        rewards: ArrayLike,
        times: ArrayLike,
        *,
        items: Sequence[str | None] = (),
        positions: Sequence[int] | Indices = (),
        sizes: Sequence[int] = (),
        actions: ArrayLike = (),
    ) -> Self:
        """A row of `features` has the context's encoded features, and then the arm's.

        `sizes` is for whole decisions, and says how many positions each filled. Then `arms` and
        `rewards` have an entry for each position, and the rest one for each decision, whose
        `features` are those of `Model.with_arm_features`.
        """
        rows, split = len(arms), len(experiment.encoded_features)
        if sizes:
            owners, positions = np.nonzero(np.arange(max(sizes)) < np.array(sizes)[:, None])
            width = len(experiment.encoded_arm_features)
            columns = split + width * positions[:, None] + np.arange(width)
            features = np.hstack([features[owners, :split], features[owners[:, None], columns]])
            times = np.asarray(times)[owners]
            items = items and [items[row] for row in owners.tolist()]
        return cls(
            arms,
            features[:, :split],
            features[:, split:],
            np.asarray(rewards, float),
            np.ones(rows),
            np.asarray(times, np.intp),
            np.asarray(positions, np.intp) if len(positions) else np.zeros(rows, np.intp),
            np.asarray(actions, float).reshape(rows, len(experiment.actions)),
            [item or "" for item in items] if experiment.per_item else [],
        )

    def as_menu(self) -> Menu:
        """Each row's context, with the arm that was shown as its only one."""
        real = np.ones((len(self.arms), 1), bool)
        return Menu(self.x, [[arm] for arm in self.arms], real, self.arm_x[:, None], self.items)


def take(batch: _Batch, rows: Indices | slice) -> _Batch:
    """Only these rows of a named tuple of columns. A column that is empty stays empty."""

    def of(column: Any) -> Any:
        if column is None or isinstance(column, bool) or not len(column):
            return column
        if isinstance(column, Shift):
            return column.of(rows)
        if isinstance(rows, slice) or isinstance(column, np.ndarray):
            return column[rows]
        return [column[row] for row in rows.tolist()]

    return type(batch)(*map(of, batch))


def distinct(keys: Iterable[Hashable]) -> tuple[Indices, Indices]:
    """One position for each distinct key, and the place of every key among those."""
    seen: dict[Hashable, int] = {}
    places = np.array([seen.setdefault(key, len(seen)) for key in keys], np.intp)
    positions = np.empty(len(seen), np.intp)
    positions[places] = np.arange(len(places))
    return positions, places


def distinct_choices(places: Indices, left: Mask) -> tuple[Indices, Indices]:
    """`distinct`, for the rows of a menu that have the same place and the same arms left."""
    if len(left) == 1:
        return np.zeros(1, np.intp), np.zeros(1, np.intp)
    return distinct(zip(places.tolist(), map(bytes, left), strict=True))


class Strategy(Stateful, ABC):
    """A policy with all that it has learned. It is the one interface that the model calls.

    A strategy bounds its own memory, and fades by `half_life`. The model decides which arms are
    eligible, adds the exploration floor, and draws.
    """

    # The numbers that deciding holds for each context and for each of its arms. They size a menu.
    row_cells = 1
    arm_cells = 1
    # Whether a menu lists declared arms in the experiment's order, and not in the context's.
    sorts_offers: ClassVar[bool] = False
    # If it does not, the model gives it each outcome as if that were from the first position.
    models_positions: ClassVar[bool] = False
    # Whether `divider` follows `Menu.shift`. If not, the model withholds the arms that fell behind.
    takes_shifts = False

    @abstractmethod
    def configure(self, experiment: Experiment) -> None:
        """Follow a change that keeps the model."""

    def add_categories(self, experiment: Experiment) -> None:
        """Make room for the experiment's new categories. Predictions for the others stay."""

    @abstractmethod
    def divider(self, menu: Menu, now: int, picks: int) -> Divide:
        """`picks` is how many decisions will be made before the strategy hears of any of them."""

    def dividers(self, menus: Sequence[Menu], now: int, picks: int) -> Iterator[Divide]:
        """For the menus of one batch. Each divider is used up before the next is asked for."""
        return (self.divider(menu, now, picks) for menu in menus)

    def stamp(self, now: int, picks: int) -> Hashable | None:
        """A value that changes whenever the shares do. None if they depend on the context."""
        return None

    @abstractmethod
    def predict(self, menu: Menu, now: int) -> Floats:
        """The mean reward of each arm, in the first position."""

    def predict_with_errors(self, menu: Menu, now: int) -> tuple[Floats, Floats]:
        """`predict`, and the standard error of each mean as against the others in its row."""
        return self.predict(menu, now), np.zeros(menu.real.shape)

    def position_scale(self) -> Any:
        """The `Scale` of a strategy that `models_positions`."""

    def expect(self, shown: Shown) -> Floats | None:
        """A quicker `predict`, for outcomes that it is about to learn from. None if it has none.

        A strategy that `models_positions` includes their effects.
        """
        return None

    @abstractmethod
    def learn(self, shown: Shown) -> None:
        """Take in at least one outcome. No reward is NaN."""

    # The rest is for a strategy that keeps a list of declared arms. Others have no use for it.

    def open(self, pulls: Mapping[str, int], time: int) -> None:
        """Count decisions whose outcomes are still to come."""

    def hint(self, arms: list[str], changes: Floats, times: Indices) -> None:
        """Under `learn: early`: the reward of open decisions, made at `times`, has changed."""

    def close(self, shown: Shown, delays: Sequence[int | None], hinted: Sequence[float]) -> None:
        """Stop counting decisions as open. `hinted` is the sum of each one's hints."""

    def take_open(self, other: "Strategy") -> None:
        """Count as open the decisions that another strategy does, in place of its own."""

    def known_arms(self) -> Collection[str]:
        """The experiment's arms, and the removed ones that are still remembered."""
        return ()

    def describe(self) -> list[str]:
        """What has been learned, in plain words."""
        return []


class OfferPolicy(BasePolicy, Strategy):
    """A policy that needs no adapter, because it takes each context's arms by name."""

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        self.configure(experiment)

    def configure(self, experiment: Experiment) -> None:
        self.experiment = experiment
