"""One side of the crosses: the features of contexts, or those of arms."""

from typing import Any

import numpy as np

from armstream.policies.arrays import (
    TINY,
    Encoded,
    Floats,
    Indices,
    Mask,
    Stateful,
    old_columns,
    widened,
)
from armstream.policies.checks import need_array
from armstream_schemas.categories import first_count
from armstream_schemas.experiment_parts import EncodedFeatures


class Side(Stateful):
    """Its columns are a constant, the numbers in [-1, 1], and one for each value of a category.

    A cycle is two numbers. A missing number is the mean so far. Values of a category that are
    missing or unlisted share one column. Categories go from the narrowest to the widest, as they
    were when the model began.
    """

    stored = ("sums", "origins")

    def __init__(self, features: EncodedFeatures) -> None:
        self._lay_out(features)
        # For each column: how often it was given, its sum, and its sum of squares.
        self.sums: Floats = np.zeros((3, self.width))
        # Each number's mean when it was first given: a centre that, unlike the mean, stays put.
        self.origins: Floats = np.zeros(self.ordered)
        self._summarize()

    def _lay_out(self, features: EncodedFeatures) -> None:
        numbers, cycles, sizes, first_sizes = list[int](), list[int](), {}, {}
        for source, (_, feature) in enumerate(features):
            if isinstance(feature, list):
                sizes[source], first_sizes[source] = len(feature) + 1, first_count(feature) + 1
            elif feature.buckets:
                sizes[source] = first_sizes[source] = feature.buckets + 1
            else:
                (cycles if feature.cycle else numbers).append(source)
        categories = sorted(sizes, key=first_sizes.__getitem__)
        self._numbers, self._cycles = np.array(numbers, np.intp), np.array(cycles, np.intp)
        self._categories = np.array(categories, np.intp)
        self.ordered = len(numbers) + 2 * len(cycles)
        # Where the columns of the constant end, then those of each number and each category.
        singles, self._sizes = [1] * (1 + self.ordered), [sizes[source] for source in categories]
        self.ends = np.cumsum(singles + self._sizes)
        # The same before any category was added. What a stored model depends on follows these.
        self.first_ends = np.cumsum(singles + [first_sizes[source] for source in categories])
        self.first_width = int(self.first_ends[-1])
        self.width, self.features = int(self.ends[-1]), len(self.ends) - 1
        self._starts = self.ends[self.ordered : -1].astype(np.float32)
        self._ends = self.ends[self.ordered + 1 :].astype(np.float32)
        self._others = self._starts + [first_sizes[source] - 1 for source in categories]

    def add_categories(self, features: EncodedFeatures) -> Mask:
        """Make room for the new categories, and mark the columns that were there before."""
        before = self._sizes
        self._lay_out(features)
        is_old = old_columns(1 + self.ordered, self._sizes, before)
        self.sums = widened(self.sums, is_old, 1)
        # Every outcome so far has counted for each category's column, and was zero in the new ones.
        self.sums[0, ~is_old] = self.sums[0].max()
        self._summarize()
        return is_old

    def restore(self, state: dict[str, Any]) -> None:
        need_array(state["sums"], "sums of columns", self.sums.shape)
        need_array(state["sums"][::2], "counts of columns", (2, self.width), low=0)
        need_array(state["origins"], "origins", self.origins.shape, low=-1, high=1)
        super().restore(state)
        self._summarize()

    def numbers(self, encoded: Encoded) -> Floats:
        numbers = self._given_numbers(encoded)
        np.copyto(numbers, self.means[1 : 1 + self.ordered], where=np.isnan(numbers))
        return numbers

    def categories(self, encoded: Encoded) -> Indices:
        """The column that each category sets to 1."""
        columns = encoded.take(self._categories, axis=-1) + self._starts
        # The test also fails for NaN, and for a category that this model has not heard of yet.
        lit: Indices = np.where(columns < self._ends, columns, self._others).astype(np.intp)
        return lit

    def rarest_added(self, encoded: Encoded) -> Floats:
        """For each row, the fewest outcomes that any added category in it has had, or infinity."""
        lit = self.categories(encoded)
        fewest: Floats = self.sums[1, lit].min(1, where=lit > self._others, initial=np.inf)
        return fewest

    def columns(self, encoded: Encoded, count: int | None = None) -> Floats:
        """The first `count` columns of each row, or all. `count` is one of `ends`."""
        count = count or self.width
        columns = np.zeros((len(encoded), count))
        columns[:, 0] = 1
        if self.ordered:
            columns[:, 1 : 1 + self.ordered] = self.numbers(encoded)[:, : count - 1]
        if count > 1 + self.ordered:
            lit = self.categories(encoded)[:, : np.count_nonzero(self._starts < count)]
            columns[np.arange(len(encoded))[:, None], lit] = 1
        return columns

    def observe(self, encoded: Encoded) -> None:
        numbers, first = self._given_numbers(encoded), 1 + self.ordered
        given = ~np.isnan(numbers), np.nan_to_num(numbers), np.nan_to_num(numbers) ** 2
        unseen = self.sums[0, 1:first] == 0
        self.sums[:, 1:first] += np.sum(given, axis=1)
        counts = np.bincount(self.categories(encoded).ravel(), minlength=self.width)
        self.sums[0, first:] += len(encoded)
        self.sums[1:, first:] += counts[first:]
        self._summarize()
        self.origins[unseen] = self.means[1:first][unseen]

    def fade(self, factor: float) -> None:
        self.sums *= factor

    def variances(self) -> Floats:
        """Of each column. They start at that of a number spread evenly over its range."""
        counts, _, squares = self.sums
        variances: Floats = (np.maximum(squares - counts * self.means**2, 0) + 1 / 3) / (counts + 1)
        return variances

    def penalties(self) -> Floats:
        """For each column, such that all the features together may matter as much as the constant.

        A number counts by its spread so far, so a range that was declared too wide does no harm.
        """
        penalties = np.full(self.width, float(self.features))
        penalties[0] = 1
        if self.ordered:
            variances = self.variances()[1 : 1 + self.ordered]
            # A number that hardly varies is more often dull than finely scaled.
            penalties[1 : 1 + self.ordered] *= variances + 0.1 * variances.mean()
        return penalties

    def centred(self, penalties: Floats) -> Floats:
        """The matrix that puts these penalties on the first columns as if they were centred."""
        means = self.means[: len(penalties)]
        matrix: Floats = penalties[0] * np.outer(means, means) + np.diag([0, *penalties[1:]])
        return matrix

    def _given_numbers(self, encoded: Encoded) -> Floats:
        numbers: Floats = (encoded.take(self._numbers, axis=-1) * 2 - 1).astype(float)
        if not len(self._cycles):
            return numbers
        angles = encoded.take(self._cycles, axis=-1) * (2 * np.pi)
        return np.concatenate([numbers, np.cos(angles), np.sin(angles)], axis=-1)

    def _summarize(self) -> None:
        self.means: Floats = (self.sums[1] / np.maximum(self.sums[0], TINY)).clip(-1, 1)
        self.means[0] = 1
