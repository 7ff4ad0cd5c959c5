"""Choose among finite arms: eligibility, the policy, new arms, the floor, and then the draw."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from armstream.model import sampler
from armstream.model.eligibility import Eligibility, Offer
from armstream.model.knowledge import Knowledge
from armstream.model.new_arms import share_with_new_arms
from armstream.policies.arrays import Encoded, Floats, Mask
from armstream.policies.base import ContextualPolicy, Evidence
from armstream_schemas import Experiment

Offered = Sequence[Offer] | None

# A batch is taken in blocks of this many rows times arms, which bounds its memory.
BLOCK_CELLS = 250_000


class Chooser(ABC):
    """`picks` is how many decisions share the model as it stands: the batch, or a larger crowd."""

    def __init__(self, experiment: Experiment, knowledge: Knowledge, eligible: Eligibility) -> None:
        self._knowledge, self._eligibility = knowledge, eligible
        self._floor = experiment.min_exploration
        self._block_rows = BLOCK_CELLS // len(knowledge.live) or 1

    @abstractmethod
    def probabilities(self, x: Encoded, offered: Offered, now: int, picks: int) -> Floats:
        """A row for each context, and a column for each arm."""

    @abstractmethod
    def draw(
        self, x: Encoded, offered: Offered, now: int, picks: int, points: Floats
    ) -> tuple[list[int], list[float]]:
        """An arm for each row, and the probability that it had. `points` are random, in [0, 1)."""


class ContextChooser(Chooser):
    """For a policy that reads features."""

    def __init__(self, experiment: Experiment, knowledge: Knowledge, eligible: Eligibility) -> None:
        super().__init__(experiment, knowledge, eligible)
        self._policy: ContextualPolicy = knowledge.policy

    def probabilities(self, x: Encoded, offered: Offered, now: int, picks: int) -> Floats:
        return np.concatenate(list(self._blocks(x, offered, now, picks)))

    def draw(
        self, x: Encoded, offered: Offered, now: int, picks: int, points: Floats
    ) -> tuple[list[int], list[float]]:
        arms: list[int] = []
        probabilities: list[float] = []
        for block in self._blocks(x, offered, now, picks):
            drawn = sampler.draw_rows(block, points[len(arms) : len(arms) + len(block)]).tolist()
            arms += drawn
            probabilities += map(block.item, range(len(block)), drawn)
        return arms, probabilities

    def _blocks(self, x: Encoded, offered: Offered, now: int, picks: int) -> Iterator[Floats]:
        alive, size = self._eligibility.advance(now), self._block_rows
        evidence, tried = self._knowledge.evidence(now)
        evidence.crowd = picks if picks > len(x) else 0
        counted = evidence
        for start in range(0, len(x), size):
            rows = x[start : start + size]
            if offered is None:
                eligible = alive[None].repeat(len(rows), axis=0)
            else:
                eligible = self._eligibility.mask(offered[start : start + size])
            divide = partial(self._ask, rows, counted)
            shares = share_with_new_arms(divide, eligible, tried, evidence, picks)
            yield sampler.with_floor(shares, eligible, self._floor)
            # Each block's picks are pending for the next. A crowd includes them all already.
            if not evidence.crowd and start + size < len(x):
                counted = counted._replace(pending=counted.pending + shares.sum(axis=0))

    def _ask(self, x: Encoded, evidence: Evidence, among: Mask) -> Floats:
        return self._policy.probabilities(x, among, evidence)
