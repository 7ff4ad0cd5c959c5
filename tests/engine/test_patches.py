"""Snapshots that are written as patches to the one before."""

import numpy as np
import pytest

from armstream.formats.snapshots import UNKNOWN, Snapshots, patch_key, read_key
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
    assert (rig.ledger(), snapshot.model) == (trainer.ledger, trainer.model.dump())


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
