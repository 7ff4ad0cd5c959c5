"""Check a contestant's output against its input, so that a wrong one cannot win."""

import math
from operator import attrgetter

import msgspec
import numpy as np

from armstream_schemas import Decision, Outcome

FLOOR = 0.01
_SHARE_OF_THE_BEST = 0.6

_as_decided = attrgetter("experiment", "arm", "probability", "reason", "model", "time")


class WrongOutput(Exception):
    """A contestant did not do the job."""


def audit(wave, decisions, outcomes, arms):
    """Raise WrongOutput unless each round has one sound decision and one matching outcome."""
    decided = _one_each(wave, decisions, Decision)
    closed = _one_each(wave, outcomes, Outcome)
    known = set(arms)
    features = {text: msgspec.json.decode(text) for text in set(wave.features)}
    rounds = zip(wave.experiments, wave.features, wave.rewards, decided, closed, strict=True)
    for experiment, given, reward, decision, outcome in rounds:
        if decision.experiment.encode() != experiment or decision.arm not in known:
            raise WrongOutput(f"wrong experiment or arm: {decision}")
        if not 0 < (decision.probability or 0) <= 1:
            raise WrongOutput(f"not a probability: {decision}")
        if _as_decided(outcome) != _as_decided(decision):
            raise WrongOutput(f"the outcome differs from its decision: {outcome}, {decision}")
        if (outcome.status, outcome.reward) != ("rewarded", reward):
            raise WrongOutput(f"the reward was {reward}: {outcome}")
        if outcome.features != features[given]:
            raise WrongOutput(f"the features were {given.decode()}: {outcome}")
    for sent, outcome in zip(wave.metrics or (), closed, strict=False):
        if outcome.metrics != msgspec.json.decode(sent):
            raise WrongOutput(f"the metrics were {sent.decode()}: {outcome}")
    offers = list(map(msgspec.json.decode, wave.offers or ()))
    for offer, decision in zip(offers, decided, strict=False):
        if decision.arm not in offer:
            raise WrongOutput(f"the arms on offer were {offer}: {decision}")
    _check_draws(decided, len(offers[0] if offers else arms))
    return decided


def check_learning(decisions, best):
    """After a lesson in which the arm `best` paid most, it must be given most of the traffic."""
    share = sum(decision.arm == best for decision in decisions) / len(decisions)
    if share < _SHARE_OF_THE_BEST:
        raise WrongOutput(f"the arm that pays most gets {share:.0%}: nothing was learned")


def lesson_rewards(wave, decisions, best):
    """The wave, with rewards that depend on the arms that a contestant chose."""
    rng = np.random.default_rng(0)
    chances = [0.6 if it.arm == best else 0.2 for it in _one_each(wave, decisions, Decision)]
    return wave._replace(rewards=(rng.random(wave.size) < chances).astype(int).tolist())


def _one_each(wave, values, kind):
    """The events in the wave's order."""
    what = f"{kind.__name__.lower()}s"
    try:
        events = msgspec.json.Decoder(kind).decode_lines(b"\n".join(values))
    except msgspec.DecodeError as error:
        raise WrongOutput(f"malformed {what}: {error}") from None
    by_id = {event.id.encode(): event for event in events}
    if doubled := len(events) - len(by_id):
        raise WrongOutput(f"{doubled} {what} are doubled")
    ordered = [by_id.pop(key) for key in wave.ids if key in by_id]
    if lost := wave.size - len(ordered):
        raise WrongOutput(f"{lost} {what} are lost")
    if by_id:
        raise WrongOutput(f"{len(by_id)} {what} belong to no context")
    return ordered


def _check_draws(decisions, arms):
    """If arms are drawn with the stated probabilities, 1/probability averages their number."""
    mean = sum(1 / decision.probability for decision in decisions) / len(decisions)
    widest_spread = arms / math.sqrt(FLOOR * len(decisions))
    if abs(mean - arms) > 6 * widest_spread:
        raise WrongOutput(f"arms are not drawn as stated: 1/probability averages {mean:.2f}")
