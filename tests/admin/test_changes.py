import pytest

from armstream.admin.changes import OutgrownError, note_uneven_holdouts, plan_change
from armstream.admin.export import definition_of
from armstream.formats.experiments import lineage_of, read_stored, write_stored
from armstream_schemas import ArmstreamError, parse_experiment

AB = {"arms": ["a", "b"], "holdout": 0.1, "lock": "1h"}
PRICE = {"actions": {"price": {"min": 0, "max": 9}}, "baseline": {"price": 5}, "lock": "1h"}
SHELF = {
    "arms": [{"name": "a", "features": {"price": 30, "new": True}}, 7],
    "arm_features": {"price": {"min": 0, "max": 99}, "new": ["true", "false"]},
    "positions": 2,
}
WON = {"concluded": {"winner": "b", "time": "2026-12-01"}}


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
        ({"holdout_group": "shop"}, ["lift"]),
        ({"keep_features": "all", "reward": {"by_unit": "last"}}, []),
        ({"concluded": {"winner": "b", "time": "2026-12-01"}}, ["locks"]),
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


@pytest.mark.parametrize(
    "definition",
    [
        {"arms": "any"},
        {"arms": "any", "per_item": {"forget_after": "3d"}, "holdout_group": "g", "holdout": 0.1},
        {"arms": ["a", "b"], "per_item": True, "reward": {"by_unit": "first"}},
        AB | WON | {"keep_features": "all"},
        SHELF,
    ],
)
def test_an_unchanged_definition_with_later_keys_changes_nothing(definition):
    assert plan(definition, definition).action == "unchanged"


def test_numbers_from_a_program_equal_their_text_in_a_file():
    def arms(price):
        return {"arms": [{"name": "a", "features": {"price": price, "new": "true"}}, "7"]}

    assert plan(SHELF, SHELF | arms("30")).action == "unchanged"
    assert plan(SHELF, SHELF | arms("31")).action == "update"


@pytest.mark.parametrize(
    ("before", "edit"),
    [
        (SHELF, {"positions": 3}),
        (SHELF, {"arms": "any"}),
        (SHELF | {"positions": 1}, {"positions": 2}),
        ({"arms": ["a"], "per_item": True}, {"arms": "any"}),
        ({"arms": "any", "per_item": True}, {"per_item": {"forget_after": "1d"}}),
    ],
)
def test_a_model_that_knows_arms_by_name_is_kept(before, edit):
    change = plan(before, before | edit)
    assert (change.action, change.restarts) == ("update", [])


@pytest.mark.parametrize(
    ("before", "edit", "cause"),
    [
        (AB, {"arms": "any"}, r"arms \(a list, or any\).*from thompson to pooled-thompson"),
        ({"arms": "any"}, {"arms": ["a"]}, r"arms \(a list, or any\)"),
        ({"arms": ["a", "b"]}, {"positions": 2}, "positions makes"),
        ({"arms": "any"}, {"per_item": True}, "a change of per_item"),
        (
            AB | {"features": {"x": ["p", "q"]}},
            {"features": {"x": ["p", "r"]}},
            "of features makes",
        ),
    ],
)
def test_a_model_that_cannot_be_kept_is_refused_with_the_cause(before, edit, cause):
    with pytest.raises(ArmstreamError, match=cause):
        plan(before, before | edit)
    assert plan(before, before | edit, reset=True).action == "reset"


def test_only_a_reset_undoes_a_conclusion_and_both_cases_say_so():
    for old_file in (AB, AB | {"concluded": None}):
        kept = plan(AB | WON, old_file)
        assert (kept.action, kept.experiment.concluded.winner) == ("unchanged", "b")
        assert "stays concluded" in kept.notes[0]
    assert "once it is no longer paused" in plan(AB | WON, AB | {"paused": True}).notes[0]
    reset = plan(AB | WON, AB, reset=True)
    assert (reset.experiment.concluded, "reopens" in reset.notes[0]) == (None, True)


def test_the_winner_must_be_among_the_arms():
    with pytest.raises(ArmstreamError, match=r"winner 'b' must stay among the arms.*--reopen"):
        plan(AB | WON, {"arms": ["a", "c"]})
    with pytest.raises(ArmstreamError, match=r"concluded\.winner: 'b' is not one of the arms"):
        plan(AB, {"arms": ["a", "c"]} | WON)


def test_members_of_a_holdout_group_with_different_shares_get_a_note():
    member = AB | {"holdout_group": "shop"}
    for share, notes in ((0.1, 0), (0.05, 1)):
        change = plan(member, member)
        note_uneven_holdouts([change], {"f": parse_experiment("f", member | {"holdout": share})})
        assert len(change.notes) == notes
    assert "f holds out 5% and e 10%" in change.notes[0]


def aisles(count, **settings):
    return AB | {"features": {"aisle": [f"aisle {number}" for number in range(count)]}} | settings


@pytest.mark.parametrize(
    "settings",
    [{}, {"policy": "ucb"}, {"policy": "ucb-tree"}, {"positions": 2}, {"per_item": True}],
)
def test_categories_are_added_with_no_flag_and_the_model_keeps_its_name(settings):
    first = stored = plan_change(
        "e", None, parse_experiment("e", aisles(20, **settings)), reset=False, new_epoch=1
    ).experiment
    for count in (21, 25):
        definition = aisles(count, **settings)
        definition["features"]["aisle"].reverse()
        new = parse_experiment("e", definition)
        stored = read_stored("e", *write_stored(stored, new.given_keys))
        change = plan_change("e", stored, new, reset=False, new_epoch=2)
        assert (change.action, change.restarts) == ("update", [])
        assert [difference.key for difference in change.differences] == ["features.aisle"]
        stored = read_stored("e", *write_stored(change.experiment, new.given_keys))
        assert lineage_of(stored) == lineage_of(first)
        assert stored.features["aisle"][:21] == aisles(21)["features"]["aisle"]
        for again in (new, parse_experiment("e", definition_of(stored))):
            assert plan_change("e", stored, again, reset=False, new_epoch=2).action == "unchanged"

    without = parse_experiment("e", aisles(20, **settings))
    with pytest.raises(ArmstreamError, match="a change of features makes"):
        plan_change("e", stored, without, reset=False, new_epoch=2)
    assert not plan_change("e", stored, new, reset=True, new_epoch=2).experiment.first_categories


def test_a_model_that_would_outgrow_its_layout_is_relearned():
    old, new = (parse_experiment("e", aisles(count, positions=2)) for count in (20, 100))
    with pytest.raises(OutgrownError):
        plan_change("e", old, new, reset=False, new_epoch=1)
    for edit in ({"reward": {"range": [0, 9]}}, {"policy": {"name": "squarecb", "penalty": 9}}):
        with pytest.raises(ArmstreamError, match="use --relearn e"):
            plan(aisles(20, positions=2), aisles(100, positions=2, **edit))
    change = plan_change("e", old, new, reset=False, new_epoch=1, relearning=5)
    assert (change.action, change.experiment.first_categories) == ("relearn", {})
    assert change.experiment.policy == new.policy
