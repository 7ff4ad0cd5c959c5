"""Statistics by item and arm, for arms that are no single fixed list, and their shared prior."""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import numpy as np

from armstream.policies.arrays import TINY, Floats, Indices
from armstream.policies.base import Evidence
from armstream.policies.checks import need, need_array, need_numbers
from armstream.policies.items import prior
from armstream.policies.items.arm_table import ArmTable
from armstream.policies.items.prior import Arms, Level, Prior
from armstream.policies.items.rows import Rows, arm_ids, item_keys, variation
from armstream.policies.items.segments import Segments, join_parts, split_parts
from armstream.policies.items.table import ItemTable
from armstream.policies.offers import Menu, Shown, Strategy, distinct, take
from armstream_schemas import Experiment, limits
from armstream_schemas.experiment import PerItem
from armstream_schemas.times import duration_ms

# Past these, the arms that have gone longest without an outcome are forgotten.
ARMS_OF_AN_ITEM = 500
ARMS_WITHOUT_ITEMS = 50_000
# A posterior that is never the largest, for a cell of a menu that holds no arm.
NO_ARM = 100.0, 1e20


class Beliefs(NamedTuple):
    """What is known of a menu's arms. Rows of the menu that are alike share a row here."""

    # The row here of each row of the menu.
    places: Indices
    # The item's own outcomes. Pending pulls are not kept by item, so they are zero.
    evidence: Evidence
    # The two parameters of each arm's Beta posterior, which draws on the other items too.
    wins: Floats
    losses: Floats


