"""With many busy experiments, a learner merges each one's updates until its next snapshot."""

import pytest
from msgspec.structs import asdict

from armstream.engine.learn import learner, trainer
from armstream.engine.learn.gathering import merge
from armstream.formats.updates import Closed, Opened, SampledOffer, Update
from armstream.model import Model
from testkit.engine import Rig

NAMES = [f"e{number}" for number in range(20)]


def one_row(arm):
    """An update in which no field has its default."""
    opened = Opened(5, {arm: 2}, {arm: 1}, {"[]": 1}, lower=1, overruled={arm: 1}, excluded=1)
    lists = {name: [arm] for name, value in asdict(Closed()).items() if value == []}
    blobs = {name: arm.encode() for name, value in asdict(Closed()).items() if value == b""}
    closed = Closed(
        **lists | blobs | {"mixed": [0], "sampled_offers": [SampledOffer(0, 1, 0)]},
        metrics={"m": arm.encode()},
        placed_metrics={"m": arm.encode()},
        truths=1,
        pseudo_regret=0.5,
        raw_regret=0.25,
    )
    counts = {"fates": {"": {"credited": 1}}, "ignored": {("features", "x", None): 1}}
    return Update("e", "lineage", 0, 1, opened, closed=closed, **counts)


def test_every_field_of_the_outcomes_is_merged():
    assert merge(both := one_row("a"), one_row("b"))
    columns = {
        name: ["a", "b"] if value == [] else b"ab"
        for name, value in asdict(Closed()).items()
        if value in ([], b"")
    }
    offers = [SampledOffer(0, 1, 0), SampledOffer(1, 2, 1)]
    assert both.closed == Closed(
        **columns | {"mixed": [0, 1], "sampled_offers": offers},
        metrics={"m": b"ab"},
        placed_metrics={"m": b"ab"},
        truths=2,
        pseudo_regret=1.0,
        raw_regret=0.5,
    )
    each = {"a": 1, "b": 1}
    assert both.opened == Opened(5, {"a": 2, "b": 2}, each, {"[]": 2}, 2, each, excluded=2)
    assert (both.fates, both.ignored) == ({"": {"credited": 2}}, {("features", "x", None): 2})


@pytest.mark.parametrize("other", [{"holdout": 0.1}, {"offers": []}, {"metrics": {}}])
def test_outcomes_under_other_terms_are_not_merged(other):
    first, second = one_row("a"), one_row("b")
    second.closed = Closed(**asdict(second.closed) | other)
    assert not merge(first, second)
    assert first == one_row("a")


def play(restarts):
    rig = Rig(2)
    for name in NAMES:
        rig.apply(name, arms=["a", "b"], reward={"window": "1s", "grace": "0s"})
    for turn in range(9):
        for name in NAMES:
            for id in range(4 * turn, 4 * turn + 4):
                rig.context(id, name, arms=["ab"[id % 2]])
                rig.reward(id, int(id % 3 == 0), name)
        rig.now += 200
        rig.tick()
        for slot in range(2):
            rig.step(slot, abort=restarts and turn == 4 + 2 * slot)
    rig.finish()
    totals = []
    for name in NAMES:
        model = Model(rig.catalog.entries[name].experiment, rig.snapshots.latest[name].model)
        arms, ledger = model._strategy.arms, rig.ledger(name)
        counted = [(arm.pulls, arm.outcomes, arm.reward_sum) for arm in ledger.arms.values()]
        totals.append((counted, arms.sums.tolist(), list(arms.pending), ledger.fates))
    return totals


def test_each_outcome_counts_once_through_crashes_while_updates_are_gathered(monkeypatch):
    merged = []
    monkeypatch.setattr(trainer, "merge", lambda *both: merged.append(both) or merge(*both))
    gathered = play(restarts=True)
    assert len(merged) > 50
    monkeypatch.setattr(learner, "_SNAPSHOTS_IN_A_TURN", len(NAMES))
    assert gathered == play(restarts=False)
    assert gathered[0][0] == [(18, 18, 6), (18, 18, 6)]
