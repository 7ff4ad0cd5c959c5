"""UCB-Tree."""

import math
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta

from armstream.policies.arrays import TINY, Encoded, Floats, Indices, Mask
from armstream.policies.base import ContinuousPolicy, Evidence, Outcomes, Regions
from armstream.policies.columns import Columns
from armstream.policies.noise import Noise
from armstream.policies.optimism import highest_bounds, shares_near_the_top
from armstream.policies.tree import split_rules
from armstream.policies.tree import words as tree_words
from armstream.policies.tree.trees import Trees
from armstream_schemas import Experiment

# The mean of a leaf with no outcome. Finite, so that such leaves tie.
_UNSEEN = 1e5
_FEW_COLUMNS = 2
_LINEAR_COLUMNS = 32


class UCBTree(ContinuousPolicy):
    """Cut the contexts into leaves, and play the highest `mean + C sqrt(log t / n) + L diameter`.

    Each finite arm has its own tree. Continuous arms share one tree over context and action, and
    the action is drawn evenly inside the best leaf. C is `exploration` and L is `lipschitz`. Both
    are meant for a noise of 0.5, and shrink with the measured noise unless `noise` fixes it.

    Algorithm 4 of Rudin, Tracà and Wang, "Introduction to Stochastic Multi-Armed Bandits".

    >>> from armstream.model import Model, Offers, Shown
    >>> from armstream_schemas.experiment_file import parse_experiment
    >>> settings = {"arms": ["a", "b"], "features": {"age": {"min": 0, "max": 1}}}
    >>> model = Model(experiment := parse_experiment("x", {**settings, "policy": "ucb-tree"}))
    >>> ages, is_b = np.random.default_rng(0).random((400, 1), np.float32), np.arange(400) % 2
    >>> clicks = (ages[:, 0] > 0.5) == is_b
    >>> model.learn(Shown.of(experiment, ["a", "b"] * 200, ages, clicks, [0] * 400))
    >>> model.probabilities(Offers(np.float32([[0.2], [0.8]])), now=0)
    array([[0.995, 0.005],
           [0.005, 0.995]])
    """

    class Options(ContinuousPolicy.Options):
        split: Literal["dyadic", "variance"] | None = None
        leaves: Literal["mean", "linear"] | None = None
        exploration: Annotated[float, Meta(ge=0, le=1e3)] | None = None
        lipschitz: Annotated[float, Meta(ge=0, le=1e3)] | None = None
        noise: Annotated[float, Meta(gt=0, le=1)] | None = None
        max_leaves: Annotated[int, Meta(ge=1, le=4096)] | None = None

    stored = ("trees", "noise")
    takes_shifts = True

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        self._experiment = experiment
        linear = self.options.leaves == "linear"
        self.trees = Trees(experiment, linear=linear, max_leaves=self.options.max_leaves)
        self.noise = Noise()

    @classmethod
    def read_options(cls, experiment: Experiment) -> Any:
        options = super().read_options(experiment)
        columns = Columns(experiment, phases=True).count
        options.split = options.split or ("dyadic" if columns <= _FEW_COLUMNS else "variance")
        linear = options.split == "variance" and columns <= _LINEAR_COLUMNS
        options.leaves = options.leaves or ("linear" if linear else "mean")
        # One tree holds all continuous arms, so a leaf that is given up loses good ones for ever.
        exploration, slope = (0.25, 0.7) if experiment.actions else (0.2, 0.5)
        if options.exploration is None:
            options.exploration = exploration
        if options.lipschitz is None:
            slope = slope if options.split == "dyadic" else 0.1
            options.lipschitz = round(slope / max(columns + len(experiment.actions), 1) ** 0.5, 4)
        options.max_leaves = options.max_leaves or (1024 if experiment.actions else 64)
        return options

    def learn(self, outcomes: Outcomes) -> None:
        dyadic = partial(
            split_rules.dyadic,
            confidence=self._confidence(self.noise.count + outcomes.weights.sum()),
            lipschitz=self.options.lipschitz,
        )
        rule = dyadic if self.options.split == "dyadic" else split_rules.variance
        means, spreads = self.trees.learn(outcomes, rule)
        self.noise.add(outcomes.rewards - means.clip(0, 1), spreads, outcomes.weights)

    def predict(self, x: Encoded, arms: int) -> Floats:
        return self.predict_with_errors(x, arms)[0]

    def predict_with_errors(self, x: Encoded, arms: int) -> tuple[Floats, Floats]:
        points = self.trees.points(x)
        leaves = self.trees.forest.find(points, np.arange(arms))
        means, spreads = self.trees.estimate(points, leaves)
        return means, self.noise.size * spreads

    def probabilities(self, x: Encoded, eligible: Mask, evidence: Evidence) -> Floats:
        points = self.trees.points(x)
        leaves = self.trees.forest.find(points, np.arange(eligible.shape[1]))
        picks = max(len(x), evidence.crowd)
        means, bonuses = self._index(points, leaves, evidence.pending.sum() + picks)
        return highest_bounds(means, bonuses, eligible, evidence)

    def regions(self, x: Encoded, pending: float) -> Regions:
        rows, leaves, points = self._crossing(x)
        means, bonuses = self._index(points, leaves[:, None], pending + len(x))
        known = (self.noise.count + 1) / (self.noise.count + pending + len(x))
        shares = shares_near_the_top(rows, means[:, 0], bonuses[:, 0], known)
        rows, leaves, shares = rows[shares > 0], leaves[shares > 0], shares[shares > 0]
        forest, first = self.trees.forest, self.trees.columns.count
        low, high = (end[leaves, first:].astype(float) for end in (forest.low, forest.high))
        return Regions(rows, low, high, shares)

    def best_actions(self, x: Encoded) -> Floats:
        rows, leaves, points = self._crossing(x)
        means, spreads = self.trees.estimate(points, leaves[:, None])
        # A leaf that was lucky once or twice is no evidence of a good action.
        order = np.lexsort(((self.noise.size * spreads - means)[:, 0], rows))
        best = order[rows.searchsorted(np.arange(len(x)))]
        return points[best, self.trees.columns.count :].astype(float)

    def check_restored(self, arms: int) -> None:
        self.trees.check(arms)

    def rearrange(self, order: Indices) -> None:
        self.trees.rearrange(order)

    def add_categories(self, experiment: Experiment) -> None:
        self.columns = Columns(experiment)
        self.trees.add_categories(experiment)

    def fade(self, factor: float) -> None:
        self.trees.fade(factor)
        self.noise.fade(factor)

    def arm_bytes(self) -> int:
        return self.trees.leaf_bytes

    def describe(self, arms: list[str]) -> list[str]:
        return tree_words.describe(self.trees, self._experiment, arms)

    def _confidence(self, rounds: float) -> float:
        return float(self.options.exploration * math.sqrt(math.log(max(rounds, 2))))

    def _measured_noise(self) -> float:
        if not self._experiment.actions:
            return self.noise.size
        # A safe action, such as a low price, has next to no noise. Judged by that alone, the
        # better and riskier ones would never be tried again.
        count, total = self.trees.ridges.sums[:, 0, [0, -1]].sum(axis=0)
        mean = float(total / max(count, 1))
        return max(self.noise.size, min(mean, 1 - mean))

    def _index(self, points: Encoded, leaves: Indices, open_pulls: float) -> tuple[Floats, Floats]:
        """Eq. 11 in two parts: what more pulls leave alone, and the bonus that they shrink."""
        scale = 2 * (self.options.noise or self._measured_noise())
        means, spreads = self.trees.estimate(points, leaves)
        diameters = np.sqrt((self.trees.sides(slice(None)) ** 2).sum(axis=1))
        extra = scale * self.options.lipschitz * diameters + _UNSEEN * (self.trees.counts < TINY)
        confidence = scale * self._confidence(self.noise.count + open_pulls)
        return means + extra[leaves], confidence * spreads

    def _crossing(self, x: Encoded) -> tuple[Indices, Indices, Encoded]:
        """Each context's leaves, and for each a point with the action in the leaf's middle."""
        forest, contexts = self.trees.forest, self.trees.points(x)
        rows, leaves = forest.crossing(contexts)
        middles = (forest.low + forest.high)[:, contexts.shape[1] :] / 2
        return rows, leaves, np.hstack([contexts[rows], middles[leaves]])
