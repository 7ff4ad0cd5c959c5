"""Settings and policies together, from the engine in memory to all that reads its results."""

import json

import pytest

from armstream.admin.changes import plan_change
from armstream.cli.commands.status_show import show
from armstream.engine.learn.trainer import teach
from armstream.formats.experiments import lineage_of
from armstream.model import Model, Offers
from armstream.offline import warm_start
from armstream.offline.evaluate.run import answer
from armstream.offline.evaluate.setup import Question
from armstream.offline.logs import teachable
from armstream.offline.logs.columns import Columns
from armstream.offline.logs.log import read_file
from armstream.results.books.ledger import Ledger
from armstream.results.items import look_up
from armstream_schemas import ArmstreamError, parse_experiment
from testkit.console import pages, play, status
from testkit.engine import Rig

ARMS = ["a", "b", "c"]
DEVICE = {"features": {"device": ["phone", "desktop"]}}
PRICE = {"arm_features": {"price": {"min": 0, "max": 9}}}
RANKED, ANY, ITEMS = {"positions": 2}, {"arms": "any"}, {"per_item": True}
COUNTING = ["ucb", "kl-ucb", {"name": "epsilon-greedy", "k": 5}]
PAIRS = [
    {"policy": "thompson"} | RANKED,
    *({"policy": policy} | shape for policy in COUNTING for shape in (RANKED, ANY, ITEMS)),
    {"policy": "ucb"} | ANY | ITEMS | RANKED,
    *({"policy": policy} | DEVICE | RANKED for policy in ("linucb", "kernel-ucb", "ucb-tree")),
    *(ITEMS | shape for shape in (DEVICE, PRICE, RANKED, ANY | DEVICE | PRICE | RANKED)),
]


def visit(rng):
    arms = [{"name": arm, "features": {"price": price}} for price, arm in enumerate(ARMS)]
    # The rig draws from the same seed, so a visit takes more numbers than a decision does.
    device, item = (rng.random(5)[:2] < 0.5).tolist()
    device = DEVICE["features"]["device"][device]
    return {"item": f"i{item:d}", "features": {"device": device}, "arms": arms}


def only_b_pays(rig, steps=4):
    play(rig, lambda decision, *_: decision["arm"] == "b", steps=steps, size=40, context=visit)


def favourite(model, now):
    x, _ = model.encode([b'{"device": "phone"}'], now)
    prices = {arm: b'{"price": %d}' % price for price, arm in enumerate(ARMS)}
    return ARMS[model.probabilities(Offers(x, [ARMS], ["i0"], [prices]), now).argmax()]


@pytest.mark.parametrize("settings", PAIRS, ids=str)
def test_each_pair_learns_and_can_be_shown_evaluated_and_taught_again(settings, tmp_path, capsys):
    rig = Rig(1)
    rig.apply(**{"arms": ARMS, "min_exploration": 0.3} | settings)
    only_b_pays(rig)
    experiment = rig.catalog.entries["e"].experiment
    assert [decision["arm"] for decision in rig.decisions[-40:]].count("b") > 20

    show(status(rig), rig.now)
    assert experiment.policy_name in capsys.readouterr().out
    assert status(rig).decisions == 160
    assert pages(rig).experiment({"name": "e", "item": "i0"}).status_code == 200
    trial = {"name": "e", "item": "i0", "arms": "a\nb\nc", "f.device": "phone"}
    assert b"Probability" in pages(rig).trial(trial).body
    if experiment.per_item:
        arms = look_up(experiment, rig.snapshots.latest["e"], "i0", rig.now).arms
        assert max(arms, key=lambda arm: arm.estimate).name == "b"
        assert sum(arm.probability for arm in arms) == pytest.approx(1)

    (path := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rig.outcomes)))
    question = Question([experiment.policy_name], {"mine": experiment})
    results = answer(read_file(path, Columns(also=["item"])), question, experiment).results
    first = {value.policy: value.dr.value for value in results if value.position in (None, 1)}
    assert first["mine"] > first["uniform"] + 0.1
    # With its default options, epsilon-greedy is still in its random start.
    assert first[experiment.policy_name] > first["uniform"] - 1e-9

    log, model, ledger = read_file(path, Columns(also=["item"])), Model(experiment), Ledger()
    teachable.prepare(log, "next", experiment)
    for part in warm_start.plan(log, "next", experiment, [], rig.now, separate=False).parts:
        teach(part, model, ledger, experiment)
    assert favourite(model, rig.now) == "b"


EARLY = {"reward": {"learn": "early"}}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, RANKED),
        (RANKED, {}),
        (RANKED, {"positions": 3}),
        (EARLY, RANKED),
        (RANKED, EARLY),
        (ANY, ANY | RANKED),
        (ITEMS, ITEMS | ANY),
        (ITEMS | ANY, ITEMS | RANKED),
    ],
    ids=str,
)
def test_a_change_with_windows_open_keeps_what_a_count_policy_has_learned(before, after):
    rig, plain = Rig(1), {"arms": ARMS, "policy": "kl-ucb"}
    rig.apply(**plain | before)
    only_b_pays(rig)
    play(rig, lambda decision, *_: decision["arm"] == "b", steps=1, step_ms=1, context=visit)
    old, new = (parse_experiment("e", plain | settings) for settings in (before, after))
    assert plan_change("e", old, new, reset=False, new_epoch=2).action == "update"
    rig.apply(**plain | after)
    for _ in range(2):
        only_b_pays(rig, steps=1)
        assert [decision["arm"] for decision in rig.decisions[-40:]].count("b") > 30
        rig.restore(0)
    assert status(rig).decisions == len(rig.outcomes) == 300


@pytest.mark.parametrize("sides", [({}, ANY), (ANY, {})], ids=str)
def test_a_count_policy_needs_a_reset_between_a_list_and_any_arms(sides):
    old, new = (parse_experiment("e", {"arms": ARMS, "policy": "ucb"} | side) for side in sides)
    assert lineage_of(old) != lineage_of(new)
    with pytest.raises(ArmstreamError, match=r"arms \(a list, or any\) makes .* --reset e"):
        plan_change("e", old, new, reset=False, new_epoch=2)


@pytest.mark.parametrize("policy", ["pooled-thompson", "squarecb"])
def test_a_policy_that_takes_arms_by_name_keeps_its_model_between_the_two(policy):
    old, new = (parse_experiment("e", {"arms": arms, "policy": policy}) for arms in (ARMS, "any"))
    assert lineage_of(old) == lineage_of(new)
