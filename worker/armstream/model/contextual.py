"""The adapter for a `ContextualPolicy`, which has a numbered column for each declared arm."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from armstream.model.declared import DeclaredArms, share_with_new_arms
from armstream.policies.arrays import Floats, Indices, Mask
from armstream.policies.base import ContextualPolicy, Evidence, Outcomes
from armstream.policies.offers import Divide, Menu, Shown


class ContextualArms(DeclaredArms):
    policy: ContextualPolicy

    def divider(self, menu: Menu, now: int, picks: int) -> Divide:
        return next(self.dividers([menu], now, picks))

    def dividers(self, menus: Sequence[Menu], now: int, picks: int) -> Iterator[Divide]:
        evidence, tried = self.evidence(now)
        due = self.due_a_turn(evidence)
        if picks > sum(len(menu.x) for menu in menus):
            evidence = evidence._replace(crowd=picks)
        for menu in menus:
            given: list[Floats] = []
            yield partial(self._divide, menu, evidence, tried, due, picks, given)
            # Each menu's picks are pending for the next. A crowd includes them all already.
            if not evidence.crowd and menu is not menus[-1]:
                evidence = evidence._replace(pending=evidence.pending + np.sum(given, axis=(0, 1)))

    def predict(self, menu: Menu, now: int) -> Floats:
        arms = self.numbers_in(menu)
        means = self.policy.predict(menu.x, max(len(self.live), int(arms.max()) + 1))
        return np.take_along_axis(np.asarray(means, float), arms, axis=1)

    def learn(self, shown: Shown) -> None:
        arms, weights = self.count(shown)
        self.policy.learn(Outcomes(arms, shown.x, shown.rewards, weights))

    def describe(self) -> list[str]:
        return self.policy.describe(self.live)

    def _divide(
        self,
        menu: Menu,
        evidence: Evidence,
        tried: Mask,
        due: Mask | None,
        picks: int,
        given: list[Floats],
        left: Mask,
    ) -> Floats:
        """The shares of all declared arms are also added to `given`."""

        def ask(among: Mask) -> Floats:
            return self.policy.probabilities(menu.x, among, evidence)

        if menu.is_shared and left.shape[1] == len(self.live):
            given.append(share_with_new_arms(ask, left, tried, due, picks))
            return given[-1]
        cells: tuple[Indices, Indices] = left.nonzero()[0], self.numbers_in(menu)[left]
        eligible, shares = np.zeros((len(left), len(self.live)), bool), np.zeros(left.shape)
        eligible[cells] = True
        given.append(share_with_new_arms(ask, eligible, tried, due, picks))
        shares[left] = given[-1][cells]
        return shares
