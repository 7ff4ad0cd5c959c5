"""A model that cannot be opened harms only its own experiment, and is not overwritten."""

import pytest
from msgspec.structs import replace

from armstream.formats.snapshots import split
from armstream.results.report_cache import ReportCache
from armstream.results.status import status_of
from armstream_schemas import slot_of

DAMAGE = {
    "a later model": lambda it: next(split(replace(it, model=b"\x09" + it.model[1:]))),
    "a cut model": lambda it: next(split(replace(it, model=it.model[:20]))),
    "a later ledger": lambda it: next(split(replace(it, ledger=b"\x09"))),
    "a later record": lambda it: b"\x09" + next(split(it))[1:],
    "no record at all": lambda it: b"\x01junk",
}


@pytest.fixture(params=DAMAGE)
def sound(rig, request):
    """Damages the snapshot of `e` while a decision is pending. Returns the sound record."""
    for name in "ef":
        rig.apply(name, arms=["a", "b"])
        rig.context(1, name)
    rig.finish()
    rig.context(2)
    rig.run()
    rig.run(1_000)
    snapshot = rig.snapshots.latest["e"]
    overwrite(rig, DAMAGE[request.param](snapshot))
    return next(split(snapshot))


def overwrite(rig, record):
    rig.snapshots.apply(b"e/0", record)
    for slot in rig.slots:
        rig.restore(slot)


def test_others_go_on_and_nothing_is_lost(rig, sound):
    written = rig.logs["policies", slot_of(b"e", rig.count)]
    before = sum(it.key == b"e/0" for it in written)
    rig.reward(2, 1)
    rig.context(3, "e")
    rig.context(3, "f")
    rig.finish()
    [letter] = rig.dead_letters
    assert "the model of 'e' cannot be opened" in letter["detail"]
    assert (rig.ledger("f").decisions, len(rig.outcomes)) == (2, 4)
    assert sum(it.key == b"e/0" for it in written) == before
    overwrite(rig, sound)
    rig.finish()
    assert rig.ledger("e").statuses == {"defaulted": 1, "rewarded": 1}
    assert all(rig.stored("state", slot).keys() == {b"position"} for slot in rig.slots)


@pytest.mark.usefixtures("sound")
def test_a_reset_cures_it(rig):
    rig.finish()
    rig.apply(epoch=2, arms=["a", "b"])
    rig.run()
    rig.context(3)
    rig.finish()
    assert (rig.ledger("e").decisions, rig.dead_letters) == (1, [])
    assert all(rig.stored("state", slot).keys() == {b"position"} for slot in rig.slots)


@pytest.mark.usefixtures("sound")
def test_status_and_metrics_name_it_and_show_the_others(rig):
    owned = {it: (rig.catalog.entries[it].experiment, rig.snapshots.latest[it]) for it in "ef"}
    e, f = (status_of(name, *it, rig.now) for name, it in owned.items())
    assert ("stored" in e.unreadable, f.unreadable, f.decisions) == (True, None, 1)
    named = []
    reports = ReportCache(lambda: 0, lambda name, *_: named.append(name)).scrape(owned)
    assert ([it.experiment for it in reports], named) == (["f"], ["e"])


def test_a_reset_while_the_slot_is_down_cures_it_too(rig, sound):
    rig.finish()
    rig.apply(epoch=2, arms=["a", "b"], features={"x": {"min": 0, "max": 1}})
    for slot in rig.slots:
        rig.restore(slot)
    rig.run()
    rig.context(3)
    rig.finish()
    assert (rig.ledger("e").decisions, rig.dead_letters) == (1, [])


def test_a_snapshot_that_is_mended_is_used_with_no_restart(rig, sound):
    rig.finish()
    rig.snapshots.apply(b"e/0", sound)
    rig.context(3)
    rig.finish()
    assert (rig.ledger("e").decisions, rig.ledger("e").statuses) == (3, {"defaulted": 3})


def test_updates_wait_while_the_definition_cannot_be_read(rig):
    rig.apply(arms=["a", "b"])
    rig.context(1)
    rig.run()
    rig.delete()
    assert rig.catalog.apply(b"e", b'{"arms": ["a", "b"], "from_a_later_release": 1}')
    rig.finish()
    rig.apply(arms=["a", "b"])
    rig.finish()
    assert rig.ledger().statuses == {"defaulted": 1}


def test_a_damaged_snapshot_that_appears_while_the_learner_runs_is_not_overwritten(rig):
    rig.apply(arms=["a", "b"])
    rig.snapshots.apply(b"e/0", b"junk")
    rig.context(1)
    rig.finish()
    assert rig.snapshots.latest["e"].model == b"junk"
