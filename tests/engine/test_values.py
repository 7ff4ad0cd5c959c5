"""An arm's value comes back on every decision that serves the arm."""

import pytest

from testkit.engine import Rig

VALUES = {"null": None, "off": False, "zero": 0, "five": {"percent": [5, "5"]}}
ARMS = [*({"name": name, "value": value} for name, value in VALUES.items()), "bare"]
NOW = {"winner": "off", "time": "2027-01-01"}


def assert_valued(place):
    assert repr(place.get("value", "none")) == repr(VALUES.get(place["arm"], "none"))


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({}, "policy"),
        ({"lock": "1h"}, "locked"),
        ({"holdout": 0.5}, "holdout"),
        ({"rollout": 0.5}, "excluded"),
        ({"paused": True}, "paused"),
        ({"concluded": NOW}, "concluded"),
    ],
)
@pytest.mark.parametrize("positions", [1, 3])
def test_each_reason_position_and_repeat_has_its_value(settings, reason, positions):
    rig = Rig()
    rig.apply(arms=ARMS, positions=positions, **settings)
    for id in [*range(40), *range(10)]:
        rig.context(id, unit=id % 20)
    rig.run()
    rig.context(0, unit=0, arms=["five"])
    rig.finish()
    assert len(rig.decisions) == 51
    assert reason in {decision["reason"] for decision in rig.decisions}
    for decision in rig.decisions:
        for place in (decision, *decision.get("ranking", ())):
            assert_valued(place)
    assert not any("value" in str(outcome) for outcome in rig.outcomes)


def test_a_new_value_reaches_repeats_locks_and_logged_decisions_and_keeps_the_model():
    rig = Rig()
    rig.apply(arms=[{"name": "a", "value": 1}], lock="1h")
    lineage = rig.catalog.lineage("e")
    rig.context(1, unit="ann")
    rig.run()
    rig.apply(arms=[{"name": "a", "value": 2}], lock="1h")
    rig.context(1, unit="ann")
    rig.context(2, unit="ann")
    rig.context(3, unit="bob", decision={"arm": "a", "probability": 1, "time": rig.now})
    rig.run()
    assert [decision["value"] for decision in rig.decisions] == [1, 2, 2, 2]
    assert rig.catalog.lineage("e") == lineage
