"""Without context, rows with the same offer have the same probabilities, so these are kept."""

from collections.abc import Iterator, Sequence
from functools import partial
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

# A row for each offer: its arms, and their probabilities. Short rows end in probabilities of zero.
_Block = tuple[Indices, Floats]


class PlainChooser(Chooser):
    def __init__(self, experiment: Experiment, knowledge: Knowledge, eligible: Eligibility) -> None:
        super().__init__(experiment, knowledge, eligible)
        self._policy: Policy = knowledge.policy
        self._stamp: tuple[Any, ...] = ()
        self._alive: Mask | None = None
        self._counts_pulls = True
        self._of_all: sampler.Distribution | None = None
        self._of_offer: dict[frozenset[str], _Block] = {}

    def draw(
        self, x: Encoded, offered: Offered, now: int, picks: int, points: Floats
    ) -> tuple[list[int], list[float]]:
        alive = self._refresh(now, picks)
        if offered is None:
            if self._of_all is None:
                self._of_all = sampler.Distribution(self._probabilities_of_all(alive))
            return self._of_all.draw(points)
        arms: list[int] = []
        probabilities: list[float] = []
        for columns, chances in self._blocks(offered):
            rows = np.arange(len(columns))
            drawn = rows, sampler.draw_rows(chances, points[len(arms) : len(arms) + len(rows)])
            arms += columns[drawn].tolist()
            probabilities += chances[drawn].tolist()
        return arms, probabilities

    def probabilities(self, x: Encoded, offered: Offered, now: int, picks: int) -> Floats:
        alive = self._refresh(now, picks)
        if offered is None:
            return np.tile(self._probabilities_of_all(alive), (len(x), 1))
        matrix, start = np.zeros((len(x), len(alive))), 0
        for columns, chances in self._blocks(offered):
            np.add.at(matrix, (start + np.arange(len(columns))[:, None], columns), chances)
            start += len(columns)
        return matrix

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
            self._of_all, self._of_offer = None, {}
        self._stamp, self._alive, self._picks = stamp, alive, picks
        return alive

    def _blocks(self, offered: Sequence[Offer]) -> Iterator[_Block]:
        """For one block of rows after another."""
        for start in range(0, len(offered), self._block_rows):
            offers = self._eligibility.cleaned(offered[start : start + self._block_rows])
            places = {offer: place for place, offer in enumerate(dict.fromkeys(offers))}
            columns, chances = (
                self._kept(offers[0]) if len(places) == 1 else self._work_out([*places])
            )
            rows = np.fromiter(map(places.get, offers), np.intp, len(offers))
            yield columns[rows], chances[rows]

    def _kept(self, offer: frozenset[str]) -> _Block:
        """A call to the policy costs about the same for one offer as for a block of them."""
        if offer not in self._of_offer:
            if len(self._of_offer) >= min(_KEPT_OFFERS, self._block_rows):
                self._of_offer.clear()
            self._of_offer[offer] = self._work_out([offer])
        return self._of_offer[offer]

    def _work_out(self, offers: list[frozenset[str]]) -> _Block:
        columns, real = self._eligibility.numbered(offers)
        ask = partial(self._ask_for_each, columns)
        shares = share_with_new_arms(ask, real, self._tried, self._evidence, self._picks, columns)
        return columns, sampler.with_floor(shares, real, self._floor)

    def _probabilities_of_all(self, alive: Mask) -> Floats:
        shares = share_with_new_arms(self._ask, alive, self._tried, self._evidence, self._picks)
        return sampler.with_floor(shares, alive, self._floor)

    def _ask(self, among: Mask) -> Floats:
        if np.count_nonzero(among) == len(among):
            return np.asarray(self._policy.shares(self._evidence, self._picks), float)
        shares = np.zeros(len(among))
        shares[among] = self._shares_of(among)
        return shares

    def _ask_for_each(self, columns: Indices, among: Mask) -> Floats:
        shares = np.zeros(among.shape)
        if len(columns) > 1 and hasattr(self._policy.shares, "takes_stacks"):
            for size, rows in groups(among.sum(axis=1)):
                cells = rows[:, None], among[rows].nonzero()[1].reshape(-1, size)
                shares[cells] = self._shares_of(columns[cells])
        else:
            for row, arms, real in zip(shares, columns, among, strict=True):
                row[real] = self._shares_of(arms[real])
        return shares

    def _shares_of(self, arms: Indices | Mask) -> Floats:
        """The policy sees the evidence of these arms alone."""
        return self._policy.shares(Evidence(*(part[arms] for part in self._evidence)), self._picks)
