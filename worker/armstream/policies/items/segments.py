"""Features under `per_item`: what they do for all items, and what they do within each.

An arm's mean in a context is the product of two parts.

1. A *factor* that all items share, from one regression on the features of contexts and arms.
2. The item's own mean for that arm, with the factors taken out of its outcomes. It is kept for
   all of the item's contexts, and for each *segment*: the contexts with one value of one feature.

A segment borrows from the item's other contexts. How much depends on the feature's *importance*:
the share of the differences between an item's arms that changes with the feature. All items
together teach that. At 0 the feature costs an item nothing, and at 1 each segment is on its own.
"""

from itertools import chain
from typing import Any

import numpy as np
from msgspec.structs import replace

from armstream.policies.arrays import TINY, Encoded, Floats, Indices, Stateful
from armstream.policies.checks import HUGE, need_array
from armstream.policies.exposure import without_factors
from armstream.policies.items.prior import OWN_VARIANCE, Arms, Prior
from armstream.policies.items.rows import Rows, arm_ids
from armstream.policies.offers import Menu, Shown
from armstream.policies.squarecb import SquareCB
from armstream_schemas import Experiment
from armstream_schemas.categories import first_count
from armstream_schemas.experiment_parts import vector_length

# Each feature adds a cell to the item's row for every outcome, and work to every decision.
MOST_FEATURES = 16
# Past this many, an item forgets the cells that have gone longest without an outcome.
CELLS_OF_AN_ITEM = 4_000
# A number's range, or a cycle, is cut into this many segments.
_BINS = 4
# The importances that are compared by how well each would have predicted the outcomes.
_IMPORTANCES = np.array([0, 0.02, 0.06, 0.15, 0.3, 0.5, 0.75, 1])
# No importance falls further behind than this in log likelihood, so that it can come back.
_MOST_DOUBT = 100
_LARGEST_FACTOR = 4
_LENGTH_BYTES = 4


class Segments(Stateful):
    """An item's row gains a second part for this, whose cells are arms, and arms in segments."""

    stored = ("regression", "taught", "fits")

    def __init__(self, experiment: Experiment) -> None:
        # A vector has no segments, so only the regression reads it.
        kinds = [kind for _, kind in experiment.encoded_features]
        self._segmented = [column for column, kind in enumerate(kinds) if not vector_length(kind)]
        features = [kinds[column] for column in self._segmented]
        self.regression = SquareCB(regression_experiment(experiment))
        # The weight of the outcomes that the regression was taught, and their weighted sum.
        self.taught: Floats = np.zeros(2)
        # The log likelihood of each importance of each feature.
        self.fits: Floats = np.zeros((len(features), len(_IMPORTANCES)))
        values = [
            first_count(kind) if isinstance(kind, list) else kind.buckets or 0 for kind in features
        ]
        self._is_number = np.array(values) == 0
        # The other segments of a feature are many, so their own parts partly cancel.
        self._rest_share = 1 / np.maximum(np.where(self._is_number, _BINS, values) - 1, 1)[:, None]
        # The numbers that deciding holds for each context, and for each of its arms.
        self.cells = self.regression.row_cells + 1_000, self.regression.arm_cells + 8 * len(values)

    def configure(self, experiment: Experiment) -> None:
        self._names_differ_by_item = experiment.any_arms
        self.regression.configure(regression_experiment(experiment))

    def restore(self, state: dict[str, Any]) -> None:
        need_array(state["taught"], "sums", (2,), low=0)
        need_array(state["fits"], "importances", self.fits.shape, low=-_MOST_DOUBT, high=0)
        super().restore(state)

    @property
    def importances(self) -> Floats:
        """The posterior mean for each feature. Before any outcome they add up to under a half."""
        likelihoods = np.exp(self.fits)
        likelihoods[:, 0] *= 1 + len(_IMPORTANCES) * (len(self.fits) - 1)
        means: Floats = likelihoods @ _IMPORTANCES / likelihoods.sum(axis=1)
        return means

    def posterior(
        self, menu: Menu, parts: Rows, known: Prior, ratios: Floats
    ) -> tuple[Floats, Floats]:
        """The Beta posterior of each arm of the menu in turn. `parts` has an item for each row."""
        owners = menu.real.nonzero()[0]
        ids = self._cell_ids(menu.x[owners], list(chain.from_iterable(menu.arms)))
        evidence = _Evidence(parts, owners, ids, known, ratios)
        means, strengths = evidence.combined(self.importances[:, None], self._rest_share)
        wins = means * strengths
        return wins, wins / _inside(means * self._factors(menu)) - wins

    def learn(
        self, shown: Shown, owners: Indices, parts: Rows, known: Prior, ratios: Floats
    ) -> None:
        """Add outcomes to `parts`, where `owners` has the place of each one's item."""
        ids = self._cell_ids(shown.x, shown.arms)
        evidence = _Evidence(parts, owners, ids, known, ratios)
        means, _ = evidence.combined(self.importances[:, None], self._rest_share)
        rewards, weights = without_factors(shown.rewards, self._factors(shown.as_menu()), means)
        weights *= shown.weights

        # Each importance is scored on outcomes that it has not seen, so the score is honest
        # however the arms were chosen.
        guesses, _ = evidence.by_feature(_IMPORTANCES[:, None, None], self._rest_share)
        scores = rewards * np.log(guesses) + (1 - rewards) * np.log1p(-guesses)
        self.fits += (scores @ (weights / evidence.ratios)).T
        self.fits = np.maximum(self.fits - self.fits.max(axis=1, keepdims=True), -_MOST_DOUBT)

        # An arm gets traffic on the items where it wins. So that the regression does not take
        # that for the arm's own merit, an item's later outcomes count for less and less.
        fresh = shown.weights * evidence.strengths / (evidence.strengths + evidence.counts[0])
        self.taught += fresh.sum(), fresh @ shown.rewards
        arms = [""] * len(fresh) if self._names_differ_by_item else shown.arms
        self.regression.learn(shown._replace(arms=arms, weights=fresh, positions=0 * owners))

        each = len(ids)
        tiled = np.tile(owners, each), ids.ravel(), np.tile(weights, each), np.tile(rewards, each)
        parts.add(*tiled, names=[])
        parts.keep_latest(CELLS_OF_AN_ITEM)

    def _factors(self, menu: Menu) -> Floats:
        if self._names_differ_by_item:
            menu = menu._replace(arms=[[""] * len(arms) for arms in menu.arms])
        count, total = self.taught
        # Both means are raised by a little, so that with hardly any reward the factor is 1.
        little = 1 / (count + 1)
        factors = (self.regression.predict(menu, 0) + little) / (total * little + little)
        return np.asarray(factors[menu.real].clip(1 / _LARGEST_FACTOR, _LARGEST_FACTOR))

    def _cell_ids(self, x: Encoded, arms: list[str]) -> Indices:
        """A column for each arm: the id of its own cell, then of its cell in each segment."""
        x = x[:, self._segmented]
        values = np.where(self._is_number, np.minimum(x * _BINS, _BINS - 1), x)
        segments = np.nan_to_num(values + 1).astype(np.intp) + 1_024 * np.arange(1, x.shape[1] + 1)
        salts = np.vstack([np.zeros(len(x), np.intp), segments.T]) * 2_654_435_761
        ids: Indices = (arm_ids(arms) ^ salts) & 0xFFFFFFFF
        return ids


