"""Choose among finite arms: eligibility, the policy, new arms, the floor, and then the draw."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from armstream.model import sampler
from armstream.model.knowledge import Knowledge
from armstream.model.new_arms import share_with_new_arms
from armstream.policies.arrays import Encoded, Floats, Indices, Mask
from armstream.policies.base import ContextualPolicy, Evidence, Policy
from armstream_schemas import Experiment

Offered = Sequence[Sequence[str] | None] | None
_Offer = tuple[str, ...] | None

_CACHED_OFFERS = 1024


class Chooser:
    def __init__(
        self, experiment: Experiment, policy: Policy | ContextualPolicy, knowledge: Knowledge
    ) -> None:
        self._experiment, self._policy, self._knowledge = experiment, policy, knowledge
        self._valid = (math.inf, -math.inf)
        # Without context: the probabilities for each offer, and their running sum.
        self._cache: dict[_Offer, tuple[Floats, Floats]] = {}
        self._cached_version = -1

    def available(self, now: int) -> list[str]:
        if not self._valid[0] <= now < self._valid[1]:
            names, lifetimes = self._experiment.arm_names, self._experiment.lifetimes
            out = {name for name, (start, end) in lifetimes.items() if not start <= now < end}
            self._available = [name for name in names if name not in out]
            self._alive = np.array([name not in out for name in names], bool)
            changes = [moment for lifetime in lifetimes.values() for moment in lifetime]
            self._valid = (
                max((moment for moment in changes if moment <= now), default=-math.inf),
                min((moment for moment in changes if moment > now), default=math.inf),
            )
            self._cache.clear()
        return self._available

    def draw(
        self, x: Encoded, offered: Offered, now: int, rng: sampler.Randomness, crowd: int
    ) -> tuple[Indices, Floats]:
        """An arm for each row, and the probability that it had."""
        if isinstance(self._policy, ContextualPolicy):
            matrix = self.probabilities(x, offered, now)
            arms = sampler.draw_rows(matrix, rng)
            return arms, matrix[np.arange(len(x)), arms]
        arms, probabilities = np.empty(len(x), np.intp), np.empty(len(x))
        points = rng.random((len(x),))
        for offer, rows, _ in _offers(offered, len(x)):
            shares, cumulative = self._shares(self._policy, offer, max(len(x), crowd), now)
            arms[rows] = drawn = sampler.draw_alike(cumulative, points[rows])
            probabilities[rows] = shares[drawn]
        return arms, probabilities

    def probabilities(self, x: Encoded, offered: Offered, now: int) -> Floats:
        policy = self._policy
        matrix = np.empty((len(x), len(self._experiment.arms)))
        if not len(x):
            return matrix
        if isinstance(policy, Policy):
            for offer, rows, _ in _offers(offered, len(x)):
                matrix[rows] = self._shares(policy, offer, len(x), now)[0]
            return matrix
        eligible = np.empty(matrix.shape, bool)
        for offer, rows, _ in _offers(offered, len(x)):
            eligible[rows] = self._eligible(offer, now)
        evidence, tried = self._knowledge.evidence(now)
        matrix = share_with_new_arms(
            lambda known: policy.probabilities(x, known, evidence),
            eligible,
            tried,
            evidence,
            len(x),
        )
        return sampler.with_floor(matrix, eligible, self._experiment.min_exploration)

    def _eligible(self, offer: _Offer, now: int) -> Mask:
        self.available(now)
        if offer is None:
            return self._alive
        eligible = np.zeros(len(self._alive), bool)
        arms = [self._knowledge.tally.index.get(arm, len(eligible)) for arm in offer]
        eligible[[arm for arm in arms if arm < len(eligible)]] = True
        return eligible & self._alive

    def _shares(self, policy: Policy, offer: _Offer, picks: int, now: int) -> tuple[Floats, Floats]:
        eligible, knowledge = self._eligible(offer, now), self._knowledge
        if self._cached_version != knowledge.version or len(self._cache) > _CACHED_OFFERS:
            self._cache.clear()
            self._cached_version = knowledge.version
        if cached := self._cache.get(offer):
            return cached
        evidence, tried = knowledge.evidence(now)

        def divide(among: Mask) -> Floats:
            if among.all():
                return policy.shares(evidence, picks)
            shares = np.zeros(len(among))
            shares[among] = policy.shares(Evidence._make(part[among] for part in evidence), picks)
            return shares

        shares = share_with_new_arms(divide, eligible, tried, evidence, picks)
        shares = sampler.with_floor(shares, eligible, self._experiment.min_exploration)
        result = shares, shares.cumsum()
        settled = tried.all() or not tried.any() or evidence.outcomes.sum() >= len(tried)
        if settled and not policy.counts_pulls and knowledge.windows is None:
            self._cache[offer] = result
        return result


def _offers(offered: Offered, count: int) -> Iterator[tuple[_Offer, slice | list[int], int]]:
    """Each distinct offer, the rows that have it, and how many they are."""
    if offered is None:
        yield None, slice(None), count
        return
    rows: dict[_Offer, list[int]] = {}
    for row, arms in enumerate(offered):
        rows.setdefault(None if arms is None else tuple(arms), []).append(row)
    for offer, its_rows in rows.items():
        yield offer, its_rows, len(its_rows)
