"""The arm of each row of a log, and the arms that it offered."""

from collections import Counter, defaultdict
from collections.abc import Collection
from functools import partial

import numpy as np

from armstream.csv.sheet import Sheet
from armstream.csv.values import NO_TEXT, same_text
from armstream.offline.logs.cells import json_cells, name_cells, same_numbers
from armstream.offline.logs.columns import Columns
from armstream.offline.logs.from_json import name_of, read_list

Offer = tuple[str, ...] | None

# Halfway between what one arm weighs and what two do.
_MORE_THAN_ONE_ARM = 1.5


def arms_of(sheet: Sheet, columns: Columns, *, exact: bool) -> tuple[list[str], list[Offer]]:
    """Unless `exact`, arms are spelt as the experiment spells them, where it knows them."""
    name = sheet.column(columns.arm or "arm")
    cells = sheet.cells(name)
    for cell in dict.fromkeys(cells):
        marker = not sheet.is_json and same_text(cell) in NO_TEXT and cell not in columns.arms
        if marker or not cell:
            raise sheet.error(f"has no {name!r}", cells.index(cell))
    offers: list[Offer] = [None] * len(sheet)
    known = set(columns.arms)
    if columns.find(sheet, "arms"):
        read = partial(_read_offer, known=known)
        offers = json_cells(sheet, "arms", read, 'a list such as ["a", "b"]')
    menus = set(filter(None, offers))
    cells = name_cells(sheet, name, known.union(*menus))
    if exact:
        return cells, offers

    counts = Counter(cells) + Counter({arm for menu in menus for arm in menu})
    meant = same_numbers(counts, columns.arms) | _same_arms(sheet, columns, counts, menus)
    for cell, arm in sorted(meant.items())[:1]:
        sheet.note(f"in {name!r}, read {cell!r:.40} as {arm!r:.40}, and others like it")
    respelt: dict[Offer, Offer] = {
        menu: tuple(meant.get(arm, arm) for arm in menu) for menu in menus
    }
    return [meant.get(cell, cell) for cell in cells], [respelt.get(offer) for offer in offers]


def _read_offer(text: bytes, known: set[str]) -> Offer:
    """A warehouse writes an empty list for one that an outcome left out."""
    return tuple(name_of(arm, known) for arm in read_list(text)) or None


def _same_arms(
    sheet: Sheet, columns: Columns, counts: Counter[str], menus: Collection[tuple[str, ...]]
) -> dict[str, str]:
    """What to read for "BUY NOW" beside "Buy now", unless something shows that they differ."""
    alike: dict[str, list[str]] = defaultdict(list)
    for arm in dict.fromkeys([*columns.arms, *dict(counts.most_common())]):
        alike[same_text(arm)].append(arm)
    meant: dict[str, str] = {}
    for usual, *others in (arms for arms in alike.values() if len(arms) > 1):
        in_log = {usual, *others} & counts.keys()
        # Two names that the experiment has, or that a program wrote, mean what they say.
        if others[0] in columns.arms or (sheet.is_json and len(in_log) < 2):
            continue
        if sheet.is_json or _differ(sheet, columns, in_log, menus):
            sheet.note(f"read {usual!r:.40} and {others[0]!r:.40} as two arms, alike as they are")
        else:
            meant |= dict.fromkeys(others, usual)
    return meant


def _differ(
    sheet: Sheet, columns: Columns, spellings: set[str], menus: Collection[tuple[str, ...]]
) -> bool:
    """Whether a row offers two of the spellings, or their probabilities are those of two arms."""
    if any(len(spellings.intersection(menu)) > 1 for menu in menus):
        return True
    if len(spellings) < 2 or (name := columns.find(sheet, "probability")) is None:
        return False
    # An arm of probability p is played in that share of the rows. So a weight of 1 / p in its
    # rows, and of 0 in the others, averages 1 for each arm.
    probabilities = sheet.numbers(name, strict=False)
    usable = probabilities > 0
    played = np.array([cell in spellings for cell in sheet.cells(columns.arm or "arm")])
    return bool((1 / probabilities[usable & played]).sum() > _MORE_THAN_ONE_ARM * usable.sum())