class Pool(Strategy):
    """A strategy that keeps each item's outcomes. A subclass says how to choose from `beliefs`.

    An item's arms start near its own mean, and that starts at the experiment's. A declared arm also
    starts with the effect that it has had on other items. Without `per_item`, all contexts are of
    one item.
    """

    stored = ("clock", "overall", "shared", "own", "unsent")
    # A whole row is read, however few of its arms are offered.
    row_cells = 100

    def __init__(self, experiment: Experiment, *, reads_features: bool) -> None:
        # The latest time that it knows of. Sums are faded to this time, and an item's to its own.
        self.clock = 0
        self._is_told_the_time = False
        self.overall = np.zeros(5)
        self.items = ItemTable()
        # The lessons on each declared arm; and without `per_item`, each arm's sums.
        self.shared = ArmTable(2, limits.ARMS + limits.RETIRED_ARMS)
        self.own = ArmTable(3, ARMS_WITHOUT_ITEMS)
        self._segments = Segments(experiment) if reads_features else None
        if self._segments:
            self.row_cells, self.arm_cells = self._segments.cells
        self.configure(experiment)

    def configure(self, experiment: Experiment) -> None:
        self.experiment = experiment
        settings = experiment.item_settings or PerItem()
        self._forget_ms, self._room = duration_ms(settings.forget_after), settings.max_items
        self._half_life = duration_ms(experiment.half_life) if experiment.half_life else np.inf
        self._nothing = experiment.reward.scaled(experiment.reward.default or 0)
        self._shares_arms = bool(experiment.per_item) and not experiment.any_arms
        vars(self).pop("_average_effect", None)
        if self._segments:
            self._segments.configure(experiment)

    @property
    def unsent(self) -> dict[int, bytes]:
        """The rows that nobody has published are part of the model's state."""
        return self.items.unsent

    @unsent.setter
    def unsent(self, rows: dict[int, bytes]) -> None:
        rows = msgspec.convert(rows, dict[int, bytes])
        self.items.put(list(rows), list(rows.values()), new=len(rows))

    def state(self) -> dict[str, Any]:
        return super().state() | ({"segments": self._segments} if self._segments else {})

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        need(isinstance(self.clock, int), "clock")
        need_numbers([self.clock], "clock")
        need_array(self.overall, "sums", (5,), low=0)
        need_array(self.own.sums, "sums", self.own.sums.shape, low=0)
        if self._segments:
            self._segments.restore(state["segments"])

    def rows_of(self, items: Sequence[str]) -> Rows:
        """What each of these items has learned, as it was stored."""
        stored = self.items.get(item_keys(items))
        return Rows.read(split_parts(stored)[0] if self._segments else stored)

    def beliefs(self, menu: Menu, now: int) -> Beliefs:
        if self._segments:
            places = np.arange(len(menu.arms))
        else:
            rows, places = menu.distinct()
            menu = take(menu, rows)
        owners, fading = menu.real.nonzero()[0], self._fading(now - self.clock)
        known = Prior(self.overall * fading, self._nothing)
        if self.experiment.per_item:
            arms, squares, ratios = self._of_items(menu, owners, now, fading)
        else:
            counts, totals, squares = self.own.get(list(chain.from_iterable(menu.arms))) * fading
            explained, as_clicks = variation(owners, counts, totals, len(menu.arms))
            ratios = ((np.bincount(owners, squares) - explained) / (as_clicks + TINY)).clip(0, 1)
            arms = Arms(owners, counts, totals, *self._effects(owners, fading))
        if self._segments:
            parts = self._faded(split_parts(self.items.get(item_keys(menu.items)))[1], now)
            posterior = self._segments.posterior(menu, parts, known, ratios)
        else:
            posterior = known.posterior(arms, known.level(arms, ratios))
        table = np.zeros((6, *menu.real.shape))
        table[4], table[5] = NO_ARM
        table[:, menu.real] = arms.counts, arms.totals, squares, 0 * squares, *posterior
        return Beliefs(places, Evidence(*table[:4]), table[4], table[5])

    def predict(self, menu: Menu, now: int) -> Floats:
        return self.predict_with_errors(menu, now)[0]

    def predict_with_errors(self, menu: Menu, now: int) -> tuple[Floats, Floats]:
        places, _, wins, losses = self.beliefs(menu, now)
        means = wins / (wins + losses)
        # About half of the variance is of the item's own level, which moves all of its arms alike.
        errors = np.sqrt(means * (1 - means) / (wins + losses + 1) / 2)
        return means[places], errors[places]

    def learn(self, shown: Shown) -> None:
        if not self._is_told_the_time:
            self._advance(int(shown.times.max()))
        weights, rewards = shown.weights * self._fading(self.clock - shown.times), shown.rewards
        self.overall += prior.overall_sums(rewards, weights, self._nothing)
        if self.experiment.per_item:
            self._learn_items(shown._replace(weights=weights))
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

    def _of_items(
        self, menu: Menu, owners: Indices, now: int, fading: float
    ) -> tuple[Arms, Floats, Floats]:
        """The evidence on each arm of the menu, its sum of squares, and each item's `ratio`."""
        rows, offers = self.rows_of(menu.items), list(map(tuple, menu.arms))
        ids_of = {offer: arm_ids(offer).tobytes() for offer in set(offers)}
        ids = np.frombuffer(b"".join(map(ids_of.__getitem__, offers)), np.intp)
        rows.fade(self._fading(now - rows.heads["time"]))
        counts, totals = rows.find(owners, ids)
        explained, ratios = totals * totals / np.maximum(counts, TINY), rows.heads["ratio"]
        squares = explained + ratios[owners] * np.maximum(totals - explained, 0)
        return Arms(owners, counts, totals, *self._effects(ids, fading)), squares, ratios

    def _learn_items(self, shown: Shown) -> None:
        places, owners = distinct(shown.items)
        keys = item_keys([shown.items[place] for place in places.tolist()])
        before = self.items.get(keys)
        if self._segments:
            own_parts, segment_parts = split_parts(before)
            rows, parts = Rows.read(own_parts), self._faded(segment_parts, self.clock)
            known = Prior(self.overall, self._nothing)
            self._segments.learn(shown, owners, parts, known, rows.heads["ratio"])
            parts.heads["time"] = self.clock
            after = join_parts(self._add_to(rows, owners, shown), parts.write())
        else:
            after = self._add_to(Rows.read(before), owners, shown)
        self.items.put(keys, after, new=before.count(b""))

    def _add_to(self, rows: Rows, owners: Indices, shown: Shown) -> list[bytes]:
        """Add outcomes to the rows of their items, and return those rows as they are stored."""
        fading = self._fading(self.clock - rows.heads["time"])
        old_ids, old = rows.cells["arm"], _lessons(rows) * fading[rows.owners]
        rows.fade(fading)
        names = shown.arms if self.experiment.any_arms else []
        rows.add(owners, arm_ids(shown.arms), shown.weights, shown.rewards, names)
        rows.keep_latest(max(ARMS_OF_AN_ITEM, len(self.experiment.arm_names)))
        heads, cells = rows.heads, rows.cells
        heads["time"], heads["unit"] = self.clock, 0
        if self._shares_arms:
            arms = Arms(rows.owners, cells["count"], cells["total"], *self._effects(cells["arm"]))
            level = Prior(self.overall, self._nothing).level(arms, heads["ratio"])
            heads["base"], heads["unit"], heads["variance"] = level
            # What an item says of its arms takes the place of what it said before.
            ids, at = _distinct_ids(np.concatenate([old_ids, cells["arm"]]))
            changes = [np.bincount(at, sums) for sums in np.hstack([-old, _lessons(rows)])]
            self.shared.add(ids, np.array(changes), self.clock)
            vars(self).pop("_average_effect", None)
        return rows.write()

    def _faded(self, stored: list[bytes], now: int) -> Rows:
        rows = Rows.read(stored)
        rows.fade(self._fading(now - rows.heads["time"]))
        return rows

    def _effects(self, ids: Indices, fading: float = 1) -> tuple[Floats, Floats]:
        if not self._shares_arms:
            return np.zeros(len(ids)), np.full(len(ids), prior.OWN_VARIANCE)
        arms, at = _distinct_ids(ids)
        effects, doubts = prior.effects_of(self.shared.get(arms) * fading)
        return ((1 + effects) / (1 + self._average_effect) - 1)[at], doubts[at]

    @cached_property
    def _average_effect(self) -> float:
        ids = arm_ids(self.experiment.arm_names).tolist()
        return float(prior.effects_of(self.shared.get(ids))[0].mean())

    def _fading(self, ms: Any) -> Any:
        return 0.5 ** (np.maximum(ms, 0) / self._half_life)


def _distinct_ids(ids: Indices) -> tuple[list[int], Indices]:
    """The few ids that there are, and the place of each among them."""
    found = np.unique(ids)
    return found.tolist(), found.searchsorted(ids)


def _lessons(rows: Rows) -> Floats:
    level = Level(*(rows.heads[name] for name in Level._fields))
    return prior.lessons(rows.owners, rows.cells["count"], rows.cells["total"], level)
