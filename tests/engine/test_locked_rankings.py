"""A unit keeps its whole ranking under `lock`, as far as its arms are on offer."""

from collections import Counter

import numpy as np
import pytest

from armstream.formats.stored import unpack
from armstream.formats.updates import Update
from testkit.engine import Rig

PRICES = dict(zip("abcdef", range(6), strict=True))
SHELF = {"arms": "any", "arm_features": {"price": {"min": 0, "max": 5}}, "lock": "1h"}


def ask(rig, arms, units=("ann",)):
    """Each unit's answer. Its id is new, and mostly another shard's than the unit."""
    first = len(rig.decisions)
    offer = [{"name": arm, "features": {"price": PRICES[arm]}} for arm in arms]
    for unit in units:
        rig.context(f"{first}-{unit}", unit=unit, arms=offer)
    rig.run(10)
    return sorted(rig.decisions[first:], key=lambda decision: decision["id"])


def arms_of(decision):
    return "".join(place["arm"] for place in decision.get("ranking", [decision]))


def test_the_ranking_is_kept_through_restores_until_the_lock_ends():
    rig = Rig()
    rig.apply(**SHELF, positions=3)
    [first] = ask(rig, "abcdef")
    for _ in range(6):
        for slot in rig.slots:
            rig.restore(slot)
        [again] = ask(rig, "fedcba")
        assert again["ranking"] == [{"arm": arm, "probability": 1} for arm in arms_of(first)]
        assert (again["reason"], again["locked_until"]) == ("locked", first["locked_until"])
    rig.run(3_600_000)
    assert ask(rig, "abcdef")[0]["reason"] == "policy"


def test_arms_that_are_gone_are_replaced_at_the_bottom_and_the_new_ranking_is_kept():
    rig = Rig()
    rig.apply(**SHELF, positions=3)
    [first] = ask(rig, "abc")
    top, _, last = arms_of(first)
    [mended] = ask(rig, [top, last, *"def"])
    assert arms_of(mended) in {top + last + arm for arm in "def"}
    assert [place["probability"] < 1 for place in mended["ranking"]] == [False, False, True]
    assert (mended["reason"], mended["locked_until"]) == ("locked", first["locked_until"])
    assert arms_of(ask(rig, "abcdef")[0]) == arms_of(mended)
    [fresh] = ask(rig, sorted(set(PRICES) - set(arms_of(mended))))
    assert (fresh["reason"], fresh["locked_until"] > first["locked_until"]) == ("policy", True)


def test_a_replacement_has_the_probability_that_it_was_drawn_with():
    rig, units = Rig(1), range(900)
    rig.apply(**SHELF, positions=2)
    ask(rig, "ab", units)
    weights = Counter()
    for decision in ask(rig, "acde", units):
        place = decision["ranking"][1]
        weights[place["arm"]] += 1 / place["probability"] / len(units)
    assert weights == pytest.approx(dict.fromkeys("cde", 1), abs=0.2)


def test_a_lock_follows_a_change_of_positions():
    rig, served = Rig(), []
    for positions in (1, 3, 2, 1, 3):
        rig.apply(**SHELF, positions=positions)
        served.append(arms_of(ask(rig, "abcdef")[0]))
    whole = served[1]
    assert (len(whole), served) == (3, [whole[:1], whole, whole[:2], whole[:1], whole])


@pytest.mark.parametrize("positions", [1, 3])
def test_the_model_learns_from_the_features_of_the_locked_arms(positions):
    rig = Rig()
    rig.apply(**SHELF, positions=positions)
    for _ in range(12):
        ask(rig, "abcdef")
    rig.finish()
    updates = [unpack(row.value, Update) for slot in rig.slots for row in rig.logs["updates", slot]]
    taught = b"".join(update.closed.features for update in updates if update.closed)
    prices = [PRICES[arm] / 5 for arm in arms_of(rig.decisions[0])]
    assert np.frombuffer(taught, np.float32).tolist() == pytest.approx(prices * 12)
