"""Which rewards the server refuses at once, without asking the worker."""

from types import SimpleNamespace

import pytest

from armstream.server.errors import RequestError
from armstream.server.events import Events
from testkit.engine import Rig


@pytest.mark.parametrize(
    ("before", "after", "fields"),
    [
        ({"reward": {"by_unit": "last"}}, {}, b'"unit": "ann", "reward": 1'),
        ({"reward": {"range": [0, 99]}}, {}, b'"id": 1, "reward": 7'),
        ({}, {"positions": 2}, b'"id": 1, "reward": 1'),
        ({"metrics": {"cost": {}}}, {}, b'"id": 1, "metrics": {"cost": 2}'),
    ],
)
def test_a_reward_that_a_decision_from_before_a_change_may_take_is_let_in(before, after, fields):
    rig = Rig(1)
    client = SimpleNamespace(entry=rig.catalog.entries.get, model_age=lambda name: 0)
    check = Events(client, timeout=1)._checked
    rig.apply("unchanged", arms="any", **after)
    with pytest.raises(RequestError):
        check(b'{"experiment": "unchanged", %b}' % fields)
    for settings in (before, after, after | {"paused": True}):
        rig.apply("changed", arms="any", **settings)
    assert check(b'{"experiment": "changed", %b}' % fields).experiment == "changed"
