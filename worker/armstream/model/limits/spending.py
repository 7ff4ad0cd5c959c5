"""All of an experiment's limits. The learner keeps their accounts, and deciders follow them."""

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from armstream.model.limits.account import Account, Estimate
from armstream.model.limits.costs import Bins
from armstream.model.shares import serving
from armstream.policies.arrays import Encoded, Floats, Indices, Mask, Stateful, row_sums
from armstream.policies.checks import HUGE, need_array, need_numbers
from armstream.policies.offers import Menu
from armstream_schemas import Experiment
from armstream_schemas.spend import Spend

# A process cannot know how many decide beside it, so it takes only this part of what is left.
PROCESSES = 16
# While no cost is known, a process makes at most so many decisions that the learner lacks.
_BLIND_DECISIONS = 10_000
# A process's own decisions are kept by the second, in at most so many groups.
_OWN_GROUPS = 8
# A process works its prices out again after so many of its own decisions.
_REPRICE_AFTER = 32


class _Charge(NamedTuple):
    """One limit, as this process applies it."""

    account: Account
    estimate: Estimate
    # For a unit of the metric, on the scale of rewards in [0, 1].
    price: float
    diverted: float


class Spending(Stateful):
    """It is false, and does nothing, where the experiment has no limits."""

    stored = ("rewards", "latest")

    def __init__(self, experiment: Experiment, *, reads_context: bool) -> None:
        """Unless the policy `reads_context`, an arm has one price in every context."""
        self.accounts: dict[str, Account] = {}
        # The count, sum and sum of squares of the scaled rewards, which set the scale of prices.
        self.rewards = np.zeros(3)
        # The time of the latest decision that has been counted.
        self.latest = 0
        # The pulls of this process that the accounts may lack, by the second. They are not stored.
        self.own: dict[int, Counter[str]] = {}
        self._reads_context = reads_context
        self._changes = self._served = 0
        self.configure(experiment)

    def __bool__(self) -> bool:
        return bool(self._experiment.limited)

    @cached_property
    def _bins(self) -> Bins:
        return Bins(self._experiment)

    def configure(self, experiment: Experiment) -> None:
        """An account ends with its limit, or when its `per` changes."""
        self._experiment = experiment
        for name, account in list(self.accounts.items()):
            metric = experiment.limited.get(name)
            if metric and metric.at_most and metric.period_ms == account.period_ms:
                account.configure(metric.at_most, experiment.arm_names)
            else:
                del self.accounts[name]
        self._changed()

    def state(self) -> dict[str, Any]:
        return super().state() | {"accounts": self.accounts}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        need_array(self.rewards, "rewards", (3,), low=0)
        need_numbers([self.latest], "time", low=-HUGE)
        for name, metric in self._experiment.limited.items():
            if name in state["accounts"]:
                self.accounts[name] = Account(metric, self._bins.count)
                self.accounts[name].restore(state["accounts"][name])
        self.configure(self._experiment)

    def _changed(self) -> None:
        self._changes += 1
        self._charged: tuple[Hashable, list[_Charge]] = None, []

    # Learning

    def begin(self, name: str, since: int = 0) -> Account:
        """Open a limit's account, for the decisions that are made from `since` on."""
        account = self.accounts[name] = self._empty(name, since)
        self._changed()
        return account

    def carry_over(self, spend: Spend) -> None:
        """Count what the model before a reset had spent of a total in the same period."""
        period_ms = self._experiment.limited[spend.metric].period_ms or 0
        start = (spend.until or 0) - period_ms
        account = self.accounts.get(spend.metric) or self.begin(spend.metric, start)
        account.earlier += spend.spent
        account.allowed += spend.spent
        account.reached = max(account.reached, spend.reached)
        self._changed()

    def take_accounts(self, before: "Spending") -> None:
        """Go on with the accounts of the model that this one replaces."""
        self.accounts, self.latest = before.accounts, before.latest
        old, new = before._experiment, self._experiment
        if (old.features, old.first_categories) != (new.features, new.first_categories):
            for account in self.accounts.values():
                account.forget_bins(self._bins.count)
        self.configure(self._experiment)

    def opened(self, pulls: Mapping[str, int], time: int) -> None:
        """Count decisions, whatever their reason, where the experiment has no features."""
        counts = np.fromiter(pulls.values(), float)
        self._open(list(pulls), np.zeros((len(pulls), 1), np.intp), counts, time)

    def opened_in(self, arms: list[str], x: Encoded, time: int) -> None:
        """Count decisions, each with its encoded features."""
        self._open(arms, self._bins.of(x), np.ones(len(arms)), time)

    def _open(self, arms: list[str], bins: Indices, counts: Floats, time: int) -> None:
        if arms:
            self.latest = max(self.latest, time)
            for account in self.accounts.values():
                account.opened(account.rows(arms), bins, counts, time)
            self._changed()

    def report(
        self, name: str, arms: list[str], changes: Sequence[float], times: Sequence[int]
    ) -> None:
        """A metric has changed by so much for open decisions, which were made at `times`."""
        if account := self.accounts.get(name):
            account.report(account.rows(arms), np.asarray(changes, float), np.asarray(times))
            self._changed()

    def closed(
        self,
        arms: list[str],
        x: Encoded,
        times: Sequence[int],
        rewards: Floats,
        metrics: Mapping[str, Floats],
    ) -> None:
        """Take in outcomes, with their scaled rewards. NaN is no value."""
        known, bins = rewards[~np.isnan(rewards)], self._bins.of(x)
        self.rewards += np.array([len(known), known.sum(), known @ known])
        for name, account in self.accounts.items():
            account.closed(account.rows(arms), bins, metrics.get(name), np.asarray(times))
        self._changed()

    def spends(self) -> tuple[Spend, ...]:
        """How each limit stands, for people."""
        return tuple(self._spend(name, account) for name, account in self.accounts.items())

    def _spend(self, name: str, account: Account) -> Spend:
        estimate, decisions = account.estimate(), float(account.decisions.sum())
        spent, paid = estimate.spent, account.earlier + float(account.paid.sum())
        is_too_low = account.is_known and account.cheapest > account.at_most
        if account.period_ms:
            moment = max(self.latest - account.start, 0) / account.period_ms
            least = account.cheapest * (decisions + account.traffic.to_come(moment))
            is_too_low = account.is_known and least > account.at_most
        else:
            valued, filler = max(decisions - account.missing, 1), account.missing * account.at_most
            spent, paid = (spent - filler) / valued, (paid - filler) / valued
        until = account.start + account.period_ms if account.period_ms else None
        return Spend(name, spent, spent - paid, until, account.reached, is_too_low)

    # Deciding

    def served(self, pulls: Mapping[str, int], time: int) -> None:
        """Count this process's decisions until the learner has, which may be never."""
        own = self.own
        own.setdefault(max(time // 1_000, max(own, default=0)), Counter()).update(pulls)
        if len(own) > _OWN_GROUPS:
            oldest = own.pop(min(own))
            own[min(own)].update(oldest)
        self._served += sum(pulls.values())

    def take_over(self, before: "Spending") -> None:
        """Keep the own decisions that are too recent for these accounts to be sure to hold."""
        recent = self.latest // 1_000 - 1
        self.own = {second: pulls for second, pulls in before.own.items() if second >= recent}

    def version(self, now: int) -> Hashable:
        """Changes whenever a price may. Periods are whole minutes."""
        return self._changes, self._served // _REPRICE_AFTER, now // 60_000

    def prices(self, menu: Menu, now: int) -> Floats | None:
        """What to take from the mean reward of each arm of a menu."""
        charges = [charge for charge in self._charges(now) if charge.price]
        if not charges:
            return None
        prices: Floats = np.sum([self._costs(one, menu) * one.price for one in charges], axis=0)
        return prices

    def divert(self, shares: Floats, menu: Menu, is_up: Mask | bool, now: int) -> Floats:
        """Where a price has not been enough, move traffic to the cheapest arm that is up."""
        for charge in self._charges(now):
            if charge.diverted:
                costs = np.where(serving(menu, is_up), self._costs(charge, menu), np.inf)
                cheapest = costs == costs.min(axis=1, keepdims=True)
                shares = shares + charge.diverted * (cheapest / row_sums(cheapest * 1.0) - shares)
        return shares

    def affordable(self, arms: list[str], now: int) -> int:
        """How many of these decisions, from the first, fit in this process's part of every total.

        That does not depend on a decision's own draw, so its probability stays true.
        """
        fitting = len(arms)
        for account, estimate, _, _ in self._charges(now):
            if not account.period_ms:
                continue
            is_current = account.start_of(now) <= account.start
            if is_current and account.reached >= account.at_most:
                return 0
            room = (account.at_most - estimate.spent * is_current) / PROCESSES
            costs = estimate.means.clip(0)
            if not (account.is_known or costs.any()):
                costs += account.at_most / PROCESSES / _BLIND_DECISIONS
            room -= self._own_total(account, costs)
            totals = costs[account.rows(arms)].cumsum()
            fitting = min(fitting, 1 + int(totals.searchsorted(room)) if room > 0 else 0)
        return fitting

    def _own_total(self, account: Account, costs: Floats, after: int = -1) -> float:
        """What this process's decisions cost, of those that it made after some second."""
        groups = (group for second, group in self.own.items() if second > after)
        pulls = (pair for group in groups for pair in group.items())
        return float(sum(costs[account.row[arm]] * n for arm, n in pulls if arm in account.row))

    def _charges(self, now: int) -> list[_Charge]:
        if self._charged[0] != (version := self.version(now)):
            # Until the learner has opened an account, an empty one still bounds this process.
            accounts = [
                self.accounts.get(name) or self._empty(name) for name in self._experiment.limited
            ]
            self._charged = version, [self._charge(account, now) for account in accounts]
        return self._charged[1]

    def _empty(self, name: str, since: int = 0) -> Account:
        account = Account(self._experiment.limited[name], self._bins.count, since)
        account.configure(account.at_most, self._experiment.arm_names)
        return account

    def _charge(self, account: Account, now: int) -> _Charge:
        estimate = account.estimate()
        debt = self._own_total(account, estimate.means - account.rate, self.latest // 1_000)
        if account.start_of(now) <= account.start:
            debt += estimate.spent - account.allowed
        price, diverted = account.charge(estimate, debt)
        return _Charge(account, estimate, price * self._reward_scale(), diverted)

    def _reward_scale(self) -> float:
        """The size of the mean reward. Where gains and losses cancel out, part of their spread."""
        low, high = self._experiment.reward.bounds
        _, mean, square = (self.rewards / max(self.rewards[0], 1)).tolist()
        spread = math.sqrt(max(square - mean**2, 0))
        zero = min(max(low / (low - high), 0), 1)
        return max(abs(mean - zero), spread / 10) if self.rewards[0] else 0.0

    def _costs(self, charge: _Charge, menu: Menu) -> Floats:
        """The expected cost in each cell of a menu."""
        if menu.is_shared:
            rows = np.broadcast_to(charge.account.rows(menu.arms[0]), menu.real.shape)
        else:
            rows = np.zeros(menu.real.shape, np.intp)
            rows[menu.real] = charge.account.rows(list(chain.from_iterable(menu.arms)))
        if not self._reads_context:
            return charge.estimate.means[rows]
        costs = np.zeros(rows.shape)
        for bins in self._bins.of(menu.x).T:
            costs += charge.estimate.effects[rows, bins[:, None]]
        return costs
