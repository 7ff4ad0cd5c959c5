"""Thompson sampling for each item, from a prior that all items teach."""

from collections.abc import Collection
from typing import Annotated, Any

import msgspec
import numpy as np

from armstream.policies.arrays import TINY, Floats, Mask, row_sums
from armstream.policies.base import BasePolicy
from armstream.policies.items.pool import NO_ARM, Pool
from armstream.policies.items.segments import MOST_FEATURES, regression_experiment
from armstream.policies.offers import Divide, Menu, distinct_choices
from armstream.policies.shapes import Setting
from armstream.policies.squarecb import SquareCB
from armstream.policies.thompson import chance_of_best
from armstream_schemas import Experiment


class PooledThompson(Pool, BasePolicy):
    """Each item plays an arm with the chance that it is that item's best.

    The posteriors draw on all items, as `Pool` describes, and under `per_item` on the features
    too. They are narrowed, as if there were `concentration` times the evidence.

    >>> from armstream.model import Model, Offers, Shown
    >>> from armstream_schemas import parse_experiment
    >>> experiment = parse_experiment("x", {"arms": ["a", "b"], "per_item": True})
    >>> model, x, items = Model(experiment), np.empty((40, 0), np.float32), ["cat"] * 40
    >>> model.learn(Shown.of(experiment, ["a", "b"] * 20, x, [1, 0] * 20, [0] * 40, items=items))
    >>> model.probabilities(Offers(x[:1], items=["cat"]), now=0).round(3)
    array([[0.995, 0.005]])
    """

    class Options(msgspec.Struct, forbid_unknown_fields=True):
        concentration: Annotated[float, msgspec.Meta(ge=1, le=100)] = 4.0

    takes_shifts = True

    def __init__(self, experiment: Experiment) -> None:
        BasePolicy.__init__(self, experiment)
        Pool.__init__(self, experiment, reads_features=self.reads_features(experiment))

    @classmethod
    def serves(cls, experiment: Experiment) -> Collection[Setting]:
        # Arms' features are learned across items. With no items, that is what squarecb does.
        shared: list[Setting] = ["arm_features"] if experiment.per_item else []
        return "arms: any", "per_item", "positions", *shared

    @classmethod
    def reads_features(cls, experiment: Experiment) -> bool:
        return bool(experiment.per_item and (experiment.features or experiment.arm_features))

    @classmethod
    def takes_new_categories(cls, experiment: Experiment) -> bool:
        if not cls.reads_features(experiment):
            return True
        has_room = SquareCB.takes_new_categories(regression_experiment(experiment))
        return has_room and super().takes_new_categories(experiment)

    @classmethod
    def resolve(cls, experiment: Experiment) -> Any:
        options = super().resolve(experiment)
        if cls.reads_features(experiment):
            if len(experiment.features) > MOST_FEATURES:
                raise ValueError(
                    f"features: under per_item there may be {MOST_FEATURES}, because each item "
                    "keeps its outcomes by the value of each"
                )
            SquareCB.resolve(regression_experiment(experiment))
        return options

    def add_categories(self, experiment: Experiment) -> None:
        # An item's cells are found by each category's code, so only the regression needs room.
        if self._segments:
            self._segments.regression.add_categories(experiment)

    def divider(self, menu: Menu, now: int, picks: int) -> Divide:
        places, _, *posterior = self.beliefs(menu, now)
        if menu.shift:
            rows = np.unique(places, return_index=True)[1]
            size, shift = posterior[0] + posterior[1], menu.shift.of(rows)
            size, means = shift.move_counts(size, posterior[0] / size, np.ones(1))
            posterior = [size * means, size * (1 - means)]
        wins, losses = (np.maximum(self.options.concentration * part, 1) for part in posterior)

        def divide(left: Mask) -> Floats:
            rows, choices = distinct_choices(places, left)
            among, at = left[rows], places[rows]
            rivals = np.where(among, wins[at], NO_ARM[0]), np.where(among, losses[at], NO_ARM[1])
            shares = among * (chance_of_best(*rivals) + TINY)
            return (shares / row_sums(shares))[choices]

        return divide