class _Evidence:
    """On some arms, each in one context of one item. Counts are in outcomes that are clicks."""

    def __init__(
        self, parts: Rows, owners: Indices, ids: Indices, known: Prior, ratios: Floats
    ) -> None:
        found = parts.find(np.tile(owners, len(ids)), ids.ravel())
        counts, totals = (column.reshape(ids.shape) for column in found)
        # Every outcome is in one cell more than there are features.
        count, total = (parts.cells[name] / len(ids) for name in ("count", "total"))
        level = known.level(Arms(parts.owners, count, total, 0 * count, 0 * count), ratios)
        nothing = np.zeros(len(owners))
        unseen = Arms(owners, nothing, nothing, nothing, nothing + OWN_VARIANCE)
        wins, losses = known.posterior(unseen, level)
        self.strengths, self.means = wins + losses, wins / (wins + losses)
        self.ratios = np.maximum(level.variance / (level.base * (1 - level.base)), TINY)[owners]
        self.counts, self.totals = counts / self.ratios, np.minimum(totals, counts) / self.ratios

    def by_feature(self, importance: Floats, rest_share: Floats) -> tuple[Floats, Floats]:
        """The posterior's mean and strength, with a row for each feature as if it were alone."""
        rest = np.maximum(self.counts[0] - self.counts[1:], TINY)
        seen = np.clip((self.totals[0] - self.totals[1:]) / rest, 0, 1)
        common = 1 - importance
        trust = common * rest / ((common + importance * rest_share) * rest + self.strengths)
        mean = self.means + trust * (seen - self.means)
        strength = self.strengths / np.maximum(1 - trust * common, 1 / HUGE)
        total = strength + self.counts[1:]
        return _inside((strength * mean + self.totals[1:]) / total), total

    def combined(self, importances: Floats, rest_share: Floats) -> tuple[Floats, Floats]:
        """The posterior's mean and strength. Each feature adds its shift, and its doubt."""
        strength = self.strengths + self.counts[0]
        mean = _inside((self.strengths * self.means + self.totals[0]) / strength)
        means, strengths = self.by_feature(importances, rest_share)
        odds = _log_odds(mean) + (_log_odds(means) - _log_odds(mean)).sum(axis=0)
        doubt = 1 / strength + np.maximum(1 / strengths - 1 / strength, 0).sum(axis=0)
        return _inside(0.5 + 0.5 * np.tanh(odds / 2)), 1 / doubt


def regression_experiment(experiment: Experiment) -> Experiment:
    """The experiment as the regression sees it: with no items, and one position."""
    return replace(experiment, policy="squarecb", per_item=False, positions=1)


def split_parts(rows: list[bytes]) -> tuple[list[bytes], list[bytes]]:
    """Each row's own part, and the part for its segments. The first one's length ends the row."""
    ends = [int.from_bytes(row[-_LENGTH_BYTES:]) for row in rows]
    pairs = list(zip(rows, ends, strict=True))
    return [row[:end] for row, end in pairs], [row[end:-_LENGTH_BYTES] for row, end in pairs]


def join_parts(own_parts: list[bytes], segment_parts: list[bytes]) -> list[bytes]:
    pairs = zip(own_parts, segment_parts, strict=True)
    return [own + segments + len(own).to_bytes(_LENGTH_BYTES) for own, segments in pairs]


def _inside(means: Floats) -> Floats:
    return np.clip(means, 1e-9, 1 - 1e-4)


def _log_odds(means: Floats) -> Floats:
    return np.log(means / (1 - means))
