"""Warnings, from records that go through the engine."""

from itertools import count
from typing import get_args

import msgspec
import pytest

from armstream.admin.changes import plan_change
from armstream.cli.commands.status_show import show
from armstream.results.overview import overview_of
from armstream.results.problems import FAULTS
from armstream_schemas import parse_experiment
from armstream_schemas.events import DeadLetterReason
from testkit.console import pages, play, status
from testkit.engine import FedRig, Rig

MINUTE, HOUR, DAY = 60_000, 3_600_000, 86_400_000
ARMS = ["a", "b"]
_ids = map(str, count())


def decide(rig, number, **fields):
    """Each context has its id for a unit."""
    ids = [next(_ids) for _ in range(number)]
    for id in ids:
        rig.context(id, unit=id, **fields)
    rig.run()
    rig.now += 1_000
    return ids


def sell(rig, number, wrong=0, then_ms=3 * MINUTE, **fields):
    """Decisions with a reward each, of which the first few have a wrong id."""
    for place, id in enumerate(decide(rig, number, **fields)):
        rig.reward(f"order-{id}" if place < wrong else id)
    rig.run()
    rig.run(then_ms)


def overview(rig):
    rig.run(1_000)
    experiment, feeds = rig.catalog.entries["e"].experiment, rig.catalog.feeds.get("e", ())
    return overview_of("e", experiment, rig.snapshots.latest["e"], rig.now, feeds)


def problems(rig):
    return {problem.cause: problem for problem in overview(rig).problems}


def test_an_old_experiment_warns_of_unmatched_rewards_until_they_match_again():
    rig = Rig(1)
    rig.apply(arms=ARMS)
    sell(rig, 10_000, wrong=5)
    assert problems(rig) == {}
    sell(rig, 100, wrong=90)
    problem = problems(rig)["unmatched"]
    assert problem.what == "Rewards match no decision"
    assert "95 of the last 105 rewards" in problem.advice
    assert "an id like 'xxxxx-9" in problem.example
    assert b"order-" not in rig.snapshots.latest["e"].ledger
    rig.restore(0)
    sell(rig, 1)
    assert list(problems(rig)) == ["unmatched"]
    for _ in range(4):
        sell(rig, 60)
    assert problems(rig) == {}


def test_a_few_rewards_a_day_are_enough_to_warn_and_to_end_the_warning():
    rig = Rig(1)
    rig.apply(arms=ARMS)
    for wrong, days, causes in [(0, 10, []), (3, 2, ["unmatched"]), (0, 2, [])]:
        for _ in range(days):
            rig.run(DAY)
            sell(rig, 3, wrong)
        assert list(problems(rig)) == causes


FAULTY = {
    "malformed": ("Rewards cannot be read", lambda rig, id: rig.reward(id, "lots")),
    "too_large": ("Contexts are too large", lambda rig, id: rig.context(id * 300)),
    "no_eligible_arm": (
        "Contexts offer no arm that can be served",
        lambda rig, id: rig.context(f"{id}+", arms=["z"]),
    ),
    "expired": (
        "Contexts are too old to be used",
        lambda rig, id: rig.context(f"{id}+", timestamp=rig.now - DAY),
    ),
    "out_of_range": (
        "Rewards have a value out of range",
        lambda rig, id: rig.reward(id, 7, time=rig.now - 10_000),
    ),
    "late": ("Rewards come after their window", lambda rig, id: rig.reward(id, time=rig.now)),
    "unmatched": ("Rewards match no decision", lambda rig, id: rig.reward(f"{id}+")),
    "overloaded": (
        "Rewards are turned away by a full worker",
        lambda rig, id: [rig.reward(f"{id}+{more}") for more in range(9)],
    ),
    "delayed": (
        "Rewards reach Kafka too late",
        lambda rig, id: rig.reward(f"{id}+", time=rig.now - HOUR),
    ),
    "without_decision": (
        "Rewards by unit find no decision",
        lambda rig, id: rig.reward_unit(f"Ann{id}@example.com"),
    ),
}


def test_every_reason_for_a_dead_letter_has_words():
    assert FAULTS.keys() >= set(get_args(DeadLetterReason))


@pytest.mark.parametrize("cause", FAULTY)
def test_each_cause_has_the_same_words_and_a_real_example_everywhere(cause, capsys):
    rig, (what, send) = Rig(1, max_waiting=20), FAULTY[cause]
    rig.apply(arms=ARMS, max_age="1m", reward={"window": "10s", "grace": "30s", "by_unit": "last"})
    ids = decide(rig, 5)
    rig.run(15_000)
    for id in ids:
        send(rig, id)
    rig.run()
    rig.run(3 * MINUTE if cause in ("unmatched", "delayed") else MINUTE)
    problem = problems(rig)[cause]
    assert problem.what == what
    assert ", partition 0, offset " in problem.example
    assert problem in status(rig).problems
    show(status(rig), rig.now)
    assert problem.words in capsys.readouterr().out
    assert b"Ann" not in rig.snapshots.latest["e"].ledger
    assert problem.advice.split(". ")[0] in pages(rig).experiment({"name": "e"}).body.decode()
    assert what in pages(rig).experiments({}).body.decode()


