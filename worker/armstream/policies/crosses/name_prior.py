"""How much names differ once features are accounted for, which is learned from all of them."""

from typing import Any

import numpy as np

from armstream.policies.arrays import Floats, Stateful
from armstream.policies.checks import need_array
from armstream.policies.crosses.fits import Fits
from armstream.policies.crosses.scale import Scale
from armstream.policies.crosses.side import Side

# The usual penalties on a name's constant and on its crosses, in tosses of a coin.
_ALONE, _BESIDE_FEATURES = (10.0, 10.0), (10.0, 120.0)
# They count as so many names, and the learned ones stay within this factor of them.
_WEIGHT, _REACH = 10, 30


class NamePrior(Stateful):
    """Where names differ much, a new one is tried for longer, and its outcomes soon decide."""

    stored = ("penalties",)

    def __init__(self, contexts: Side, arms: Side, scale: Scale) -> None:
        self._contexts, self._scale = contexts, scale
        self._usual = np.array(_BESIDE_FEATURES if arms.features else _ALONE)
        self.penalties: Floats = self._usual

    def restore(self, state: dict[str, Any]) -> None:
        need_array(state["penalties"], "penalties", (2,), low=0.1)
        super().restore(state)

    def matrix(self, terms: int) -> Floats:
        penalties = self._contexts.penalties()[:terms] * self.penalties[1]
        penalties[0] = self.penalties[0]
        return self._contexts.centred(penalties)

    def errors(self, fits: Fits) -> Floats:
        """The standard error of each name's estimate, in a typical context."""
        constant, crosses = self.penalties
        variances = 1 / (fits.counts + constant)
        if fits.terms > 1:
            variances += 1 / (fits.counts / self._contexts.features + crosses)
        errors: Floats = np.sqrt(self._scale.noise * variances)
        return errors

    def refit(self, fits: Fits) -> None:
        """One step of MacKay's update: the weights that outcomes have settled, over their size."""
        contexts, (constant, crosses) = self._contexts, self.penalties
        penalties = contexts.penalties()[1 : fits.terms]
        evidence = np.outer(fits.counts, contexts.variances()[1 : fits.terms])
        settled = np.array(
            [
                np.sum(fits.counts / (fits.counts + constant)),
                np.sum(evidence / (evidence + crosses * penalties)),
            ]
        )
        sizes = np.array(
            [
                np.sum((fits.weights @ contexts.means[: fits.terms]) ** 2),
                np.sum(fits.weights[:, 1:] ** 2 @ penalties),
            ]
        )
        usual = self._usual * self._scale.rarity
        fitted = (settled + _WEIGHT) / (sizes / self._scale.noise + _WEIGHT / usual)
        self.penalties = fitted.clip(usual / _REACH, usual * _REACH)

    def fade(self, fits: Fits, factor: float) -> None:
        """A quiet name is not solved again, so its weights are drawn to zero as its sums fade."""
        counts, constant = fits.counts, self.penalties[0]
        fits.weights *= (factor * (counts + constant) / (factor * counts + constant))[:, None]
        fits.fade(factor)
