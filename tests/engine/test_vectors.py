"""A feature that is a list of numbers, in every policy and shape that reads features."""

import json

import numpy as np
import pytest

from armstream.model import Model
from armstream.results.results import Results
from armstream.results.segments import segments_of
from armstream.results.status import status_of
from armstream.results.trial import try_context
from armstream.server.console.form import context_of
from armstream_schemas import ArmstreamError, parse_experiment
from testkit.engine import Rig

LENGTH = 150
TEXT = {"text": {"vector": LENGTH}}
MIXED = {"device": ["phone", "desktop"], **TEXT, "age": {"min": 0, "max": 99}}
TWO = {"arms": ["a", "b"], "features": MIXED}
# The arm "a" suits vectors near the first of these, and "b" those near the second.
POLES = np.random.default_rng(0).normal(size=(2, LENGTH)).round(2).tolist()
OWN = [{"name": arm, "features": {"text": pole}} for arm, pole in zip("ab", POLES, strict=True)]
SHAPES = {
    "default": (TWO, {}),
    **{name: (TWO | {"policy": name}, {}) for name in ("linucb", "kernel-ucb", "ucb-tree")},
    "any arms": (TWO | {"arms": "any"}, {"arms": ["a", "b"]}),
    "items": (TWO | {"per_item": True}, {"item": "story"}),
    "items by vector": (TWO | {"per_item": True, "features": TEXT}, {"item": "story"}),
    "ranking": (TWO | {"positions": 2}, {}),
    "declared arms": (TWO | {"arms": OWN, "arm_features": TEXT, "lock": "1h"}, {}),
    "offered arms": (TWO | {"arms": "any", "arm_features": TEXT, "positions": 2}, {"arms": OWN}),
}


def played(definition, fields, pays, turns=6):
    rig, rng = Rig(1), np.random.default_rng(1)
    rig.apply(**definition, min_exploration=0.5, reward={"window": "1s", "grace": "0s"})
    for turn in range(turns):
        for id in range(50 * turn, 50 * turn + 50):
            text = (POLES[id % 2] + 0.5 * rng.normal(size=LENGTH)).round(2).tolist()
            features = {"text": text, "device": "phone", "age": 30}
            declared = {name: features[name] for name in definition["features"]}
            rig.context(id, features=declared, unit=id, **fields)
        rig.run()
        for decision in rig.decisions[-50:]:
            arm = {"arm": decision["arm"]} if "ranking" in decision else {}
            rig.reward(decision["id"], pays(int(decision["id"]) % 2, decision), **arm)
        rig.run()
        rig.run(2_000)
    rig.finish()
    assert (len(rig.outcomes), rig.dead_letters) == (50 * turns, [])
    assert not rig.counts["unreadable_features", ("e",)]
    entry, snapshot = rig.catalog.entries["e"], rig.snapshots.of("e", rig.catalog.lineage("e"))
    assert status_of("e", entry.experiment, snapshot, rig.now).outcomes == 50 * turns
    return rig, entry, snapshot


@pytest.mark.parametrize("shape", SHAPES)
def test_the_vector_decides_which_arm_is_best(shape):
    definition, fields = SHAPES[shape]
    rig, entry, snapshot = played(definition, fields, lambda pole, got: got["arm"] == "ab"[pole])
    for arm, pole in zip("ab", POLES, strict=True):
        prospects = try_context(entry, snapshot, {"features": {"text": pole}, **fields}, rig.now)
        assert max(prospects, key=lambda prospect: prospect.reward).arm == arm
    if shape == "default":
        segments = segments_of(Results(entry.experiment, snapshot))["text"]
        assert {segment.label for segment in segments} == {f"those that suit {arm}" for arm in "ab"}


def test_with_actions_the_tree_splits_on_the_vector():
    definition = {"actions": {"x": {"min": 0, "max": 1}}, "baseline": {"x": 0}, "features": TEXT}
    rig, entry, snapshot = played(definition, {}, lambda pole, _: pole)
    [low], [high] = (
        try_context(entry, snapshot, {"features": {"text": pole}}, rig.now) for pole in POLES
    )
    assert low.reward < 0.3 < 0.7 < high.reward
    assert "of text is" in Results(entry.experiment, snapshot).model.describe()[0]


@pytest.mark.parametrize(
    ("given", "is_read", "unreadable"),
    [
        ([3, 0, -4], True, 0),
        ([3e300, 0, -4e300], True, 0),
        ("[0.3,0,-0.4]", True, 0),
        (None, False, 0),
        *((bad, False, 1) for bad in ([], [1, 2], [1, 2, 3, 4], [1, None, 3], [[1], 2, 3], 7, "x")),
    ],
)
def test_only_a_list_of_the_declared_length_is_read(given, is_read, unreadable):
    features = {"v": {"vector": 3}, "n": {"min": 0, "max": 4}}
    model = Model(parse_experiment("e", {"arms": ["a"], "features": features}))
    x, count = model.encode([json.dumps({"v": given, "n": 1}).encode(), None], 0)
    expected = [0.6732, 0.5, 0.2691] if is_read else [np.nan] * 3
    assert (x[0].tolist(), count) == (
        pytest.approx([*expected, 0.25], 1e-3, nan_ok=True),
        unreadable,
    )
    assert np.isnan(x[1]).all()


def test_an_undeclared_list_is_counted_as_ignored(rig):
    rig.context(1, features={"embedding": POLES[0]})
    rig.finish()
    counts = rig.ledger().recent.of("contexts").ignored_counts()
    assert counts == {("features", "embedding", None): 1}


@pytest.mark.parametrize("policy", ["diagonal-ucb", "kernel-ucb", "linucb", "ucb-tree", "squarecb"])
def test_the_longest_vector_makes_a_model_of_under_five_megabytes_for_ten_arms(policy):
    definition = {"arms": list("abcdefghij"), "features": {"text": {"vector": 4_096}}}
    model = Model(parse_experiment("e", definition | {"policy": policy}))
    x, unreadable = model.encode([json.dumps({"text": list(range(4_096))}).encode()], 0)
    assert (np.isfinite(x).all(), unreadable) == (True, 0)
    assert len(model.dump()) < 5_000_000


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"features": {"text": {"vector": 4_097}}}, "<= 4096"),
        ({"features": {name: {"vector": 2} for name in "abcdefghi"}}, "at most 8 may be vectors"),
        ({"arms": OWN, "arm_features": {"text": {"vector": 3}}}, "a list of 3 numbers"),
        ({"arms": OWN, "arm_features": {"text": {"buckets": 3}}}, "one value, not a list"),
    ],
)
def test_a_definition_past_the_limits_is_refused(change, problem):
    with pytest.raises(ArmstreamError, match=problem):
        parse_experiment("e", TWO | change)


def test_the_consoles_form_reads_vectors_of_contexts_and_arms():
    pair = {"v": {"vector": 2}, "n": {"min": 0, "max": 9}}
    experiment = parse_experiment("e", {"arms": "any", "features": pair, "arm_features": pair})
    context = context_of(experiment, {"f.v": "0.5, 1", "arms": "a | v=[1, 2], n=3"})
    assert context["features"] == {"v": [0.5, 1]}
    assert context["arms"] == [{"name": "a", "features": {"v": [1, 2], "n": 3}}]
    with pytest.raises(Exception, match="v must be 2 numbers"):
        context_of(experiment, {"f.v": "[1]"})
