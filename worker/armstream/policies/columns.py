"""From encoded features to the columns that a contextual policy works with."""

from functools import cached_property
from typing import Any

import numpy as np

from armstream.policies.arrays import Encoded, Indices, Mask, old_columns
from armstream_schemas import Experiment, Feature
from armstream_schemas.categories import category_codes, first_count


class Columns:
    """Expands encoded features to columns in [0, 1]: numbers first, then cycles, then categories.

    A missing number is the middle of its range. A cycle is its cosine and sine, or with `phases`
    just its phase. A category is a column for each value, all zero for "other" and for missing.
    A vector is several numbers.
    """

    def __init__(self, experiment: Experiment, *, phases: bool = False) -> None:
        numbers, self._cycles, self._categories, sizes = [], [], [], []
        # For each category: how many values the model began with.
        self.first_sizes: list[int] = []
        codes: list[int] = []
        self.labels: list[tuple[str, Feature | str]] = []
        values: list[tuple[str, Feature | str]] = []
        for column, (name, feature) in enumerate(experiment.encoded_features):
            if isinstance(feature, list) or feature.buckets:
                names = feature if isinstance(feature, list) else _bucket_names(feature)
                self._categories.append(column)
                sizes.append(len(names))
                self.first_sizes.append(first_count(names))
                codes += category_codes(names)
                values += [(name, str(value)) for value in names]
            elif feature.cycle and not phases:
                self._cycles.append(column)
            else:
                numbers.append(column)
        declared: list[Any] = experiment.encoded_features
        self.labels = [declared[column] for column in numbers + self._cycles * 2] + values
        # The columns of each vector.
        self.vectors: dict[str, slice] = {}
        for column, (name, number) in enumerate(declared[source] for source in numbers):
            if number.vector:
                self.vectors[name] = slice(
                    self.vectors.get(name, slice(column, 0)).start, column + 1
                )
        self._numbers = np.array(numbers, np.intp)
        self.numbers, self.cycles, self.sizes = len(numbers), len(self._cycles), sizes
        self.ordered = self.numbers + 2 * self.cycles
        self.count = len(self.labels)
        self._sources = np.repeat(np.array(self._categories, np.intp), sizes)
        self._values = np.array(codes, np.float32)

    @cached_property
    def added(self) -> Indices:
        """The columns of the categories that were added after the model began."""
        return np.flatnonzero(~old_columns(self.ordered, self.sizes, self.first_sizes))

    def among(self, before: "Columns") -> Mask:
        """Marks the columns that were there before some categories were added."""
        return old_columns(self.ordered, self.sizes, before.sizes)

    def expand(self, x: Encoded, missing: float = 0.5) -> Encoded:
        numbers = x.take(self._numbers, axis=1)
        numbers[np.isnan(numbers)] = missing
        if self.count == self.numbers:
            return numbers
        angles = x[:, self._cycles] * np.float32(2 * np.pi)
        waves = (
            np.nan_to_num(np.hstack([np.cos(angles), np.sin(angles)])) if self.cycles else angles
        )
        parts = [numbers, (waves + 1) / 2, x[:, self._sources] == self._values]
        return np.concatenate(parts, axis=1, dtype=np.float32)


def _bucket_names(feature: Feature) -> list[str | int]:
    return [f"hashed group {i}" for i in range(feature.buckets or 0)]
