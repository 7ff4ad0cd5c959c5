"""The short fault run. The long one is benchmarks/faults.py."""

import pytest

from testkit import faults
from testkit.kafka import Cluster

pytestmark = pytest.mark.kafka


def assert_exact(cluster, plan):
    with faults.FaultRun(cluster, rate=250, everything=True, commit_interval_ms=100) as run:
        for fault in plan:
            run.deal(fault)
        found = run.finish()
    assert not found.damage, str(found)
    assert run.load.aborts > 0
    assert found.counts["outcomes"] > 1000
    assert found.counts["rewards joined"] > 500
    assert found.counts["decided locally"] > 250
    assert found.counts["credited by unit"] > 100
    assert found.counts["excluded"] > 20
    assert found.counts["voided"] > 10
    assert found.counts["taught"] > 250
    assert found.counts["orders"] > 100
    assert found.counts["outcomes with metrics"] > 100
    assert found.counts["outcomes under a limit"] > 100
    assert found.counts["stopped by a guard"] > 10
    assert found.counts["dead letters: malformed"] > 0
    # A reward is owed only if it was seen to arrive in time, so these show that many were.
    assert found.counts["rewards owed"] > 500
    assert found.counts["owed by unit"] > 100
    assert found.counts["owed by unit, locally"] > 30


def test_nothing_is_lost_or_doubled_through_every_fault_on_one_broker():
    with Cluster() as cluster:
        assert_exact(cluster, faults.ON_ONE_BROKER)