def test_an_example_stays_text_and_quotes_no_undeclared_feature():
    rig = Rig(1)
    rig.apply(arms=ARMS, features={"device": ["phone"]})
    private = {"ann@example.com": "secret"}
    logged = {"arm": "<script>", "probability": 1, "time": rig.now}
    for fields in ({"decision": logged}, {"arms": [{"name": 1.5, "features": private}]}):
        for id in range(3):
            rig.context(id, features=private, **fields)
    rig.run()
    assert problems(rig).keys() == {"no_eligible_arm", "malformed"}
    page = pages(rig).experiment({"name": "e"}).body
    assert b"&lt;script&gt;" in page
    for word in (b"<script>", b"secret", b"ann@"):
        assert word not in page
    assert b"secret" not in rig.snapshots.latest["e"].ledger


def test_a_misspelt_feature_warns_and_is_listed_only_while_it_is_sent():
    rig = Rig(1)
    rig.apply(arms=ARMS, features={"device": ["phone"]})
    sell(rig, 20, features={"email": 1})
    assert problems(rig) == {}
    sell(rig, 20, features={"devise": "phone"})
    assert "did you mean 'device'" in problems(rig)["misspelt"].example
    for _ in range(2):
        sell(rig, 20, features={"device": "phone"})
    assert (problems(rig), status(rig).ignored) == ({}, [])


def test_a_category_that_has_since_been_added_is_no_misspelling():
    rig = Rig(1)
    rig.apply(arms=ARMS, features={"device": ["phone"]})
    sell(rig, 20, features={"device": "tablet"})
    assert [row.category for row in status(rig).ignored] == ["tablet"]
    longer = parse_experiment("e", {"arms": ARMS, "features": {"device": ["phone", "tablet"]}})
    change = plan_change("e", rig.catalog.entries["e"].experiment, longer, reset=False, new_epoch=2)
    rig.catalog.apply(b"e", msgspec.json.encode(change.experiment))
    rig.run()
    assert status(rig).decisions == 20
    assert (problems(rig), status(rig).ignored) == ({}, [])


def test_a_tight_window_warns_only_while_rewards_are_slow():
    rig = Rig(1)
    rig.apply(arms=ARMS, reward={"window": "10m"})
    for delay_ms, rounds, causes in [(0, 1, []), (9 * MINUTE, 1, ["tight"]), (0, 2, [])]:
        for _ in range(rounds):
            ids = decide(rig, 30)
            rig.run(delay_ms)
            for id in ids:
                rig.reward(id)
            rig.run(HOUR)
        assert list(problems(rig)) == causes


def shop(rig, order, rounds=1, strangers=120):
    """In each round, 30 decisions lead to `order(id)`, beside orders of people who saw none."""
    for _ in range(rounds):
        ids = decide(rig, 30)
        for sent in filter(None, map(order, [*ids, *["stranger"] * strangers])):
            rig.order(sent, 0)
        rig.run()
        rig.run(5 * MINUTE)


@pytest.mark.parametrize(
    ("order", "what"),
    [
        (lambda id: "cancelled", "No record of the source orders is used"),
        (lambda id: "unmappable", "Records of the source orders cannot be read"),
        (
            lambda id: {"unit": f"U{id}", "reward": 1},
            "Records of the source orders find no decision",
        ),
        (lambda id: {"id": f"U{id}", "reward": 1}, "Records of the source orders find no decision"),
        (lambda id: None, "The source orders has stopped"),
    ],
)
def test_a_source_that_worked_warns_until_it_works_again(order, what):
    def sound(id):
        return {"unit": id, "reward": 1}

    rig = FedRig(["e"], slots=1)
    rig.apply(arms=ARMS, reward={"by_unit": "last"})
    shop(rig, sound, 3)
    assert problems(rig) == {}
    rig.run(DAY // 2)
    assert problems(rig) == {}
    shop(rig, order, 5)
    assert what in [problem.what for problem in overview(rig).problems]
    shop(rig, sound, 3)
    assert problems(rig) == {}


@pytest.mark.parametrize("arms", [ARMS, "any"])
def test_the_leading_arm_leaves_out_the_holdout(arms):
    rig = Rig(1)
    rig.apply(arms=arms, holdout=0.5)
    for _ in range(6):
        first = len(rig.decisions)
        decide(rig, 150, arms=ARMS)
        for decision in rig.decisions[first:]:
            rig.reward(decision["id"], int(decision["arm"] == "b"))
        rig.run(HOUR)
    assert overview(rig).leader == "b"
    assert overview(rig).share > 0.9


def test_a_concluded_experiment_names_the_winner_that_it_serves():
    rig, concluded = Rig(1), {"winner": "b", "time": "2027-01-01"}
    for paused, label in (False, "serves b"), (True, "serves b once resumed"):
        rig.apply(arms=ARMS, concluded=concluded, paused=paused)
        sell(rig, 3)
        assert (overview(rig).verdict.label, overview(rig).leader) == (label, None)
        assert f">{label}<" in pages(rig).experiments({}).body.decode()


@pytest.mark.parametrize(("holdout", "label"), [(0, "b is best"), (0.3, "earns more; b is best")])
def test_the_list_gives_the_verdict_with_or_without_a_holdout(holdout, label):
    rig = Rig(1)
    rig.apply(arms=ARMS, holdout=holdout, min_exploration=0.3)
    play(rig, lambda decision, *_: decision["arm"] == "b", size=200)
    assert overview(rig).verdict == status(rig).verdict
    assert f">{label}<" in pages(rig).experiments({}).body.decode()
