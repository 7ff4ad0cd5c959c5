"""Regression trees that grow as outcomes arrive, in bounded memory: one tree an arm."""

from collections.abc import Callable

import numpy as np

from armstream.policies.actions import ActionSpace
from armstream.policies.arrays import NEW, TINY, Encoded, Floats, Indices, Stateful, renumbering
from armstream.policies.base import Outcomes
from armstream.policies.columns import Columns
from armstream.policies.ridges import Ridges
from armstream.policies.tree.bins import BINS, Bins, Cuts
from armstream.policies.tree.forest import Forest
from armstream.policies.tree.recent import Recent
from armstream_schemas import Experiment

# No tree grows once all leaves together take this much.
TREE_BYTES = 4_000_000
_DEEPEST = 24
_NARROWEST = 1e-4

SplitRule = Callable[["Trees", Indices], Cuts]


class Trees(Stateful):
    """A point is a context's columns and then, with continuous arms, its action."""

    stored = ("forest", "ridges", "bins", "recent")

    def __init__(self, experiment: Experiment, *, linear: bool, max_leaves: int) -> None:
        self.linear, self._max_leaves = linear, max_leaves
        self._width = len(experiment.encoded_features)
        self._lay_out(experiment)
        size = len(self._cells)
        self.forest, self.bins = Forest(size), Bins(size)
        self.ridges = Ridges(np.array([0.1, *[1.0] * size] if linear else [TINY]))
        self.recent = Recent(self._width + len(experiment.actions))

    def _lay_out(self, experiment: Experiment) -> None:
        self.columns = columns = Columns(experiment, phases=True)
        # A category's column has two values, and so has a stepped action a few. Zero: any value.
        cells = np.repeat([0.0, 2.0], [columns.numbers, columns.count - columns.numbers])
        self._cells = np.append(cells, ActionSpace(experiment).cells)
        self._stretch = np.append(2 - cells / 2, [2] * len(experiment.actions)).astype(np.float32)

    def add_categories(self, experiment: Experiment) -> None:
        before = self.columns
        self._lay_out(experiment)
        is_old = np.append(self.columns.among(before), np.ones(len(experiment.actions), bool))
        self.forest.widen(is_old)
        self.bins.widen(is_old)
        if self.linear:
            self.ridges.widen(np.append(True, is_old))

    @property
    def leaf_bytes(self) -> int:
        return 8 * ((self.ridges.size + 1) ** 2 + (2 * BINS + 1) * len(self._cells) + 16)

    @property
    def counts(self) -> Floats:
        """The outcomes in each leaf."""
        return self.ridges.sums[:, 0, 0]

    def points(self, x: Encoded) -> Encoded:
        columns = self.columns.expand(x)
        return columns if x.shape[1] == self._width else np.hstack([columns, x[:, self._width :]])

    def sides(self, leaves: Indices | slice) -> Floats:
        """The extent of leaves along each column, which is zero where they hold one value."""
        sides: Floats = (self.forest.high[leaves] - self.forest.low[leaves]).astype(float)
        several = np.where(self._cells > 0, sides * self._cells > 1.5, sides > _NARROWEST)
        sides[~several] = 0
        return sides

    def estimate(self, points: Encoded, leaves: Indices) -> tuple[Floats, Floats]:
        """Means and spreads, as in `Ridges`, of each point in its row of `leaves`."""
        if self.linear:
            return self.ridges.estimate_each(self._terms(points), leaves)
        means = self.ridges.sums[:, 1, 0] / np.maximum(self.counts, TINY)
        means, spreads = means[leaves], (np.maximum(self.counts, 1) ** -0.5)[leaves]
        # A leaf may be sure from outcomes that came before a category did. That category goes by
        # its own outcomes in the leaf, or it would never be tried enough to earn a split.
        for column in self.columns.added:
            rows = points[:, column] == 1
            counts = self.bins.counts[leaves[rows], column, -1] + 1
            means[rows] = (self.bins.totals[leaves[rows], column, -1] + means[rows]) / counts
            spreads[rows] = counts**-0.5
        return means, spreads

    def learn(self, outcomes: Outcomes, rule: SplitRule) -> tuple[Floats, Floats]:
        """Returns the outcomes' estimates from before."""
        arms, x, rewards, weights = outcomes
        points = self.points(x)
        leaves = self.forest.find(points, arms[:, None])[:, 0]
        means, spreads = self.estimate(points, leaves[:, None])
        self._add(leaves, points, rewards, weights)
        self.recent.add(leaves, x, rewards, weights)
        leaves = np.unique(leaves)
        while len(leaves := self._with_room(leaves)) and len(self._cells):
            leaves = self._split(rule(self, leaves))
        return means[:, 0], spreads[:, 0]

    def check(self, trees: int) -> None:
        leaves, columns = len(self.forest.tree), len(self._cells)
        self.forest.check(trees, columns)
        self.ridges.check(leaves)
        self.bins.check(leaves, columns)
        self.recent.check(leaves)

    def rearrange(self, order: Indices) -> None:
        before = len(self.counts)
        leaves = self.forest.rearrange(order)
        self.ridges.rearrange(leaves)
        self.bins.rearrange(leaves)
        self.recent.renumber(renumbering(leaves, before))

    def fade(self, factor: float) -> None:
        self.ridges.fade(factor)
        self.bins.fade(factor)
        self.recent.weights *= factor

    def _terms(self, points: Encoded) -> Encoded:
        terms = np.ones((len(points), self.ridges.size), np.float32)
        if self.linear:
            terms[:, 1:] = points * self._stretch - (self._stretch - 1)
        return terms

    def _add(self, leaves: Indices, points: Encoded, rewards: Floats, weights: Floats) -> None:
        low, high = self.forest.low[leaves], self.forest.high[leaves]
        self.ridges.add(leaves, self._terms(points), rewards, weights)
        self.bins.add(leaves, (points - low) / (high - low), rewards, weights)

    def _room(self) -> tuple[Indices, int]:
        """How many more leaves each tree may have, and how many all together may."""
        sizes = np.bincount(self.forest.tree)
        return self._max_leaves - sizes, max(TREE_BYTES // self.leaf_bytes - len(self.counts), 0)

    def _with_room(self, leaves: Indices) -> Indices:
        each, overall = self._room()
        roomy = (each[self.forest.tree[leaves]] > 0) & (self.forest.depth[leaves] < _DEEPEST)
        return leaves[roomy & (overall > 0)]

    def _split(self, cuts: Cuts) -> Indices:
        """Make those of the cuts that fit, and return the halves."""
        if not len(cuts.leaves):
            return cuts.leaves
        cuts, thresholds = self._fitting(cuts)
        parents = self.ridges.sums[cuts.leaves, 0, :-1] / self.counts[cuts.leaves, None]
        counts, totals = self.bins.sides(cuts)
        order = np.append(np.arange(len(self.counts)), np.full(len(cuts.leaves), NEW))
        order[cuts.leaves] = NEW
        halves = np.append(cuts.leaves, self.forest.split(cuts.leaves, cuts.columns, thresholds))
        self.ridges.rearrange(order)
        self.bins.rearrange(order)

        recent = self.recent
        rows = np.flatnonzero(order[recent.leaves] == NEW)
        points, trees = self.points(recent.x[rows]), self.forest.tree[recent.leaves[rows]]
        recent.leaves[rows] = self.forest.find(points, trees[:, None])[:, 0]
        self._add(recent.leaves[rows], points, recent.rewards[rows], recent.weights[rows])
        self._inherit(halves, np.tile(cuts.columns, 2), np.tile(parents, (2, 1)), counts, totals)
        return halves

    def _fitting(self, cuts: Cuts) -> tuple[Cuts, Encoded]:
        """The cuts that there is room for, and their thresholds, which fall between cells."""
        each, overall = self._room()
        trees = self.forest.tree[cuts.leaves]
        earlier = np.tril(trees[:, None] == trees, -1).sum(axis=1)
        cuts = Cuts._make(part[earlier < each[trees]][:overall] for part in cuts)
        low, high = (end[cuts.leaves, cuts.columns] for end in (self.forest.low, self.forest.high))
        thresholds, cells = low + (high - low) * cuts.bins / BINS, self._cells[cuts.columns]
        edges = np.round(thresholds * cells).clip(
            np.round(low * cells) + 1, np.round(high * cells) - 1
        )
        return cuts, np.where(cells > 0, edges / np.maximum(cells, 1), thresholds).astype(
            np.float32
        )

    def _inherit(
        self, halves: Indices, columns: Indices, centres: Floats, counts: Floats, totals: Floats
    ) -> None:
        """Outcomes that were in the bins but are no longer recent enter as one heavy point."""
        older = counts - self.bins.moments[halves, 0]
        means = (totals - self.bins.moments[halves, 1]) / np.maximum(older, TINY)
        if self.linear:
            middles = self._terms((self.forest.low[halves] + self.forest.high[halves]) / 2)
            along = np.arange(len(halves)), columns + 1
            one_hot = self._stretch[columns] == 1
            centres[along] = np.where(one_hot, middles[along].round(), middles[along])
        some = older > 0.5
        self.ridges.add(
            halves[some], centres[some].astype(np.float32), means[some].clip(0, 1), older[some]
        )
