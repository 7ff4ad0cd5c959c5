"""What contexts offer, which of those arms are eligible, and what is picked from them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from armstream.model.features import ArmEncoder
from armstream.policies.arrays import Encoded, Floats, Indices
from armstream.policies.offers import Menu, Strategy, take
from armstream_schemas import Experiment, Placement

# A batch is cut into menus of about this many numbers, which bounds its memory.
MENU_CELLS = 250_000
# No offer is padded to more than so many times its length.
_PADDING = 8

# Some rows of a batch, their menu, and a value for each of its cells.
Table = tuple[Indices | slice, Menu, Floats]


class Offers(NamedTuple):
    """A batch of contexts. Every column but `x` may be empty, if no context has anything for it."""

    # From `Model.encode`.
    x: Encoded
    # None offers every declared arm. Each context must offer at least one that is eligible.
    arms: Sequence[Sequence[str] | None] = ()
    items: Sequence[str | None] = ()
    # JSON objects, by arm. One takes the place of the features that its arm declares.
    arm_features: Sequence[Mapping[str, Any] | None] = ()


class Picks(Struct, gc=False):
    """A decision for each context. With continuous arms, arms are "" and chances are densities."""

    # For a ranking, those of its first position.
    arms: list[str]
    probabilities: list[float]
    # Empty unless the experiment has `positions`.
    rankings: Sequence[list[Placement]] = ()
    actions: Floats | None = None


class Eligibility:
    """Makes menus of the arms that contexts offer and that are inside their dates."""

    def __init__(self, experiment: Experiment, arm_encoder: ArmEncoder, strategy: Strategy) -> None:
        self._experiment, self._arm_encoder, self._strategy = experiment, arm_encoder, strategy
        self._declared = _numbered(experiment.arm_names)
        self._since, self._until = math.inf, -math.inf

    def in_date(self, now: int | None) -> dict[str, int]:
        """The declared arms that are in date, in order, or all of them if `now` is None.

        It stays the same object until an arm starts or ends.
        """
        if now is None:
            return self._declared
        if not self._since <= now < self._until:
            out = self._experiment.out_of_date(now)
            self._in_date = _numbered([arm for arm in self._declared if arm not in out])
            self._every_arm: Menu | None = None
            changes = [-math.inf, *chain(*self._experiment.lifetimes.values()), math.inf]
            self._since = max(moment for moment in changes if moment <= now)
            self._until = min(moment for moment in changes if moment > now)
        return self._in_date

    def menus(self, offers: Offers, now: int | None) -> tuple[list[Indices | slice], list[Menu]]:
        """The batch in one or more menus, and which of its rows each menu has."""
        in_date, rows = self.in_date(now), len(offers.x)
        items = [item or "" for item in offers.items] if self._experiment.per_item else ()
        is_shared = not any(offers.arms)
        if rows == 1 and is_shared and now is not None and not any(offers.arm_features):
            return [slice(1)], [self._menu_of_every_arm(offers.x, items)]
        if is_shared:
            arms = [list(in_date)] * rows
            blocks = _even_blocks(rows, self._row_cells(len(in_date)))
        else:
            arms = self._eligible(offers, in_date)
            blocks = self.blocks(arms)
        eligible = Offers(offers.x, arms, items, offers.arm_features)
        if len(blocks) == 1 and isinstance(blocks[0], slice):
            return blocks, [self._menu(eligible, is_shared)]
        return blocks, [self._menu(take(eligible, block), is_shared) for block in blocks]

    def blocks(self, arms: list[list[str]]) -> list[Indices | slice]:
        """The rows of each menu. Each needs a bounded memory, once padded to its longest offer.

        Offers of like length go together, so a long one does not make all the short ones slow.
        """
        sizes = list(map(len, arms))
        longest = max(sizes)
        if longest <= _PADDING * min(sizes) or self._row_cells(longest) == self._row_cells(1):
            return _even_blocks(len(sizes), self._row_cells(longest))
        blocks: list[list[int]] = []
        room = 0
        for row in sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True):
            if room <= 0 or _PADDING * sizes[row] < longest:
                longest = sizes[row]
                room = MENU_CELLS // self._row_cells(longest)
                blocks.append([])
            blocks[-1].append(row)
            room -= 1
        return [np.array(rows, np.intp) for rows in blocks]

    def _row_cells(self, arms: int) -> int:
        """The numbers that deciding holds for a context with so many arms."""
        strategy = self._strategy
        return strategy.row_cells + arms * (strategy.arm_cells + self._arm_encoder.width)

    def _eligible(self, offers: Offers, in_date: dict[str, int]) -> list[list[str]]:
        if self._experiment.any_arms:
            return [list(dict.fromkeys(offer or ())) for offer in offers.arms]
        every, is_in_date = list(in_date), in_date.__contains__
        eligible = [
            every if offer is None else list(filter(is_in_date, dict.fromkeys(offer)))
            for offer in offers.arms
        ]
        if self._strategy.sorts_offers:
            for arms in eligible:
                arms.sort(key=in_date.__getitem__)
        return eligible

    def _menu_of_every_arm(self, x: Encoded, items: Sequence[str]) -> Menu:
        """For one context. A local client asks for this with each decision, so most is kept."""
        if (kept := self._every_arm) is None:
            kept = self._every_arm = self._menu(Offers(x, [list(self._in_date)]), is_shared=True)
        # The mask goes to the policy, which may write in it.
        return Menu(x, kept.arms, kept.real.copy(), kept.arm_x, items, True)

    def _menu(self, eligible: Any, is_shared: bool) -> Menu:
        x, arms, items, arm_features = eligible
        if is_shared:
            real = np.ones((len(arms), len(arms[0])), bool)
        else:
            sizes = np.fromiter(map(len, arms), np.intp, len(arms))
            real = np.arange(sizes.max()) < sizes[:, None]
        arm_x, _ = self._arm_encoder.encode(arms, arm_features, real)
        return Menu(x, arms, real, arm_x, items, is_shared)


def as_offered(offers: Offers, declared: list[str], tables: Iterator[Table]) -> Floats:
    """Put the values for the arms of some menus in the order in which they were offered."""
    rows = np.arange(len(offers.x))
    listed = [offer or declared for offer in offers.arms] or [declared] * len(rows)
    result = np.zeros((len(rows), max(map(len, listed), default=len(declared))))
    for places, menu, values in tables if len(rows) else ():
        if menu.is_shared:
            result[rows[places, None], np.isin(declared, menu.arms[0])] = values
            continue
        for row, arms, own in zip(rows[places].tolist(), menu.arms, values, strict=True):
            by_arm = dict(zip(arms, own.tolist(), strict=False))
            result[row, : len(listed[row])] = [by_arm.pop(arm, 0) for arm in listed[row]]
    return result


def _numbered(arms: list[str]) -> dict[str, int]:
    return {arm: number for number, arm in enumerate(arms)}


def _even_blocks(rows: int, row_cells: int) -> list[Indices | slice]:
    room = MENU_CELLS // row_cells or 1
    return [slice(start, start + room) for start in range(0, rows, room)]
