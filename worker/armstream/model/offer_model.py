"""The model of an experiment with items, rankings, or arms that bring names or features."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple

import msgspec
import numpy as np

from armstream.model import sampler
from armstream.model.chooser import BLOCK_CELLS
from armstream.model.features import Encoder
from armstream.model.model import FORMAT, Model, restore
from armstream.policies import arrays
from armstream.policies.arrays import Encoded, Floats, Indices
from armstream.policies.offers import OfferPolicy, Offers, Shown
from armstream_schemas import Experiment, Placement
from armstream_schemas.resolve import policy_class, takes_offers


class Offered(NamedTuple):
    """What some contexts offer. The last two are empty if no context has any."""

    # Eligible and distinct, and at least one in each row.
    arms: list[list[str]]
    items: Sequence[str | None] = ()
    # JSON objects, by arm. One takes the place of the features that its arm declares.
    features: Sequence[Mapping[str, Any] | None] = ()


class OfferModel:
    """Times are Unix ms, rewards are scaled to [0, 1], and `x` comes from `encode`."""

    def __init__(self, experiment: Experiment, state: bytes | None = None) -> None:
        self._encoder = Encoder(experiment.features)
        self._arm_encoder = Encoder(experiment.arm_features)
        self._follow(experiment)
        # Of a row that `taught` takes: the context's features, and then the arm's.
        self.width = self._encoder.width + self._arm_encoder.width
        self.load(state)

    def load(self, state: bytes | None) -> None:
        """Replace all that is known. Damaged state raises ArmstreamError, and changes nothing."""
        policy = policy_class(self._experiment.policy_name)(self._experiment)
        if state is not None:
            restore(policy, state)
        self.policy: OfferPolicy = policy

    def configure(self, experiment: Experiment) -> None:
        """Follow a change that keeps the model's basis."""
        self._follow(experiment)
        self.policy.configure(experiment)

    def dump(self) -> bytes:
        return bytes([FORMAT]) + arrays.pack(self.policy)

    def encode(self, features: Sequence[Any], times: Sequence[int] | int) -> tuple[Encoded, int]:
        """A row for each JSON object, and how many values were unreadable. Never raises."""
        return self._encoder.encode(features, times)

    def decide(
        self, x: Encoded, offered: Offered, now: int, rng: sampler.Randomness
    ) -> list[list[Placement]]:
        """Fill each row's positions from the top, each from the arms that are left."""
        rankings: list[list[Placement]] = []
        points = rng.random((len(x), self._experiment.positions))
        for rows, offers in self._blocks(x, offered):
            rankings += self._draw(offers, now, points[rows])
        return rankings

    def probabilities(self, x: Encoded, offered: Offered, now: int) -> list[list[float]]:
        """What `decide` draws the first position from, for each offered arm."""
        floor, chances = self._experiment.min_exploration, list[list[float]]()
        for _, offers in self._blocks(x, offered):
            shares = self.policy.divider(offers, now)(offers.real)
            chances += _unpadded(sampler.with_floor(shares, offers.real, floor), offers)
        return chances

    def predict(self, x: Encoded, offered: Offered, now: int) -> list[list[float]]:
        """The mean reward of each offered arm, in the first position."""
        blocks = self._blocks(x, offered)
        return [row for _, it in blocks for row in _unpadded(self.policy.predict(it, now), it)]

    def with_shown(self, x: Encoded, shown: Offered, positions: int) -> tuple[Encoded, int]:
        """What a decision keeps for learning: `x`, then the features of each position's arm."""
        if not self._arm_encoder.width:
            return x, 0
        arm_x, _, unreadable = self._encode_arms(shown, positions)
        return np.hstack([x, arm_x.reshape(len(x), -1)]), unreadable

    def by_position(self, kept: Encoded, rows: Indices, positions: Indices) -> Encoded:
        """From rows of `with_shown` to rows for `taught`."""
        start, width = self._encoder.width, self._arm_encoder.width
        columns = start + width * positions[:, None] + np.arange(width)
        return np.hstack([kept[rows, :start], kept[rows[:, None], columns]])

    def taught(
        self,
        arms: list[str],
        x: Encoded,
        rewards: Floats,
        times: Sequence[int],
        *,
        items: Sequence[str] = (),
        positions: Sequence[int] = (),
    ) -> None:
        """Learn from a row for each arm that was shown. A reward of NaN teaches nothing."""
        rows, split = np.flatnonzero(~np.isnan(rewards)).tolist(), self._encoder.width
        if not rows:
            return
        shown = Shown(
            x[rows, :split],
            [arms[row] for row in rows],
            x[rows, split:],
            [items[row] for row in rows] if self._experiment.per_item else [""] * len(rows),
            np.asarray(positions, np.intp)[rows] if positions else np.zeros(len(rows), np.intp),
            rewards[rows],
            np.asarray(times, np.intp)[rows],
        )
        self.policy.learn(shown)

    def _follow(self, experiment: Experiment) -> None:
        self._experiment = experiment
        declared = experiment.declared_arm_features
        self._declared = {arm: msgspec.json.encode(it) for arm, it in declared.items()}

    def _draw(self, offers: Offers, now: int, points: Floats) -> list[list[Placement]]:
        divide, floor = self.policy.divider(offers, now), self._experiment.min_exploration
        left, rows = offers.real.copy(), np.arange(len(points))
        rankings: list[list[Placement]] = [[] for _ in offers.arms]
        for position in range(min(points.shape[1], left.shape[1])):
            # A row that has run out of arms draws again, and that draw is not used.
            left[:, 0] |= ~left.any(axis=1)
            chances = sampler.with_floor(divide(left), left, floor)
            drawn = sampler.draw_rows(chances, points[:, position])
            left[rows, drawn] = False
            picks = drawn.tolist(), np.minimum(chances[rows, drawn], 1).tolist()
            for ranking, arms, column, chance in zip(rankings, offers.arms, *picks, strict=True):
                if position < len(arms):
                    ranking.append(Placement(arms[column], chance))
        return rankings

    def _blocks(self, x: Encoded, offered: Offered) -> Iterator[tuple[slice, Offers]]:
        """A few rows at a time, which bounds the memory of a batch."""
        cells = max(map(len, offered.arms), default=1) * (1 + self._arm_encoder.width)
        size = BLOCK_CELLS // cells or 1
        for start in range(0, len(x), size):
            rows = slice(start, start + size)
            part = Offered(offered.arms[rows], offered.items[rows], offered.features[rows])
            arm_x, real, _ = self._encode_arms(part, max(map(len, part.arms)))
            items = part.items if self._experiment.per_item else [""] * len(real)
            yield rows, Offers(x[rows], part.arms, real, arm_x, [it or "" for it in items])

    def _encode_arms(self, offered: Offered, columns: int) -> tuple[Encoded, arrays.Mask, int]:
        sizes = np.fromiter(map(len, offered.arms), np.intp, len(offered.arms))
        real = np.arange(columns) < sizes[:, None]
        arm_x = np.full((*real.shape, self._arm_encoder.width), np.nan, np.float32)
        if not self._arm_encoder.width:
            return arm_x, real, 0
        declared = self._declared
        features = chain.from_iterable(
            map((given or declared).get, arms, map(declared.get, arms))
            for arms, given in zip(offered.arms, offered.features or repeat(None), strict=False)
        )
        arm_x[real], unreadable = self._arm_encoder.encode(list(features), 0)
        return arm_x, real, unreadable


AnyModel = Model | OfferModel


def open_model(experiment: Experiment, state: bytes | None = None) -> AnyModel:
    """The kind of model that a resolved experiment's policy needs. Raises ArmstreamError."""
    return (OfferModel if takes_offers(experiment) else Model)(experiment, state)


def _unpadded(values: Floats, offers: Offers) -> list[list[float]]:
    return [row[: len(arms)] for row, arms in zip(values.tolist(), offers.arms, strict=True)]
