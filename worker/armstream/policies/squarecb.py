"""One regression over the features of contexts and arms, with inverse-gap weighting."""

from collections.abc import Callable
from itertools import chain
from typing import Annotated, Any

import numpy as np
from msgspec import Meta
from msgspec.structs import replace

from armstream.policies.arrays import Floats, Mask
from armstream.policies.checks import HUGE, need_numbers
from armstream.policies.crosses.fits import fit_bytes
from armstream.policies.crosses.names import Names
from armstream.policies.crosses.regression import JOINT_TERMS, Regression, joint_columns
from armstream.policies.crosses.side import Side
from armstream.policies.offers import OfferPolicy, Offers, Shown
from armstream_schemas import Experiment
from armstream_schemas.times import duration_ms

NAMES = 20_000
# For the crosses of wide arm features, and as much again for the names.
PART_BYTES = 16_000_000
# Outcomes wait for one solution, until there are so many or the model is used.
_WAITING = 2_048
# Sums fade in so many steps to a half-life.
_FADES = 64
P = dict(opt=1.0, power=2, pair=0, grow=0.0)


class SquareCB(OfferPolicy):
    """Estimate each arm's reward; its chance falls with its gap to the best estimate."""

    class Options(OfferPolicy.Options):
        exploration: Annotated[float, Meta(ge=1e-3, le=1e3)] = 0.1
        penalty: Annotated[float, Meta(ge=0.1, le=1e6)] = 10.0
        cross_names: bool | None = None
        max_names: Annotated[int, Meta(ge=1)] | None = None
        forget_after: str = "30d"

    stored = ("regression", "faded_at")

    def __init__(self, experiment: Experiment) -> None:
        self._waiting: list[Shown] = []
        self._waiting_rows = 0
        super().__init__(experiment)
        contexts, arms = Side(experiment.features), Side(experiment.arm_features)
        options = self.options = _filled_in(self.options, contexts, arms)
        terms = contexts.width if options.cross_names else 1
        names = Names(terms, options.max_names, duration_ms(options.forget_after))
        self.regression = Regression(contexts, arms, names, options.penalty)
        self.faded_at: int | None = None
        self.row_cells, self.arm_cells = contexts.width + arms.width, terms

    @classmethod
    def resolve(cls, experiment: Experiment) -> Any:
        if experiment.per_item:
            raise ValueError(
                "squarecb keeps one model for all items, so it cannot serve per_item: leave the "
                "policy out, or drop per_item and describe the item in features"
            )
        contexts, arms = Side(experiment.features), Side(experiment.arm_features)
        options = _filled_in(super().resolve(experiment), contexts, arms)
        try:
            duration_ms(options.forget_after)
        except ValueError as error:
            raise ValueError(f"forget_after: {error}") from None
        _check_crosses(contexts, arms)
        _check_names(options, contexts, len(experiment.arm_names))
        return options

    def configure(self, experiment: Experiment) -> None:
        self._catch_up()
        super().configure(experiment)
        low, high = experiment.reward.bounds
        # A position multiplies the reward as the user counts it, so its zero matters.
        self._zero = min(max(low / (low - high), 0), 1)

    def state(self) -> dict[str, Any]:
        self._catch_up()
        return super().state()

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        need_numbers([] if self.faded_at is None else [self.faded_at], "time", low=-HUGE)

    def divider(self, offers: Offers, now: int) -> Callable[[Mask], Floats]:
        self._catch_up()
        means, errors = self.regression.estimate(offers)
        scores, steepness = means + P["opt"] * errors, 1 / (self.options.exploration * errors)

        def divide(left: Mask) -> Floats:
            masked = np.where(left, scores, -np.inf)
            gaps = (masked.max(axis=1, keepdims=True) - masked) * steepness
            if P["pair"]:
                best = errors[np.arange(len(left)), masked.argmax(1)][:, None]
                gaps *= errors / np.hypot(errors, best)
            weights = 1 / (1 + gaps ** P["power"])
            shares: Floats = weights / weights.sum(axis=1, keepdims=True)
            return shares

        return divide

    def predict(self, offers: Offers, now: int) -> Floats:
        self._catch_up()
        return (self.regression.estimate(offers)[0] + self._zero).clip(0, 1)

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
        size = -(-count // (count // _WAITING or 1))
        for start in range(0, count, size):
            shown = Shown._make(column[start : start + size] for column in columns)
            shown = shown._replace(rewards=shown.rewards - self._zero)
            self.regression.learn(shown, self._weigh(shown), declared)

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


def _filled_in(options: Any, contexts: Side, arms: Side) -> Any:
    crossed = options.cross_names
    if crossed is None:
        crossed = arms.width == 1 or NAMES * fit_bytes(contexts.width) <= PART_BYTES
    room = PART_BYTES // fit_bytes(contexts.width if crossed else 1)
    return replace(options, cross_names=crossed, max_names=options.max_names or min(NAMES, room))


def _check_crosses(contexts: Side, arms: Side) -> None:
    cure = "declare fewer categories or buckets, above all under features"
    if contexts.width > JOINT_TERMS:
        raise ValueError(
            f"features make {contexts.width:,} columns (one for each number, category or bucket), "
            f"and squarecb takes {JOINT_TERMS}: {cure}"
        )
    size = (arms.width - joint_columns(contexts, arms)) * fit_bytes(contexts.width)
    if size > PART_BYTES:
        raise ValueError(
            f"crossing the {contexts.width:,} columns of features with the {arms.width:,} of "
            f"arm_features would take {size / 1e6:,.0f} MB, and the limit is "
            f"{PART_BYTES / 1e6:.0f} MB: {cure}"
        )


def _check_names(options: Any, contexts: Side, declared: int) -> None:
    room = PART_BYTES // fit_bytes(contexts.width if options.cross_names else 1)
    if (wanted := max(options.max_names, declared)) > room:
        cure = "declare fewer categories or buckets under features, or set cross_names: false"
        raise ValueError(
            f"{PART_BYTES / 1e6:.0f} MB hold {room:,} names, not {wanted:,}: "
            + (cure if options.cross_names else "lower max_names")
        )
    if declared > options.max_names:
        raise ValueError(f"max_names: must be at least the {declared:,} declared arms")
