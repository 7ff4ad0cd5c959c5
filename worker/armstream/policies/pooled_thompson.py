"""Thompson sampling for each item, from a prior that all items teach."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import chain
from typing import Annotated, Any

import msgspec
import numpy as np

from armstream.policies.arrays import TINY, Floats, Indices, Mask, row_sums
from armstream.policies.checks import need, need_array, need_numbers
from armstream.policies.items import prior
from armstream.policies.items.arm_table import ArmTable
from armstream.policies.items.prior import Arms, Level, Prior
from armstream.policies.items.rows import Rows, arm_ids, item_keys, variation
from armstream.policies.items.table import ItemTable
from armstream.policies.offers import OfferPolicy, Offers, Shown
from armstream.policies.thompson import chance_of_best
from armstream_schemas import Experiment, limits
from armstream_schemas.experiment import PerItem
from armstream_schemas.times import duration_ms

# Past these, the arms that have gone longest without an outcome are forgotten.
ARMS_OF_AN_ITEM = 500
ARMS_WITHOUT_ITEMS = 50_000
# A posterior that is never the largest, for the padding of a short offer.
_NO_ARM = 100.0, 1e20


class PooledThompson(OfferPolicy):
    """Each item plays an arm with the chance that it is that item's best.

    An item's arms start near its own mean, and that starts at the experiment's. A declared arm also
    starts with the effect that it has had on other items. Posteriors are narrowed, as if there
    were `concentration` times the evidence. Without `per_item`, all contexts are of one item.
    """

    stored = ("clock", "overall", "shared", "own", "unsent")
    # A whole row is read, however few of its arms are offered.
    row_cells = 100

    class Options(msgspec.Struct, forbid_unknown_fields=True):
        concentration: Annotated[float, msgspec.Meta(ge=1, le=100)] = 4.0

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        # The latest time that it knows of. Sums are faded to this time, and an item's to its own.
        self.clock = 0
        self._is_told_the_time = False
        self.overall = np.zeros(5)
        self.items = ItemTable()
        # The lessons on each declared arm; and without `per_item`, each arm's sums.
        self.shared = ArmTable(2, limits.ARMS + limits.RETIRED_ARMS)
        self.own = ArmTable(3, ARMS_WITHOUT_ITEMS)

    @classmethod
    def resolve(cls, experiment: Experiment) -> Any:
        given = {"features": experiment.features, "arm_features": experiment.arm_features}
        for key in [key for key, it in given.items() if it]:
            raise ValueError(
                f"{key}: thompson for items or arms: any keeps only a count and a sum for each "
                "arm, so it cannot use them; leave out per_item and the policy, or the features"
            )
        if experiment.positions > 1:
            raise ValueError(
                "positions: thompson for items or arms: any chooses one arm, and cannot rank; "
                "leave out per_item and the policy, or positions"
            )
        names = experiment.arm_names
        seen: dict[int, str] = {}
        for id, name in zip(arm_ids(names).tolist(), names, strict=True):
            if seen.setdefault(id, name) != name:
                raise ValueError(f"arms: {seen[id]!r} and {name!r} have one checksum; rename one")
        return super().resolve(experiment)

    def configure(self, experiment: Experiment) -> None:
        super().configure(experiment)
        settings, (low, high) = experiment.item_settings or PerItem(), experiment.reward.bounds
        self._forget_ms, self._room = duration_ms(settings.forget_after), settings.max_items
        self._half_life = duration_ms(experiment.half_life) if experiment.half_life else np.inf
        self._nothing = min(max(((experiment.reward.default or 0) - low) / (high - low), 0), 1)
        self._shares_arms = bool(experiment.per_item) and not experiment.any_arms
        vars(self).pop("_average_effect", None)

    @property
    def unsent(self) -> dict[int, bytes]:
        """The rows that nobody has published are part of the model's state."""
        return self.items.unsent

    @unsent.setter
    def unsent(self, rows: dict[int, bytes]) -> None:
        rows = msgspec.convert(rows, dict[int, bytes])
        self.items.put(list(rows), list(rows.values()), new=len(rows))

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        need(isinstance(self.clock, int), "clock")
        need_numbers([self.clock], "clock")
        need_array(self.overall, "sums", (5,), low=0)
        need_array(self.own.sums, "sums", self.own.sums.shape, low=0)

    def divider(self, offers: Offers, now: int) -> Callable[[Mask], Floats]:
        wins, losses, places = self._posteriors(offers, now)
        times = self.options.concentration
        chances = chance_of_best(np.maximum(times * wins, 1), np.maximum(times * losses, 1))

        def divide(left: Mask) -> Floats:
            shares: Floats = left * (chances[places] + TINY)
            return shares / row_sums(shares)

        return divide

    def predict(self, offers: Offers, now: int) -> Floats:
        wins, losses, places = self._posteriors(offers, now)
        means: Floats = (wins / (wins + losses))[places]
        return means

    def beliefs(
        self, items: Sequence[str], offers: Sequence[tuple[str, ...]], now: int
    ) -> tuple[Arms, Floats, Floats]:
        """The evidence on each offered arm in turn, and its Beta posterior, not narrowed."""
        owners = np.repeat(np.arange(len(items)), list(map(len, offers)))
        fading = self._fading(now - self.clock)
        if self.experiment.per_item:
            rows = Rows.read(self.items.get(item_keys(items)))
            ids_of = {offer: arm_ids(offer).tobytes() for offer in set(offers)}
            ids = np.frombuffer(b"".join(map(ids_of.__getitem__, offers)), np.intp)
            rows.fade(self._fading(now - rows.heads["time"]))
            arms = Arms(owners, *rows.find(owners, ids), *self._effects(ids, fading))
            ratios = rows.heads["ratio"]
        else:
            counts, totals, squares = self.own.get(list(chain.from_iterable(offers))) * fading
            explained, as_clicks = variation(owners, counts, totals, len(items))
            ratios = ((np.bincount(owners, squares) - explained) / (as_clicks + TINY)).clip(0, 1)
            arms = Arms(owners, counts, totals, *self._effects(owners, fading))
        known = Prior(self.overall * fading, self._nothing)
        return arms, *known.posterior(arms, known.level(arms, ratios))

    def learn(self, shown: Shown) -> None:
        if not self._is_told_the_time:
            self._advance(int(shown.times.max()))
        weights, rewards = self._fading(self.clock - shown.times), shown.rewards
        self.overall += prior.overall_sums(rewards, weights, self._nothing)
        if self.experiment.per_item:
            self._learn_items(shown, weights)
            self.forget(most=2 * len(rewards))
        else:
            self.own.add(shown.arms, weights * rewards ** np.arange(3)[:, None], self.clock)
            self.own.forget(before=self.clock - self._forget_ms)

    def tell_time(self, now: int) -> None:
        """From now on outcomes do not move the clock: one from the future would age every item."""
        self._is_told_the_time = True
        self._advance(now)

    def forget(self, most: int) -> int:
        """Forget up to so many items that are past the limits. What they taught the rest stays."""
        return self.items.forget(self.clock - self._forget_ms, self._room, most)

    def _advance(self, now: int) -> None:
        if (fading := self._fading(now - self.clock)) < 1:
            for sums in self.overall, self.shared.sums, self.own.sums:
                sums *= fading
        self.clock = max(self.clock, now)

    def _learn_items(self, shown: Shown, weights: Floats) -> None:
        places = {item: at for at, item in enumerate(dict.fromkeys(shown.items))}
        keys, owners = item_keys(places), np.array([places[it] for it in shown.items])
        rows = Rows.read(before := self.items.get(keys))
        fading = self._fading(self.clock - rows.heads["time"])
        old_ids, old = rows.cells["arm"], _lessons(rows) * fading[rows.owners]
        rows.fade(fading)
        rows.add(owners, shown.arms, weights, shown.rewards, named=self.experiment.any_arms)
        rows.keep_latest(max(ARMS_OF_AN_ITEM, len(self.experiment.arm_names)))
        heads, cells = rows.heads, rows.cells
        heads["time"], heads["unit"] = self.clock, 0
        if self._shares_arms:
            arms = Arms(rows.owners, cells["count"], cells["total"], *self._effects(cells["arm"]))
            level = Prior(self.overall, self._nothing).level(arms, heads["ratio"])
            heads["base"], heads["unit"], heads["variance"] = level
            # What an item says of its arms takes the place of what it said before.
            ids, at = _distinct(np.concatenate([old_ids, cells["arm"]]))
            changes = [np.bincount(at, it) for it in np.hstack([-old, _lessons(rows)])]
            self.shared.add(ids, np.array(changes), self.clock)
            vars(self).pop("_average_effect", None)
        self.items.put(keys, rows.write(), new=before.count(b""))

    def _posteriors(self, offers: Offers, now: int) -> tuple[Floats, Floats, Indices]:
        """A padded row for each distinct item and offer, and the row of each context."""
        distinct: dict[tuple[str, tuple[str, ...]], int] = {}
        asked = zip(offers.items, map(tuple, offers.arms), strict=True)
        places = np.array([distinct.setdefault(it, len(distinct)) for it in asked])
        _, *beliefs = self.beliefs([it[0] for it in distinct], [it[1] for it in distinct], now)
        real = np.empty((len(distinct), offers.real.shape[1]), bool)
        real[places] = offers.real
        wins, losses = (np.full(real.shape, it) for it in _NO_ARM)
        wins[real], losses[real] = beliefs
        return wins, losses, places

    def _effects(self, ids: Indices, fading: float = 1) -> tuple[Floats, Floats]:
        if not self._shares_arms:
            return np.zeros(len(ids)), np.full(len(ids), prior.OWN_VARIANCE)
        arms, at = _distinct(ids)
        effects, doubts = prior.effects_of(self.shared.get(arms) * fading)
        return ((1 + effects) / (1 + self._average_effect) - 1)[at], doubts[at]

    @cached_property
    def _average_effect(self) -> float:
        ids = arm_ids(self.experiment.arm_names).tolist()
        return float(prior.effects_of(self.shared.get(ids))[0].mean())

    def _fading(self, ms: Any) -> Any:
        return 0.5 ** (np.maximum(ms, 0) / self._half_life)


def _distinct(ids: Indices) -> tuple[list[int], Indices]:
    """The few ids that there are, and the place of each among them."""
    distinct = np.unique(ids)
    return distinct.tolist(), distinct.searchsorted(ids)


def _lessons(rows: Rows) -> Floats:
    level = Level(*(rows.heads[name] for name in Level._fields))
    return prior.lessons(rows.owners, rows.cells["count"], rows.cells["total"], level)
