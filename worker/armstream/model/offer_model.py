"""The model of an experiment with items, rankings, or arms that bring names or features."""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple, TypeVar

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

T = TypeVar("T")

# No offer is padded to more than so many times its length.
_PADDING = 8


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
        points = rng.random((len(x), self._experiment.positions))
        return self._each_offer(x, offered, lambda it, rows: self._draw(it, now, points[rows]))

    def probabilities(self, x: Encoded, offered: Offered, now: int) -> list[list[float]]:
        """What `decide` draws the first position from, for each offered arm."""
        floor = self._experiment.min_exploration

        def chances(offers: Offers, _: object) -> list[list[float]]:
            shares = self.policy.divider(offers, now)(offers.real)
            return _unpadded(sampler.with_floor(shares, offers.real, floor), offers)

        return self._each_offer(x, offered, chances)

    def predict(self, x: Encoded, offered: Offered, now: int) -> list[list[float]]:
        """The mean reward of each offered arm, in the first position."""
        predict = self.policy.predict
        return self._each_offer(x, offered, lambda it, _: _unpadded(predict(it, now), it))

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
            np.asarray(positions, np.intp)[rows]
            if len(positions)
            else np.zeros(len(rows), np.intp),
            rewards[rows],
            np.asarray(times, np.intp)[rows],
        )
        self.policy.learn(shown)

    def _follow(self, experiment: Experiment) -> None:
        self._experiment = experiment
        declared = experiment.declared_arm_features
        self._declared = {arm: msgspec.json.encode(it) for arm, it in declared.items()}
        # Encoded once. The last row is for an arm that has none.
        self._declared_x, _ = self._arm_encoder.encode([*self._declared.values(), None], 0)
        self._declared_rows = {arm: row for row, arm in enumerate(declared)}

    def _draw(self, offers: Offers, now: int, points: Floats) -> list[list[Placement]]:
        divide, floor = self.policy.divider(offers, now), self._experiment.min_exploration
        left, rows = offers.real.copy(), np.arange(len(points))
        shortest, positions = min(map(len, offers.arms)), min(points.shape[1], left.shape[1])
        columns = np.empty((len(rows), positions), np.intp)
        probabilities = np.empty((len(rows), positions))
        for position in range(positions):
            if position >= shortest:
                # A row that has run out of arms draws again, and that draw is not used.
                left[:, 0] |= ~left.any(axis=1)
            chances = sampler.with_floor(divide(left), left, floor)
            columns[:, position] = drawn = sampler.draw_rows(chances, points[:, position])
            probabilities[:, position], left[rows, drawn] = chances[rows, drawn], False
        each = zip(
            offers.arms, columns.tolist(), np.minimum(probabilities, 1).tolist(), strict=True
        )
        return [
            list(map(Placement, map(arms.__getitem__, its[: len(arms)]), chances))
            for arms, its, chances in each
        ]

    def _each_offer(
        self, x: Encoded, offered: Offered, work: Callable[[Offers, Indices | slice], list[T]]
    ) -> list[T]:
        """What `work` makes of each row. It gets a block of rows at a time, and their places."""
        policy, sizes = self.policy, list(map(len, offered.arms))
        arm_cells = policy.arm_cells + self._arm_encoder.width
        blocks = _blocks(sizes, policy.row_cells, arm_cells)
        if len(blocks) == 1:
            return work(self._offers(x, offered), slice(None))
        results: dict[int, T] = {}
        for rows in blocks:
            part = Offered._make([it[row] for row in rows] if it else () for it in offered)
            places = np.array(rows, np.intp)
            results.update(zip(rows, work(self._offers(x[places], part), places), strict=True))
        return [results[row] for row in range(len(sizes))]

    def _offers(self, x: Encoded, offered: Offered) -> Offers:
        arm_x, real, _ = self._encode_arms(offered, max(map(len, offered.arms)))
        items = offered.items if self._experiment.per_item else [""] * len(real)
        return Offers(x, offered.arms, real, arm_x, [it or "" for it in items])

    def _encode_arms(self, offered: Offered, columns: int) -> tuple[Encoded, arrays.Mask, int]:
        sizes = np.fromiter(map(len, offered.arms), np.intp, len(offered.arms))
        real = np.arange(columns) < sizes[:, None]
        shape = (*real.shape, self._arm_encoder.width)
        if not self._arm_encoder.width:
            return np.empty(shape, np.float32), real, 0
        if any(offered.features):
            declared, rows = self._declared, zip(offered.arms, offered.features, strict=True)
            given = chain.from_iterable(
                map((its or declared).get, arms, *[map(declared.get, arms)] if declared else ())
                for arms, its in rows
            )
            encoded, unreadable = self._arm_encoder.encode(list(given), 0)
        else:
            places = map(self._declared_rows.get, chain.from_iterable(offered.arms), repeat(-1))
            encoded, unreadable = self._declared_x.take(list(places), axis=0), 0
        if len(encoded) == real.size:
            return encoded.reshape(shape), real, unreadable
        arm_x = np.full(shape, np.nan, np.float32)
        arm_x[real] = encoded
        return arm_x, real, unreadable


AnyModel = Model | OfferModel


def open_model(experiment: Experiment, state: bytes | None = None) -> AnyModel:
    """The kind of model that a resolved experiment's policy needs. Raises ArmstreamError."""
    return (OfferModel if takes_offers(experiment) else Model)(experiment, state)


def _blocks(sizes: list[int], row_cells: int, arm_cells: int) -> list[list[int]]:
    """Groups of rows that need a bounded memory, once padded to the group's longest offer.

    Offers of like length go together, so a long one does not make all the short ones slow.

    >>> _blocks([3, 2_000, 4, 3], row_cells=1, arm_cells=50)
    [[1], [2, 0, 3]]
    """
    longest = max(sizes, default=0)
    if 0 < len(sizes) * (row_cells + longest * arm_cells) <= BLOCK_CELLS and (
        longest <= _PADDING * min(sizes)
    ):
        return [list(range(len(sizes)))]
    blocks: list[list[int]] = []
    room = 0
    for row in sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True):
        if room <= 0 or _PADDING * sizes[row] < longest:
            longest = sizes[row]
            room = BLOCK_CELLS // (row_cells + longest * arm_cells)
            blocks.append([])
        blocks[-1].append(row)
        room -= 1
    return blocks


def _unpadded(values: Floats, offers: Offers) -> list[list[float]]:
    return [row[: len(arms)] for row, arms in zip(values.tolist(), offers.arms, strict=True)]
