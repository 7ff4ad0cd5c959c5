"""Snapshots that are written as patches to the one before."""

import numpy as np
import pytest

from armstream.formats.snapshots import UNKNOWN, Snapshots, patch_key, read_key
from armstream.formats.stored import unpack
from armstream.model import Model, Offers, Shown, dumps
from armstream.policies.linucb import LinUCB
from armstream.results.books.ledger import Ledger
from testkit.engine import Rig

FEATURES = {f"x{number}": {"min": 0, "max": 1} for number in range(8)}


def start(policy="thompson", **settings):
    rig = Rig(1)
    reward = {"window": "1s", "grace": "0s"}
    rig.apply(arms=list("abcdefghij"), policy=policy, features=FEATURES, reward=reward, **settings)
    return rig


def play(rig, rounds):
    """Five rounds a second."""
    rng = np.random.default_rng(rig.now)
    for _ in range(rounds):
        rig.context(rig.now, features=dict(zip(FEATURES, rng.random(8).tolist(), strict=True)))
        rig.reward(rig.now, int(rng.random() < 0.3))
        rig.now += 200
        rig.tick()
        rig.step(0)
        rig.step(0)


def compacted(log):
    return sorted({record.key: record for record in log}.values(), key=lambda last: last.offset)


def reader_of(records):
    reader = Snapshots()
    for record in records:
        reader.apply(record.key, record.value)
    return reader


@pytest.fixture(scope="module")
def played():
    play(rig := start(), 300)
    return rig


def test_most_snapshots_are_patches_and_a_reader_has_just_what_the_learner_has():
    play(rig := start(), 30)
    rig.finish()
    trainer, snapshot = rig.slots[0]._learner._kept["e"].trainer, rig.snapshots.latest["e"]
    assert sum(read_key(record.key)[2] == 0 for record in rig.logs["policies", 0]) < 10
    assert (rig.ledger(), snapshot.model) == (trainer.ledger, trainer.model.dump(to_publish=True))


def test_a_reader_catches_up_though_compaction_overtakes_it(played):
    log = played.logs["policies", 0]
    assert any(record.value is None for record in log)
    for read in range(0, len(log), 37):
        unread = [record for record in compacted(log) if record.offset >= read]
        assert reader_of(log[:read] + unread).latest == played.snapshots.latest


def test_a_damaged_patch_is_not_passed_over(played):
    *earlier, last = played.logs["policies", 0]
    assert read_key(last.key)[2] < 0
    for value in b"junk", last.value.replace(b"\x28\xb5\x2f\xfd", b"\x28\xb5\x2f\x00"):
        reader = reader_of(earlier)
        reader.apply(last.key, value)
        assert reader.latest["e"].lineage == UNKNOWN


def test_a_learner_that_runs_on_replaces_a_damaged_patch():
    play(rig := start(), 10)
    rig.snapshots.apply(patch_key("e", 1), b"junk")
    play(rig, 1)
    rig.finish()
    assert rig.ledger().decisions == 10


def test_a_deletion_after_a_restart_leaves_no_patch():
    play(rig := start(), 20)
    assert patch_key("e", 1) in rig.stored("policies", 0)
    rig.restore(0)
    rig.delete()
    rig.run()
    assert not rig.stored("policies", 0)
    assert not rig.snapshots.patch_counts


def written(rig):
    return sum(len(record.value or b"") for record in rig.logs["policies", 0])


def beliefs(model):
    x = np.random.default_rng(0).random((20, 8), np.float32)
    [(_, _, means, errors)] = model.beliefs(Offers(x), 0)
    return np.array([means, errors])


def test_a_large_quiet_model_costs_what_has_changed():
    """Its outcomes do not double in this time."""
    play(rig := start("kernel-ucb"), 145)
    before, version = written(rig), rig.snapshots.latest["e"].version
    play(rig, 100)
    assert len(rig.snapshots.latest["e"].model) > 300_000
    assert rig.snapshots.latest["e"].version > version + 30
    assert written(rig) - before < 20 * 10_000


def test_a_reader_without_patches_or_journals_has_half_of_the_outcomes():
    """Release 0.2.0 is such a reader."""
    rig = start("kernel-ucb")
    for _ in range(4):
        play(rig, 25)
        wholes = [record for record in rig.logs["policies", 0] if read_key(record.key)[2] >= 0]
        whole = reader_of(wholes).latest["e"]
        assert 2 * unpack(whole.ledger, Ledger).outcomes > rig.ledger().outcomes
        assert dumps.unpacked(whole.model)["journal"][1] == []


class Squared(LinUCB):
    def learn(self, outcomes):
        outcomes.rewards[:] **= 2
        super().learn(outcomes)


def test_readers_do_not_call_the_learn_of_a_subclass_that_has_not_asked_for_it(monkeypatch):
    monkeypatch.setattr("armstream.model.model.policy_class", lambda name: Squared)
    experiment = start("linucb").catalog.entries["e"].experiment
    learner, x = Model(experiment), np.full((2, 8), 0.5, np.float32)
    for _ in range(2):
        learner.learn(Shown.of(experiment, ["a", "b"], x, [0.5, 0.5], [0, 0]))
        reader = Model(experiment, learner.dump(to_publish=True))
    assert beliefs(reader) == pytest.approx(beliefs(learner), nan_ok=True)


@pytest.mark.parametrize("policy", ["kernel-ucb", "linucb"])
def test_those_who_learn_from_a_journal_believe_what_the_learner_does(policy):
    rig = start(policy, half_life="1m")
    for change in ("none", "restart", "arms", "none"):
        if change == "restart":
            rig.restore(0)
        elif change == "arms":
            reward = {"window": "1s", "grace": "0s"}
            arms, settings = list("kbcdefghij"), {"policy": policy, "half_life": "1m"}
            rig.apply(arms=arms, features=FEATURES, reward=reward, **settings)
        play(rig, 25)
        rig.finish()
        slot, entry = rig.slots[0], rig.catalog.entries["e"]
        learned = beliefs(slot._learner._kept["e"].trainer.model)
        assert beliefs(slot._shared.models.get(entry).model) == pytest.approx(learned)
        opened = Model(entry.experiment, rig.snapshots.latest["e"].model)
        assert beliefs(opened) == pytest.approx(learned)
    assert rig.ledger().statuses == {"rewarded": 100}
