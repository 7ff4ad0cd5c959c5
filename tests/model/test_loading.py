"""A damaged model is refused as it is opened. It does not fail later, when it decides."""

import numpy as np
import pytest

from armstream.model import Offers
from armstream.model.dumps import FORMAT
from armstream.model.model import Model
from armstream.policies.arrays import pack, unpack
from armstream_schemas import ArmstreamError
from tests.policies.player import CONTEXTUAL, POLICIES, Player
from tests.policies.test_golden import CASES, GOLDEN, X

every_case = pytest.mark.parametrize("name", CASES)


def stored(name):
    return (GOLDEN / f"{name}.model").read_bytes()


def ruined(value):
    """Versions of a stored value that no model can hold."""
    yield "text"
    if isinstance(value, dict):
        for key in value:
            # A model that has had no live outcome has nothing to notice changes with.
            if key != "watch":
                yield {other: part for other, part in value.items() if other != key}
            yield from ({**value, key: it} for it in ruined(value[key]))
    elif isinstance(value, np.ndarray):
        yield from (None, value[None], value.astype(complex))
        if value.size:
            yield value[..., 1:]
            yield value[1:]
        if value.size and value.dtype.kind == "f":
            yield np.full_like(value, 1e30)
        if value.size and value.dtype.kind == "i":
            yield from (value + 10**6, value - 10**6)
    elif isinstance(value, list):
        yield None
        if value:
            yield from (value[1:], [None] * len(value), [np.nan] * len(value))
    elif value is not None:
        yield from (np.nan, np.inf)


@every_case
def test_any_part_that_is_missing_misshapen_or_out_of_range_is_refused(name):
    experiment = Player(**CASES[name]).experiment
    for state in ruined(unpack(stored(name)[1:])):
        with pytest.raises(ArmstreamError, match="damaged"):
            Model(experiment, bytes([FORMAT]) + pack(state))


@every_case
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_model_with_changed_bytes_is_refused_or_still_decides(name):
    player, whole = Player(**CASES[name]), stored(name)
    for _ in range(100):
        state, at = bytearray(whole), player.rng.integers(1, len(whole) - 1)
        state[at : at + 2] = player.rng.choice([player.rng.bytes(2), b"\xff\x7f"], 1).tobytes()
        try:
            player.model.load(bytes(state))
        except ArmstreamError:
            continue
        chances = player.model.draw(Offers(X), 0, player.rng).probabilities
        assert all(0 < chance < np.inf for chance in chances)


@pytest.mark.parametrize("policy", POLICIES)
def test_the_model_of_a_policy_with_other_state_is_refused(policy):
    for other in set(POLICIES if policy in CONTEXTUAL else CONTEXTUAL) - {policy}:
        with pytest.raises(ArmstreamError, match="another policy"):
            Model(Player(policy).experiment, stored(other))


@pytest.mark.parametrize("policy", CONTEXTUAL)
def test_the_model_of_other_features_is_refused(policy):
    with pytest.raises(ArmstreamError, match="damaged"):
        Model(Player(policy, features={"device": list("pqrs")}).experiment, stored(policy))


@pytest.mark.parametrize("policy", POLICIES)
def test_loading_replaces_all_that_is_known_and_a_refusal_replaces_nothing(policy):
    learner, follower = Player(policy), Player(policy)
    learner.teach({"a": 0.2, "b": 0.6, "c": 0.5}, 50)
    follower.play({"a": 0.9, "b": 0.1, "c": 0.1}, 200)
    follower.model.load(state := learner.model.dump())
    for damaged in (b"", state[:1], state[:-1]):
        with pytest.raises(ArmstreamError):
            follower.model.load(damaged)
    assert follower.model.dump() == state
    assert (follower.probabilities() == learner.probabilities()).all()
