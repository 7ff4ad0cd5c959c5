"""The terms that kernel UCB regresses on: straight lines, curves in one feature, and waves."""

from functools import lru_cache
from typing import cast

import numpy as np

from armstream.policies.arrays import Encoded, Floats, Indices, Mask, old_columns, widened

CONSTANT, LINE, CATEGORY, CURVE, WAVE, BROAD_WAVE = range(6)

_CURVES, _CURVES_EACH = 32, 10
_FEWEST_WAVES, _MOST_WAVES = 16, 32
_LENGTH = 0.3
# Two categories lie further apart than two random numbers, so their waves are slower.
_CATEGORY_PACE = 0.35
_BROAD = 4  # One wave in so many crosses all features.


class Expansion:
    """Each term has a kind, a group within its kind, and a prior variance if the signal's is 1.

    A stored model means nothing under other terms: a change here needs a new model format.
    """

    def __init__(self, ordered: int, sizes: tuple[int, ...], first_sizes: tuple[int, ...]) -> None:
        """Each category has so many values, of which the model began with `first_sizes`."""
        features = ordered + len(sizes)
        owners = np.repeat(np.arange(features), [1] * ordered + list(sizes))
        is_number, is_first = owners < ordered, old_columns(ordered, sizes, first_sizes)

        each = min(_CURVES_EACH, _CURVES // max(ordered, 1))
        curved, turns = np.repeat(np.arange(ordered), each), np.tile(np.arange(each) + 2, ordered)
        curves = np.pi * turns * (np.arange(len(owners))[:, None] == curved)
        reach, paces = _waves(features, owners, is_first)
        paces *= np.where(is_number, 1, _CATEGORY_PACE)[:, None]
        waves = len(reach)

        # A term is an affine function of the columns: for the constant and the lines that is all,
        # and the rest are its cosine. Each wave comes twice, a quarter of a turn apart.
        lines = np.diag(np.append(0, 1 + is_number))[1:]
        self._slopes = np.hstack([lines, curves, paces, paces]).astype(np.float32)
        phases = np.repeat([0, -np.pi / 2], [len(curved) + waves, waves])
        self._offsets = np.hstack([1, -1 * is_number, phases]).astype(np.float32)[None]
        self._straight = 1 + len(owners)

        wave_kinds = np.tile(np.where(reach > 2, BROAD_WAVE, WAVE), 2)
        self.kinds: Indices = np.concatenate(
            [[CONSTANT], np.where(is_number, LINE, CATEGORY), [CURVE] * len(curved), wave_kinds]
        ).astype(np.intp)
        self.groups: Indices = 1 + np.concatenate(
            [[-1], owners, features + curved, 2 * features + np.tile(np.arange(waves), 2)]
        )
        # An added category may matter however little the others do, so it is a group by itself.
        self.is_added = ~self.terms_of(is_first)
        self.groups[self.is_added] = self.groups.max() + 1 + np.arange(self.is_added.sum())
        single = np.append(np.where(is_number, 3, 1), 2 / turns**2) / max(features, 1)
        self.units: Floats = np.concatenate([[1], single, np.ones(2 * waves) / max(waves, 1)])

    def terms_of(self, columns: Mask) -> Mask:
        """Marks every term but the straight lines of the columns that are not marked."""
        terms = np.ones(len(self.kinds), bool)
        terms[1 : self._straight] = columns
        return terms

    def __call__(self, columns: Encoded) -> Encoded:
        terms = columns.dot(self._slopes)
        terms += self._offsets
        angles = terms[:, self._straight :]
        np.cos(angles, out=angles)
        return cast(Encoded, terms)


def _waves(features: int, owners: Indices, is_first: Mask) -> tuple[Indices, Floats]:
    """How many features each wave crosses, and its frequency along each column."""
    count = min(max(2 * features, _FEWEST_WAVES), _MOST_WAVES) if features > 1 else 0
    # Unlike a Generator, RandomState gives the same numbers in every release of numpy.
    random = np.random.RandomState(0)
    paces = widened(random.normal(0, 1 / _LENGTH, (is_first.sum(), count)), is_first, 0)
    for column in np.flatnonzero(~is_first):
        # An added category has a seed of its own, so that later additions leave its waves alone.
        seed = [owners[column], column - owners.searchsorted(owners[column])]
        paces[column] = np.random.RandomState(seed).normal(0, 1 / _LENGTH, count)
    # Most waves cross two features, so that features which do not matter cannot blur them.
    reach = np.minimum(np.where(np.arange(count) % _BROAD == _BROAD - 1, features, 2), features)
    crossed = random.rand(features, count).argsort(axis=0) < reach
    return reach, paces * crossed[owners] / np.sqrt(reach)


expansion_for = lru_cache(maxsize=256)(Expansion)
