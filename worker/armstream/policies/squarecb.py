"""One regression over the features of contexts and arms, with inverse-gap weighting."""

import math
from collections.abc import Collection
from itertools import chain
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from armstream.policies.arrays import Floats, Mask, row_sums
from armstream.policies.checks import HUGE, need_numbers
from armstream.policies.crosses import sizes
from armstream.policies.crosses.names import Names
from armstream.policies.crosses.regression import Regression
from armstream.policies.crosses.scale import Scale
from armstream.policies.crosses.side import Side
from armstream.policies.offers import Divide, Menu, OfferPolicy, Shown, take
from armstream.policies.shapes import Setting
from armstream_schemas import Experiment
from armstream_schemas.times import duration_ms

# Outcomes wait for one solution, until there are so many or the model is used.
_WAITING = 2_048
# Sums fade in so many steps to a half-life.
_FADES = 64
# The best is marked down by so many standard errors: an untried leader does not take everything.
_DOUBT = 0.3
# Names' errors say nothing of a context's category that was added later. So about this many of its
# first outcomes for each arm on offer, counting at most so many arms, are spread evenly.
_EVEN_OUTCOMES, _EVEN_ARMS = 50, 20


class SquareCB(OfferPolicy):
    """Estimate each arm's reward by ridge regression; its chance falls with its gap to the best.

    The regression crosses each feature of the context with each of the arm, so a new arm is judged
    by its features. Each name adds a residual, and each position a factor. After Foster and
    Rakhlin, 2020, "Beyond UCB: Optimal and Efficient Contextual Bandits with Regression Oracles".
    Here a gap is measured in the arm's own standard errors and taken to the fourth power: arms
    that may be the best share the traffic, however stale the model, and the others get little.

    - `exploration`: an arm this many standard errors behind has half the chance of the best.
    - `penalty`: the ridge on features, in outcomes. It grows by itself where rewards are rare.
    - `cross_names`: whether a name's residual depends on the context. By default it does if there
      are no arm features, or if the context has at most 11 columns.
    - `max_names`: past it, the least active are forgotten. By default 20,000, or what fits 16 MB.
    - `forget_after`: so is an undeclared name that has had no outcome for this long.

    >>> from armstream.model import Model, Offers
    >>> from armstream_schemas import parse_experiment
    >>> features = {"arm_features": {"price": {"min": 0, "max": 1}}}
    >>> model = Model(shelf := parse_experiment("shelf", {"arms": "any", **features}))
    >>> prices, luck = np.random.default_rng(0).random((2, 500), np.float32)
    >>> names = [f"sku-{number}" for number in range(500)]
    >>> model.learn(Shown.of(shelf, names, prices[:, None], luck > prices, [0] * 500))
    >>> new = {"cheap": b'{"price": 0.1}', "dear": b'{"price": 0.9}'}
    >>> offers = Offers(model.encode([None], 0)[0], [list(new)], arm_features=[new])
    >>> model.probabilities(offers, now=0).round(3)
    array([[0.995, 0.005]])
    """

    class Options(OfferPolicy.Options):
        exploration: Annotated[float, Meta(ge=1e-3, le=1e3)] = 0.3
        penalty: Annotated[float, Meta(ge=0.1, le=1e6)] = 2.0
        cross_names: bool | None = None
        max_names: Annotated[int, Meta(ge=1)] | None = None
        forget_after: str = "30d"

    stored = ("regression", "faded_at")
    models_positions = takes_shifts = True

    def __init__(self, experiment: Experiment) -> None:
        self._waiting: list[Shown] = []
        self._waiting_rows = 0
        super().__init__(experiment)
        contexts, arms = Side(experiment.encoded_features), Side(experiment.encoded_arm_features)
        options = self.options = sizes.filled_in(self.options, contexts, arms)
        terms = contexts.width if options.cross_names else 1
        names = Names(terms, options.max_names, duration_ms(options.forget_after))
        self.regression = Regression(contexts, arms, names, options.penalty)
        self.faded_at: int | None = None
        self.row_cells, self.arm_cells = contexts.width + arms.width, terms

    @classmethod
    def serves(cls, experiment: Experiment) -> Collection[Setting]:
        return "arms: any", "arm_features", "positions"

    @classmethod
    def reads_features(cls, experiment: Experiment) -> bool:
        return True

    @classmethod
    def takes_new_categories(cls, experiment: Experiment) -> bool:
        contexts, arms = Side(experiment.encoded_features), Side(experiment.encoded_arm_features)
        options = sizes.filled_in(cls.read_options(experiment), contexts, arms)
        has_room = sizes.has_room_to_grow(options, contexts, arms)
        return has_room and super().takes_new_categories(experiment)

    @classmethod
    def resolve(cls, experiment: Experiment) -> Any:
        contexts, arms = Side(experiment.encoded_features), Side(experiment.encoded_arm_features)
        options = sizes.filled_in(super().resolve(experiment), contexts, arms)
        try:
            if duration_ms(options.forget_after) <= 0:
                raise ValueError("must be above zero")
        except ValueError as error:
            raise ValueError(f"forget_after: {error}") from None
        sizes.check_crosses(contexts, arms)
        sizes.check_names(options, contexts, len(experiment.arm_names))
        return options

    def configure(self, experiment: Experiment) -> None:
        self._catch_up()
        super().configure(experiment)
        # A position multiplies the reward as the user counts it, so its zero matters.
        self._zero = experiment.reward.scaled(0)

    def add_categories(self, experiment: Experiment) -> None:
        self._catch_up()
        self.regression.add_categories(experiment)

    def state(self) -> dict[str, Any]:
        self._catch_up()
        return super().state()

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        need_numbers([] if self.faded_at is None else [self.faded_at], "time", low=-HUGE)

    def divider(self, menu: Menu, now: int, picks: int) -> Divide:
        self._catch_up()
        means, errors = self.regression.estimate(menu)
        if menu.shift:
            means, least_errors = menu.shift.move(means + self._zero)
            errors = np.maximum(errors, least_errors)
        sure, steepness = means - _DOUBT * errors, 1 / (self.options.exploration * errors)
        even = self._even_share(menu)

        def divide(left: Mask) -> Floats:
            best = np.maximum.reduce(sure, 1, keepdims=True, where=left, initial=-np.inf)
            gaps = np.maximum(best - means, 0) * steepness
            weights = left / (1 + np.square(np.square(gaps)))
            shares: Floats = weights / row_sums(weights)
            return shares if even is None else shares + even * (left / row_sums(left) - shares)

        return divide

    def _even_share(self, menu: Menu) -> Floats | None:
        """A column with the share of each row that explores its added categories, if any has."""
        contexts = self.regression.contexts
        if contexts.width == contexts.first_width:
            return None
        enough = _EVEN_OUTCOMES * np.minimum(row_sums(menu.real), _EVEN_ARMS)
        even: Floats = (enough / (enough + contexts.rarest_added(menu.x)[:, None])) ** 2
        return even

    def predict_with_errors(self, menu: Menu, now: int) -> tuple[Floats, Floats]:
        # Like `expect`, it is asked after each small batch, and so does not catch up.
        means, errors = self.regression.estimate(menu)
        return (means + self._zero).clip(0, 1), errors

    def position_scale(self) -> Scale:
        return self.regression.scale

    def predict(self, menu: Menu, now: int) -> Floats:
        self._catch_up()
        return self.predict_with_errors(menu, now)[0]

    def expect(self, shown: Shown) -> Floats:
        # It does not catch up, since solving for each small batch is what waiting is to avoid.
        means = self.regression.estimate(shown.as_menu())[0][:, 0]
        return means * self.regression.scale.effects(shown.positions) + self._zero

    def learn(self, shown: Shown) -> None:
        self._waiting.append(shown)
        self._waiting_rows += len(shown.arms)
        if self._waiting_rows >= _WAITING:
            self._catch_up()

    def _catch_up(self) -> None:
        if not self._waiting:
            return
        columns = [
            list(chain(*parts)) if isinstance(parts[0], list) else np.concatenate(parts)
            for parts in zip(*self._waiting, strict=True)
        ]
        count, declared = self._waiting_rows, frozenset(self.experiment.arm_names)
        self._waiting, self._waiting_rows = [], 0
        size = math.ceil(count / (count // _WAITING or 1))
        for start in range(0, count, size):
            shown = take(Shown._make(columns), slice(start, start + size))
            shown = shown._replace(rewards=shown.rewards - self._zero)
            self.regression.learn(shown, shown.weights * self._weigh(shown), declared)

    def _weigh(self, shown: Shown) -> Floats:
        """Fade what is known up to the newest outcome, and return the weight of each."""
        if not self.experiment.half_life:
            self.faded_at = None
            return np.ones(len(shown.times))
        half_life, newest = duration_ms(self.experiment.half_life), int(shown.times.max())
        passed = 0 if self.faded_at is None else (newest - self.faded_at) / half_life
        if passed >= 1 / _FADES:
            self.regression.fade(0.5**passed)
        # Time goes back too: a log with dates in the future must not make all that follows old.
        if self.faded_at is None or not -1 < passed < 1 / _FADES:
            self.faded_at = newest
        weights: Floats = 0.5 ** (np.maximum(self.faded_at - shown.times, 0) / half_life)
        return weights
