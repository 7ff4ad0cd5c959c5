"""Without context, all rows with the same offer have the same probabilities, so these are kept."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from armstream.model import sampler
from armstream.model.chooser import Chooser, Offered
from armstream.model.eligibility import Eligibility, Offer
from armstream.model.knowledge import Knowledge
from armstream.model.new_arms import share_with_new_arms, takes_turns
from armstream.policies.arrays import Encoded, Floats, Indices, Mask, groups
from armstream.policies.base import Evidence, Policy
from armstream_schemas import Experiment

_KEPT_OFFERS = 1024


class PlainChooser(Chooser):
    def __init__(self, experiment: Experiment, knowledge: Knowledge, eligible: Eligibility) -> None:
        super().__init__(experiment, knowledge, eligible)
        self._policy: Policy = knowledge.policy
        self._stamp: tuple[Any, ...] = ()
        self._alive: Mask | None = None
        self._counts_pulls = True
        self._by_offer: dict[Offer, Floats] = {}
        self._of_all: sampler.Distribution | None = None

    def draw(
        self, x: Encoded, offered: Offered, now: int, picks: int, points: Floats
    ) -> tuple[list[int], list[float]]:
        if offered is not None:
            return super().draw(x, offered, now, picks, points)
        alive = self._refresh(now, picks)
        if self._of_all is None:
            self._of_all = sampler.Distribution(self._probabilities(alive))
        return self._of_all.draw(points)

    def blocks(self, x: Encoded, offered: Offered, now: int, picks: int) -> Iterator[Floats]:
        self._refresh(now, picks)
        offered, kept = offered or [None] * len(x), self._by_offer
        for start in range(0, len(x), self._block_rows):
            rows = offered[start : start + self._block_rows]
            offers = [None if offer is None else frozenset(offer) for offer in rows]
            if new := [offer for offer in dict.fromkeys(offers) if offer not in kept]:
                kept.update(zip(new, self._probabilities(self._eligibility.mask(new)), strict=True))
            block = np.array([kept[offer] for offer in offers])
            if len(kept) > min(_KEPT_OFFERS, self._block_rows):
                kept.clear()
            yield block

    def _refresh(self, now: int, picks: int) -> Mask:
        """Forget the probabilities if anything that they came from has changed."""
        alive, knowledge = self._eligibility.advance(now), self._knowledge
        stamp = knowledge.version_at(now), knowledge.openings, picks
        if stamp == self._stamp and alive is self._alive:
            return alive
        if self._counts_pulls or stamp[0] != self._stamp[0] or alive is not self._alive:
            self._evidence, self._tried = knowledge.evidence(now)
            starting = takes_turns(self._tried, self._evidence)
            self._counts_pulls = self._policy.counts_pulls or starting
            self._by_offer, self._of_all = {}, None
        self._stamp, self._alive, self._picks = stamp, alive, picks
        return alive

    def _probabilities(self, eligible: Mask) -> Floats:
        """`eligible` is one row or a matrix."""
        shares = share_with_new_arms(self._ask, eligible, self._tried, self._evidence, self._picks)
        return sampler.with_floor(shares, eligible, self._floor)

    def _ask(self, among: Mask) -> Floats:
        """The policy's shares for each row, from the evidence of that row's arms alone."""
        shares = np.zeros(among.shape)
        if np.count_nonzero(among) == among.size:
            shares[...] = self._policy.shares(self._evidence, self._picks)
        elif among.size > among.shape[-1] and hasattr(self._policy.shares, "takes_stacks"):
            for size, rows in groups(among.sum(axis=1)):
                arms = among[rows].nonzero()[1].reshape(-1, size)
                shares[rows[:, None], arms] = self._shares_of(arms)
        else:
            for row, offer in zip(np.atleast_2d(shares), np.atleast_2d(among), strict=True):
                row[offer] = self._shares_of(offer)
        return shares

    def _shares_of(self, arms: Indices | Mask) -> Floats:
        return self._policy.shares(Evidence(*(part[arms] for part in self._evidence)), self._picks)
