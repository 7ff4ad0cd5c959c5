"""The adapter for a `ContextualPolicy`, which has a numbered column for each declared arm."""

from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from armstream.model.declared import DeclaredArms, share_with_new_arms
from armstream.model.journal import Journal
from armstream.model.offers import MENU_CELLS
from armstream.policies.arrays import Floats, Indices, Mask
from armstream.policies.base import ContextualPolicy, Evidence, Outcomes
from armstream.policies.offers import Divide, Menu, Shown
from armstream.policies.shifts import Shift
from armstream_schemas import Experiment


class ContextualArms(DeclaredArms):
    policy: ContextualPolicy
    # The evidence, and which arms are tried and due a turn, are kept until the model changes.
    _known: tuple[Evidence, Mask, Mask | None]
    _known_at: Hashable = None

    def __init__(self, policy: ContextualPolicy) -> None:
        super().__init__(policy)
        self.takes_shifts = policy.takes_shifts
        self.journal = Journal()

    def state_to_publish(self) -> dict[str, Any]:
        # A subclass must say so itself, because its `learn` may be slow or random.
        has_journal = vars(type(self.policy)).get("publishes_outcomes")
        return self.state() | (self.journal.state(self.policy) if has_journal else {})

    def go_on_from(self, before: "ContextualArms", state: dict[str, Any]) -> None:
        """Before `restore`: take over the other's policy, if `state` only adds lessons to it."""
        if before.journal.leads_to(state):
            self.policy = self.contextual = before.policy
            self.journal = before.journal

    def _restore_policy(self, state: dict[str, Any]) -> None:
        if not self.journal.leads_to(state):
            self.policy.restore(state["policy"])
            self.policy.check_restored(len(self.arms.names))
        self.journal.replay(state, self.policy, len(self.arms.names))

    def _fade(self, factor: float) -> None:
        super()._fade(factor)
        self.policy.fade(factor)
        self.journal.add(factor)

    def _rearrange(self, order: Indices) -> None:
        super()._rearrange(order)
        self.policy.rearrange(order)
        self.journal.clear()

    def add_categories(self, experiment: Experiment) -> None:
        self.policy.add_categories(experiment)
        self.journal.clear()

    def divider(self, menu: Menu, now: int, picks: int) -> Divide:
        return next(self.dividers([menu], now, picks))

    def dividers(self, menus: Sequence[Menu], now: int, picks: int) -> Iterator[Divide]:
        if (version := (self.version_at(now), self.openings)) != self._known_at:
            evidence, tried = self.evidence(now)
            self._known_at, self._known = version, (evidence, tried, self.due_a_turn(evidence))
        (outcomes, total, squares, pending, _, _), tried, due = self._known
        crowd = picks if picks > sum([len(menu.x) for menu in menus]) else 0
        # A policy may count its own picks in `pending`.
        evidence = Evidence(outcomes, total, squares, pending.copy(), crowd)
        for menu in menus:
            given: list[Floats] = []
            shift = menu.shift and self._shift_by_number(menu)
            shifted = evidence._replace(shift=shift) if shift else evidence
            yield partial(self._divide, menu, shifted, tried, due, picks, given)
            # Each menu's picks are pending for the next. A crowd includes them all already.
            if not evidence.crowd and menu is not menus[-1]:
                evidence = evidence._replace(pending=evidence.pending + np.sum(given, axis=(0, 1)))

    def predict(self, menu: Menu, now: int) -> Floats:
        arms = self.numbers_in(menu)
        means = self.policy.predict(menu.x, max(len(self.live), int(arms.max()) + 1))
        return np.take_along_axis(np.asarray(means, float), arms, axis=1)

    def expect(self, shown: Shown) -> Floats:
        arms = self.numbers(shown.arms)
        known, means = max(len(self.live), int(arms.max()) + 1), np.empty(len(arms))
        step = MENU_CELLS // known or 1
        for start in range(0, len(arms), step):
            rows = slice(start, start + step)
            table = np.asarray(self.policy.predict(shown.x[rows], known))
            means[rows] = table[np.arange(len(table)), arms[rows]]
        return means

    def predict_with_errors(self, menu: Menu, now: int) -> tuple[Floats, Floats]:
        if (found := self.policy.predict_with_errors(menu.x, len(self.live))) is None:
            return super().predict_with_errors(menu, now)
        means, errors = np.take_along_axis(np.array(found, float), self.numbers_in(menu)[None], 2)
        return means, errors

    def learn(self, shown: Shown) -> None:
        arms, weights = self.count(shown)
        self.policy.learn(outcomes := Outcomes(arms, shown.x, shown.rewards, weights))
        self.journal.add(outcomes)

    def describe(self) -> list[str]:
        return self.policy.describe(self.live)

    def _shift_by_number(self, menu: Menu) -> Shift | None:
        """The menu's shift, with a column for each declared arm."""
        if menu.shift is None or (menu.is_shared and menu.real.shape[1] == len(self.live)):
            return menu.shift
        parts = np.zeros((3, len(menu.x), len(self.live)))
        cells = menu.real.nonzero()[0], self.numbers_in(menu)[menu.real]
        parts[:, *cells] = menu.shift.of(menu.real)[:3]
        return Shift(parts[0], parts[1], parts[2], menu.shift.edge)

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
