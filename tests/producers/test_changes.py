import pytest

from armstream_producers.changes import plan_change
from armstream_schemas import ArmstreamError, parse_experiment

AB = {"arms": ["a", "b"], "holdout": 0.1, "lock": "1h"}
PRICE = {"actions": {"price": {"min": 0, "max": 9}}, "baseline": {"price": 5}, "lock": "1h"}


def plan(before, after, reset=False):
    old, new = parse_experiment("e", before), parse_experiment("e", after)
    return plan_change("e", old, new, reset=reset, new_epoch=1)


@pytest.mark.parametrize(
    ("edit", "restarts"),
    [
        ({"arms": ["new", "a", "b"]}, []),
        ({"arms": ["b", "a"]}, []),
        ({"lock": "2h", "reward": {"window": "1m"}}, []),
        ({"holdout": 0.2}, ["lift"]),
        ({"baseline": "b"}, ["lift"]),
        ({"arms": ["a"]}, ["locks"]),
        ({"arms": ["b"]}, ["lift", "locks"]),
        ({"paused": True}, ["locks"]),
        ({"lock": None}, ["locks"]),
    ],
)
def test_a_change_says_what_it_restarts(edit, restarts):
    change = plan(AB, AB | edit)
    assert (change.action, change.restarts) == ("update", restarts)


def test_a_reset_restarts_the_model_and_ends_only_locks_on_actions():
    assert plan(AB, AB, reset=True).restarts == ["model", "lift"]
    assert plan(PRICE, PRICE, reset=True).restarts == ["model", "locks"]


def test_a_new_first_arm_leaves_the_default_baseline():
    assert plan(AB, AB | {"arms": ["new", "a", "b"]}).experiment.baseline == "a"


def test_a_default_grace_follows_the_window():
    assert plan(AB, AB | {"reward": {"window": "10s"}}).experiment.reward.grace_ms == 1000


def test_another_spelling_of_the_same_model_changes_nothing():
    before = {"features": {"x": ["p", 1], "t": {"cycle": "7d"}}, "policy": "linucb"}
    after = {
        "policy": {"exploration": "0.5", "name": "LinUCB"},
        "features": {"t": {"cycle": "1w"}, "x": ["1", "p"]},
    }
    assert plan(AB | before, AB | after).action == "unchanged"


@pytest.mark.parametrize("policy", [{"name": "linucb", "exploration": 2}, "ucb-tree"])
def test_taking_out_a_policy_or_an_option_is_a_change_of_policy(policy):
    with pytest.raises(ArmstreamError, match="a change of policy makes"):
        plan(AB | {"policy": policy}, AB | {"policy": "linucb"})
