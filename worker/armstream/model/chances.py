"""How every probability comes about, between finding the eligible arms and the draw."""

from collections.abc import Hashable, Iterator

import numpy as np

from armstream.model import sampler
from armstream.model.changes import Watch
from armstream.model.limits import Spending
from armstream.model.offers import Eligibility, Offers
from armstream.model.runner_up import with_runner_up
from armstream.model.shares import ShareBounds
from armstream.policies.arrays import Floats, Mask
from armstream.policies.offers import Divide, Menu, Strategy
from armstream.policies.shifts import Shift
from armstream_schemas import Experiment

# The probabilities of so many offers are kept, where contexts do not change them.
_KEPT_OFFERS = 256
_NO_MEANS = np.empty(0)


class Chances:
    """Gives the arms of a menu their probabilities. It serves one definition of one model."""

    def __init__(
        self,
        experiment: Experiment,
        eligibility: Eligibility,
        strategy: Strategy,
        watch: Watch,
        spending: Spending,
    ) -> None:
        self._experiment, self._eligibility = experiment, eligibility
        self._strategy, self._watch = strategy, watch
        self._spending = spending if experiment.limited else None
        self._kept: dict[Hashable, sampler.Distribution] = {}
        self._kept_under: Hashable = None
        self._kept_for: object = None

    def of(self, menus: list[Menu], now: int, picks: int) -> Iterator[Divide]:
        """The chances for each menu of a batch. Use up each before asking for the next."""
        # 1. Each arm's mean is moved from what the policy has learned, by a change or a price.
        menus = [self._shifted(menu, now) for menu in menus]
        for menu, divide in zip(menus, self._strategy.dividers(menus, now, picks), strict=True):
            yield self._with_rules(menu, divide, now)

    def _with_rules(self, menu: Menu, divide: Divide, now: int) -> Divide:
        experiment, spending = self._experiment, self._spending
        ignored = None if self._strategy.takes_shifts else menu.shift
        means = self._strategy.predict(menu, now) if ignored else _NO_MEANS
        probes = self._watch.probes(menu)
        is_up = True if probes is None or self._watch.is_silent else probes == 0
        bounds = ShareBounds(experiment, menu) if experiment.share_bounds else None

        def chances(left: Mask) -> Floats:
            # 2. The policy divides the position among the arms that are left.
            shares = divide(ignored.rivals(means, left) if ignored else left)
            # 3. For an early verdict, the leader's rivals keep a share, unless they are down.
            if experiment.goal == "winner":
                shares = with_runner_up(shares, left & is_up)
            # 4. Where a limit's price has not been enough, traffic goes to the cheapest arm.
            if spending:
                shares = spending.divert(shares, menu, is_up, now)
            # 5. Arms that are down get probes, so that their return is seen.
            if probes is not None:
                shares = sampler.with_probes(shares, probes * left)
            # 6. Every eligible arm gets its part of the exploration floor.
            shares = sampler.with_floor(shares, left, experiment.min_exploration)
            # 7. In the first position, each arm is brought within its own bounds.
            return bounds.apply(shares, is_up) if bounds and left is menu.real else shares

        return chances

    def _shifted(self, menu: Menu, now: int) -> Menu:
        """The one place that moves means. `shared` must notice whatever changes a shift."""
        shift = self._watch.shift(menu)
        if self._spending and (prices := self._spending.prices(menu, now)) is not None:
            nothing = np.broadcast_to(0.0, prices.shape)
            shift = (shift or Shift(nothing, nothing, nothing))._replace(added=-prices)
        return menu._replace(shift=shift) if shift else menu

    def shared(self, offers: Offers, now: int, picks: int) -> sampler.Distribution | None:
        """If all contexts have the same probabilities: those. A single context always has.

        Where they do not depend on the context, they are kept until something changes them.
        """
        if (stamp := self._strategy.stamp(now, picks)) is None:
            return self._of_one(offers, now, picks) if len(offers.x) == 1 else None
        offered = offers.arms
        offer = offered[0] if offered else None
        if len(offered) > 1 and offered.count(offer) < len(offered):
            return None
        under = stamp, self._watch.version, self._spending and self._spending.version(now)
        in_date, key = self._eligibility.in_date(now), offer and tuple(offer)
        if under != self._kept_under or in_date is not self._kept_for:
            self._kept, self._kept_under, self._kept_for = {}, under, in_date
        if key not in self._kept:
            if len(self._kept) > _KEPT_OFFERS:
                self._kept.clear()
            self._kept[key] = self._of_one(Offers(offers.x[:1], [offer]), now, picks)
        return self._kept[key]

    def _of_one(self, context: Offers, now: int, picks: int) -> sampler.Distribution:
        _, [menu] = self._eligibility.menus(context, now)
        [chances] = self.of([menu], now, picks)
        return sampler.Distribution(menu.arms[0], chances(menu.real)[0])
