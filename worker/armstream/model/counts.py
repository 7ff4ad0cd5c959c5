"""The adapter for a `Policy`, which knows nothing of an arm but its counts and sums."""

from collections.abc import Hashable
from functools import partial

import numpy as np

from armstream.model.declared import DeclaredArms, share_with_new_arms
from armstream.policies.arrays import Floats, Indices, Mask, groups
from armstream.policies.base import Evidence, Policy
from armstream.policies.items.pool import Pool
from armstream.policies.offers import Divide, Menu, Shown, distinct_choices, take
from armstream_schemas import Experiment


class CountsByArm(DeclaredArms):
    """For one list of declared arms. Their pending pulls are counted too."""

    policy: Policy
    takes_shifts = True
    _checked: Hashable = None

    def stamp(self, now: int, picks: int) -> Hashable:
        if (version := self.version_at(now)) != self._checked:
            evidence, tried = self.evidence(now)
            # At the very start arms take turns, so then every policy's shares follow the pulls.
            is_start = tried.any() and not tried.all() and evidence.outcomes.sum() < len(tried)
            self._checked, self._counts_pulls = version, self.policy.counts_pulls or is_start
        return (version, self.openings, picks) if self._counts_pulls else version

    def divider(self, menu: Menu, now: int, picks: int) -> Divide:
        rows, places = menu.distinct()
        arms = self.numbers_in(take(menu, rows) if len(rows) < len(places) else menu)
        evidence, tried = self.evidence(now)
        due = self.due_a_turn(evidence)
        evidence = _shifted(evidence.of(arms), menu, rows)
        arguments = evidence, tried[arms], None if due is None else due[arms]
        return partial(_divide, self.policy, *arguments, places, picks)

    def predict(self, menu: Menu, now: int) -> Floats:
        arms = self.numbers_in(menu)
        means = self.arms.evidence(len(self.arms.names)).means
        means[: len(self.live)] = self.evidence(self.latest)[0].means
        return means[arms]

    def expect(self, shown: Shown) -> Floats:
        arms = self.numbers(shown.arms)
        return self.arms.evidence(len(self.arms.names)).means[arms]


class CountsByItem(Pool):
    """For `per_item` and `arms: any`. The policy sees one item's own outcomes at a time."""

    takes_shifts = True

    def __init__(self, policy: Policy, experiment: Experiment) -> None:
        super().__init__(experiment, reads_features=False)
        self._policy = policy

    def divider(self, menu: Menu, now: int, picks: int) -> Divide:
        places, evidence, _, _ = self.beliefs(menu, now)
        tried = evidence.outcomes > 0
        if menu.shift:
            evidence = _shifted(evidence, menu, np.unique(places, return_index=True)[1])
        return partial(_divide, self._policy, evidence, tried, None, places, picks)


def _shifted(evidence: Evidence, menu: Menu, rows: Indices) -> Evidence:
    """`evidence` has a row for each of these rows of the menu."""
    return evidence.shifted(menu.shift.of(rows)) if menu.shift else evidence


def _divide(
    policy: Policy,
    evidence: Evidence,
    tried: Mask,
    due: Mask | None,
    places: Indices,
    picks: int,
    left: Mask,
) -> Floats:
    """`places` says which row of the evidence each row of `left` goes by."""
    if len(left) == 1 and left.all() and tried.all():
        # A local client asks this for every decision, so it is spared the sorting out below.
        return np.asarray(policy.shares(evidence.of(0), picks), float)[None]
    rows, choices = distinct_choices(places, left)
    at = places[rows]
    ask = partial(_ask, policy, evidence, at, picks)
    turns = None if due is None else due[at]
    return share_with_new_arms(ask, left[rows], tried[at], turns, picks)[choices]


def _ask(policy: Policy, evidence: Evidence, places: Indices, picks: int, among: Mask) -> Floats:
    """The policy's shares for each row. It sees the evidence of that row's arms alone."""
    shares = np.zeros(among.shape)
    if len(among) > 1 and hasattr(policy.shares, "takes_stacks"):
        for size, rows in groups(among.sum(axis=1)):
            columns = among[rows].nonzero()[1].reshape(-1, size)
            stack = evidence.of((places[rows, None], columns))
            shares[rows[:, None], columns] = policy.shares(stack, picks)
    else:
        for row, place, arms in zip(shares, places.tolist(), among, strict=True):
            row[arms] = policy.shares(evidence.of((place, arms)), picks)
    return shares
