"""What a release stored must open in every later one.

`golden/format-N.json` holds the internal topics of a cluster that was stopped in mid-flight. Never
change one. For a new format, add one with `python -m tests.engine.test_stored`.
"""

import json
from base64 import b64decode, b64encode
from collections import Counter
from pathlib import Path

import msgspec
import pytest

from armstream.engine.slot import IncompleteRestore
from armstream.formats import stored
from armstream.formats.history import History, Stretch
from armstream.formats.records import Record
from armstream_schemas import ArmstreamError, slot_of
from testkit.engine import Rig

GOLDEN = Path(__file__).with_name("golden")
TRUTH = {"mean": 0.5, "best_mean": 0.75}


def stop_in_mid_flight():
    """Closed, pending, joined, locked, waiting and relayed records, and updates not yet learned."""
    rig = Rig(2)
    rig.apply("e", arms=["a", "b"], lock="1h", holdout=0.2, reward={"learn": "early"})
    rig.apply("f", arms=["c"], policy="linucb", features={"x": {"min": 0, "max": 1}})
    for ids, wait in ((range(4), 700_000), (range(4, 10), 0)):
        for id in ids:
            rig.context(id, "e", unit=f"u{id % 3}")
            rig.context(id, "f", features={"x": id / 10}, meta="long " * 200)
            rig.reward(id, 0.5, "e", truth=TRUTH, reward_id="r")
            rig.reward(id, 1, "f")
        rig.run()
        rig.run(wait)
    rig.reward("early", 0.25, "f")
    rig.run()
    for id in range(10, 14):
        rig.context(id, "e", unit="u0", partition=slot_of(b"u0", 2))
        rig.context(id, "f", partition=slot_of(b"u0", 2))
        rig.reward(id, 1, "f", partition=slot_of(b"u0", 2))
    rig.step(slot_of(b"u0", 2))
    log = History("e", rig.catalog.lineage("e"), [], [Stretch(0, 0, 1, 7)], ["a"], [1.0], [0])
    rig.send("updates", stored.pack(log), partition=slot_of(b"e", 2))
    return rig


def save(rig):
    def text(data):
        return None if data is None else b64encode(data).decode()

    return {
        "now": rig.now,
        "experiments": {name: it.experiment for name, it in rig.catalog.entries.items()},
        "outcomes": len(rig.outcomes),
        "records": [
            " ".join(map(str, (it.topic, it.partition, text(it.key), text(it.value))))
            for log in rig.logs.values()
            for it in log
        ],
    }


def reopen(saved):
    rig = Rig(2)
    rig.now = saved["now"]
    for name, experiment in saved["experiments"].items():
        assert rig.catalog.apply(name.encode(), json.dumps(experiment).encode()) is None
    for topic, partition, *data in map(str.split, saved["records"]):
        key, value = (None if it == "None" else b64decode(it) for it in data)
        log = rig.logs[topic, int(partition)]
        log.append(Record(topic, int(partition), len(log), rig.now, key, value))
        if topic == "policies":
            rig.snapshots.apply(key, value)
    for slot in range(2):
        rig.restore(slot)
    return rig


@pytest.mark.parametrize("number", range(1, stored.FORMAT + 1))
def test_every_stored_format_opens_and_its_work_is_finished(number):
    saved = json.loads((GOLDEN / f"format-{number}.json").read_bytes())
    rig = reopen(saved)
    rig.context("early", "f")
    rig.context("again", "e", unit="u0")
    rig.finish()
    assert (saved["outcomes"] + len(rig.outcomes), rig.dead_letters) == (30, [])
    assert next(it["reason"] for it in rig.outcomes if it["id"] == "again") == "locked"
    assert Counter(it.get("meta") for it in rig.outcomes)["long " * 200] == 6
    e, f = rig.ledger("e"), rig.ledger("f")
    assert (e.decisions, e.statuses["rewarded"], e.pseudo_regret, e.taught_rows) == (15, 10, 2.5, 1)
    assert (f.arm("c").outcomes, f.arm("c").reward_sum) == (15, 14.25)


def test_a_format_from_a_later_release_is_refused_with_the_cure():
    rig = stop_in_mid_flight()
    record = rig.logs["state", 0][-1]
    record.value = bytes([stored.FORMAT + 1]) + record.value[1:]
    with pytest.raises(ArmstreamError, match="run the release that wrote it"):
        rig.restore(0)


def test_a_restore_that_missed_a_tombstone_is_noticed():
    rig = stop_in_mid_flight()
    rig.logs["state", 0] = [it for it in rig.logs["state", 0] if it.value is not None]
    with pytest.raises(IncompleteRestore):
        rig.restore(0)


if __name__ == "__main__":
    with (GOLDEN / f"format-{stored.FORMAT}.json").open("xb") as file:
        file.write(msgspec.json.format(msgspec.json.encode(save(stop_in_mid_flight()))) + b"\n")
