"""The speed benchmark's audit, on the output of the Python peers' bandit."""

import json

import pytest

from armstream_schemas import Decision
from benchmarks.speed.audit import WrongOutput, audit, check_learning, lesson_rewards
from benchmarks.speed.peers.bandit import ARMS, Bandit
from benchmarks.speed.workload import make_wave, with_offers

WAVE = make_wave(0, 5_000)


def play():
    bandit, decisions, outcomes = Bandit(seed=0), [], []
    for at, reward in enumerate(WAVE.rewards):
        context = json.loads(WAVE.context(at))
        decisions.append(bandit.decide(context))
        outcomes.append(bandit.learn({**decisions[-1], "features": context["features"]}, reward))
    return decisions, outcomes


def encoded(events):
    return [json.dumps(event).encode() for event in events]


def check(decisions, outcomes, wave=WAVE):
    audit(wave, encoded(decisions), encoded(outcomes), ARMS)


def first(**fields):
    return lambda events: [events[0] | fields, *events[1:]]


def every(**fields):
    return lambda events: [event | fields for event in events]


DECISIONS, OUTCOMES = play()
SAME = list


def test_right_output_passes_in_any_order():
    check(DECISIONS[::-1], OUTCOMES)


@pytest.mark.parametrize(
    ("to_decisions", "to_outcomes", "cause"),
    [
        (lambda events: events[1:], SAME, "1 decisions are lost"),
        (SAME, lambda events: events[1:], "1 outcomes are lost"),
        (SAME, lambda events: events + events[:2], "2 outcomes are doubled"),
        (lambda events: [*events, events[0] | {"id": "x"}], SAME, "belong to no context"),
        (first(time="noon"), SAME, "malformed decisions"),
        (first(arm="other"), first(arm="other"), "wrong experiment or arm"),
        (first(probability=0), first(probability=0), "not a probability"),
        (SAME, first(model=-1), "differs from its decision"),
        (SAME, first(reward=0.5), "the reward was"),
        (SAME, first(status="defaulted"), "the reward was"),
        (SAME, first(features={}), "the features were"),
        (every(probability=1), every(probability=1), "not drawn as stated"),
    ],
)
def test_wrong_output_is_rejected(to_decisions, to_outcomes, cause):
    with pytest.raises(WrongOutput, match=cause):
        check(to_decisions(DECISIONS), to_outcomes(OUTCOMES))


def test_an_arm_that_was_not_on_offer_is_rejected():
    with pytest.raises(WrongOutput, match="on offer"):
        check(DECISIONS, OUTCOMES, with_offers(WAVE, ARMS, 5))


def after_a_lesson(heard):
    """The decisions of a bandit that was taught `heard(reward, at)` for each reward."""
    bandit = Bandit(seed=0)
    for _ in range(2):
        decisions = [bandit.decide(json.loads(WAVE.context(at))) for at in range(WAVE.size)]
        rewards = lesson_rewards(WAVE, encoded(decisions), "arm-7").rewards
        for at, decision in enumerate(decisions):
            bandit.learn(decision, heard(rewards[at], at))
    return [Decision(**it) for it in decisions]


def test_a_contestant_that_learns_passes():
    check_learning(after_a_lesson(lambda reward, _: reward), "arm-7")


@pytest.mark.parametrize("heard", [lambda *_: 0, lambda it, _: 1 - it, lambda _, at: at % 2])
def test_a_contestant_that_does_not_learn_is_rejected_though_its_probabilities_move(heard):
    decisions = after_a_lesson(heard)
    assert len({it.probability for it in decisions}) > 1
    with pytest.raises(WrongOutput, match="nothing was learned"):
        check_learning(decisions, "arm-7")
