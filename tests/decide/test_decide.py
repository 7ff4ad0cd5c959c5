import subprocess
import sys
from collections import Counter

import pytest

from armstream.decide.catalog import Entry
from armstream.decide.checks import undecidable
from armstream.decide.columns import Contexts
from armstream.decide.decide import decide
from armstream.model import Model
from armstream_schemas import parse_experiment


def entry_of(**definition):
    return Entry.of("e", parse_experiment("e", {"arms": ["a", "b", "c"], **definition}))


def contexts_of(ids, arms=None):
    nothing = [None] * len(ids)
    return Contexts("e", list(map(str, ids)), nothing, arms or nothing, nothing, nothing)


def arms_for(entry, ids):
    return decide(entry, contexts_of(ids), Model(entry.experiment), 0).arms


def test_a_seeded_draw_follows_the_id_and_epoch_and_not_the_batch():
    entry = entry_of(epoch=1)
    together = arms_for(entry, range(3_000))
    assert [arms_for(entry, [id])[0] for id in range(50)] == together[:50]
    assert arms_for(entry_of(epoch=2), range(50)) != together[:50]
    assert list(Counter(together).values()) == pytest.approx([1_000] * 3, abs=100)


def test_rows_with_no_eligible_arm_are_found():
    entry = entry_of(arms=["a", {"name": "b", "from": "2100-01-01"}])
    offers = [None, ["a", "z"], [], ["z"], ["b"]]
    assert list(undecidable(entry, contexts_of(range(5), offers), now=0)) == [2, 3, 4]


def test_deciding_loads_nothing_of_the_engine_or_of_kafka():
    code = "import sys, armstream.decide.decide, armstream.decide.store; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not [it for it in loaded if it.startswith(("armstream.engine", "kafka", "aiokafka"))]
