"""What a decision is expected to cost in one metric, by its arm and its context."""

import numpy as np

from armstream.policies.arrays import TINY, Encoded, Floats, Indices, Stateful, rearranged
from armstream.policies.checks import HUGE, need_array
from armstream_schemas import Experiment
from armstream_schemas.categories import first_count
from armstream_schemas.experiment_parts import vector_length

# A number's range is cut into so many bins. Categories past the most, and added ones, share bins.
_NUMBER_BINS, _MOST_CATEGORIES = 8, 32
# Later features are left out once there are so many bins.
_MOST_BINS = 128
# An estimate stands on at most so many outcomes, so that it follows a cost that moves.
_MEMORY = 5_000
# A bin's effect starts as if so many outcomes had shown that it has none.
_BIN_PRIOR = 10


class Bins:
    """Puts a context in one bin for each feature, and in bin 0, which holds every context.

    A vector has no bins.
    """

    def __init__(self, experiment: Experiment) -> None:
        self.count = 1
        # For each feature: its column, what its value is multiplied by, its bins, and the first.
        kept = []
        for column, (_, feature) in enumerate(experiment.encoded_features):
            categories = first_count(feature) if isinstance(feature, list) else feature.buckets
            size = min(categories or _NUMBER_BINS, _MOST_CATEGORIES)
            if self.count + size < _MOST_BINS and not vector_length(feature):
                kept.append((column, 1 if categories else size - 1e-3, size, self.count))
                # One more is for a missing value.
                self.count += size + 1
        columns, self._scales, self._sizes, self._firsts = np.array(kept, float).reshape(-1, 4).T
        self._columns = columns.astype(np.intp)

    def of(self, x: Encoded) -> Indices:
        """A row of bins for each context. With no columns in `x`, each is in bin 0 alone."""
        if not x.shape[1]:
            return np.zeros((len(x), 1), np.intp)
        values = x[:, self._columns] * self._scales
        bins = np.zeros((len(x), 1 + len(self._columns)), np.intp)
        bins[:, 1:] = self._firsts + np.where(np.isnan(values), self._sizes, values % self._sizes)
        return bins


class Costs(Stateful):
    """A decision's cost is the sum of its arm's effects in its context's bins. A row is an arm.

    It is a sum so that open decisions can be kept as counts by bin, and valued again as the
    estimates improve.
    """

    stored = ("effects", "counts", "means")

    def __init__(self, bins: int) -> None:
        self.effects, self.counts = np.zeros((0, bins)), np.zeros((0, bins))
        # Each arm's mean cost, over the contexts that it has lately served.
        self.means = np.zeros(0)

    def check(self, arms: int, bins: int) -> None:
        need_array(self.effects, "costs", (arms, bins), low=-HUGE)
        need_array(self.counts, "outcomes with a cost", (arms, bins), low=0)
        need_array(self.means, "mean costs", (arms,), low=-HUGE)

    @property
    def outcomes(self) -> Floats:
        return self.counts[:, 0]

    def rearrange(self, order: Indices) -> None:
        for name in self.stored:
            setattr(self, name, rearranged(getattr(self, name), order))

    def recall(self, arm: int, outcomes: int, mean: float) -> None:
        """Start an arm from the outcomes that it had before there was a limit."""
        self.counts[arm, 0] = min(outcomes, _MEMORY)
        self.effects[arm, 0] = self.means[arm] = mean

    def learn(self, arms: Indices, bins: Indices, values: Floats) -> None:
        """Each feature in turn takes up what the others leave unexplained."""
        shape, cells = self.effects.shape, arms[:, None] * self.effects.shape[1] + bins
        added = np.bincount(cells.ravel(), minlength=self.counts.size).reshape(shape)
        counts = self.counts + added
        surprises = np.bincount(arms, values - self.means[arms], shape[0])
        self.means += surprises / np.maximum(counts[:, 0], TINY)
        weights = counts + np.where(np.arange(shape[1]), _BIN_PRIOR, TINY)
        residuals = values - self.effects.ravel()[cells].sum(axis=1)
        for column in cells.T:
            step = np.bincount(column, residuals, counts.size) / weights.ravel()
            self.effects += step.reshape(shape)
            residuals -= step[column]
        self.counts = np.minimum(counts, _MEMORY)
