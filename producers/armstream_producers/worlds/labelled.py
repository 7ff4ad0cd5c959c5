"""A labelled table as a world: a row is a context, a class is an arm, the right class pays 1."""

import math
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from armstream.csv.sheet import Sheet, read_sheet
from armstream.csv.values import spreadsheet_day
from armstream_producers.worlds.base import Contexts, Floats, Integers, Numbers, World
from armstream_schemas import limits

_LISTED_CATEGORIES = 64  # With more, values are hashed into this many buckets.
_OUTLIERS = 0.01  # The share at each end that a range leaves out.


class Labelled(World):
    """Plays the rows in a shuffled order, and shuffles again after each pass."""

    def __init__(self, path: Path | str, label: str) -> None:
        sheet = read_sheet(path, needs=[label])
        label = sheet.column(label)
        labels = sheet.categories(label)
        self._rows = np.flatnonzero([value is not None for value in labels])
        if unlabelled := len(labels) - len(self._rows):
            sheet.note(f"left out {unlabelled:,} rows with no {label!r}")

        features: dict[str, Any] = {}
        self._values: dict[str, list[Any]] = {}
        # Sorted, so that the order of the columns changes no result.
        for name in sorted(set(sheet.names) - {label}, key=str.casefold):
            if inferred := infer_feature(sheet, name):
                features[name], self._values[name] = inferred
        if len(features) > limits.FEATURES:
            raise sheet.error(f"has {len(features):,} features; the limit is {limits.FEATURES}")

        super().__init__(Path(path).name, _classes(sheet, label, labels), features)
        self.rounds = len(self._rows)
        self.notes = sheet.notes
        self._right = np.array([self._column.get(value or "", -1) for value in labels])

    def contexts(self, seed: int, numbers: Numbers) -> Contexts:
        columns = self._values.items()
        return Contexts(
            [
                {name: values[row] for name, values in columns if values[row] is not None}
                for row in self.rows(seed, numbers).tolist()
            ]
        )

    def chances(self, seed: int, numbers: Integers) -> Floats:
        chances = np.zeros((len(numbers), len(self.arms)))
        chances[np.arange(len(numbers)), self._right[self.rows(seed, numbers)]] = 1
        return chances

    def rows(self, seed: int, numbers: Numbers) -> Integers:
        """The row of the table that each round plays."""
        passes, places = np.divmod(np.asarray(numbers, dtype=np.int64), len(self._rows))
        for lap in set(passes.tolist()):
            during = passes == lap
            places[during] = _shuffle(seed, lap, len(self._rows))[places[during]]
        return np.asarray(self._rows[places])


@lru_cache(maxsize=8)
def _shuffle(seed: int, lap: int, size: int) -> Integers:
    return np.random.default_rng([seed, 2, lap]).permutation(size)


def _classes(sheet: Sheet, label: str, labels: list[str | None]) -> list[str]:
    classes = sorted({value for value in labels if value is not None}, key=str.casefold)
    if not 2 <= len(classes) <= limits.ARMS:
        raise sheet.error(
            f"a label needs 2 to {limits.ARMS:,} different values; {label!r} has {len(classes):,}"
        )
    if len(longest := max(classes, key=len)) > limits.NAME_CHARS:
        raise sheet.error(f"the label {longest[:40]!r} is over {limits.NAME_CHARS} characters long")
    return classes


def infer_feature(sheet: Sheet, name: str) -> tuple[Any, list[Any]] | None:
    """A column's declaration as a feature and its values, or None if it tells no rows apart."""
    if (numbers := _numbers(sheet, name)) is not None:
        span = _span(numbers[~np.isnan(numbers)])
        if span:
            return span, [None if math.isnan(x) else x for x in numbers.tolist()]
    values = sheet.categories(name)
    distinct = list(dict.fromkeys(value for value in values if value is not None))
    if len(set(values)) < 2:
        sheet.note(f"left out the column {name!r}: it is the same in every row")
        return None
    if len(distinct) <= _LISTED_CATEGORIES:
        return distinct, values
    if len(distinct) > len(values) / 2:
        sheet.note(f"left out the column {name!r}: its text hardly ever repeats")
        return None
    return {"buckets": _LISTED_CATEGORIES}, values


def _numbers(sheet: Sheet, name: str) -> Floats | None:
    """A date is the number that a spreadsheet would have saved for it."""
    if sheet.is_numeric(name):
        return sheet.numbers(name, strict=False)
    return spreadsheet_day(sheet.times(name)) if sheet.is_dates(name) else None


def _span(numbers: Floats) -> dict[str, float] | None:
    """Values are clipped to the range, so a few wild ones must not squeeze the rest together."""
    numbers = numbers.clip(-limits.REWARD_SIZE, limits.REWARD_SIZE)
    for tail in (_OUTLIERS, 0) if len(numbers) else ():
        low, high = np.quantile(numbers, [tail, 1 - tail], method="nearest").tolist()
        if low < high:
            return {"min": low, "max": high}
    return None
