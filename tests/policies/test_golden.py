"""Models that an earlier release stored must still open, and mean the same.

`python -m tests.policies.test_golden` writes the files that are missing. Replace none: a change
that breaks one needs a new model format that still reads it.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from armstream.model import Model, Offers
from tests.policies.player import POLICIES, UNIT, Player

GOLDEN = Path(__file__).parent / "golden"
CASES = {name: {"policy": name, "arms": "ab"} for name in POLICIES} | {
    "early": {"policy": "thompson", "arms": "ab", "reward": {"learn": "early"}},
    "actions": {"policy": "ucb-tree", "arms": "", "actions": {"p": UNIT}, "baseline": {"p": 0}},
}
X = np.float32([[0.1, 0], [0.4, 1], [0.9, 0], [np.nan, np.nan]])
ACTIONS = [[0.2], [0.7], [0.9], [0.4]]


def estimates_of(model):
    if model.experiment.actions:
        return model.predict_actions(X, ACTIONS)
    return model.predict(Offers(X), 0)


def play(player, rounds):
    for _ in range(rounds // 20):
        draw = player.decide(x := player.visitors(20))
        high = np.array(draw.arms) == "b" if draw.actions is None else draw.actions[:, 0] > 0.5
        chances = np.where(high == (x[:, 0] > 0.4), 0.9, 0.1)
        player.close(draw.arms, x, player.rng.random(20) < chances, actions=draw.actions)


@pytest.mark.parametrize("name", CASES)
def test_a_stored_model_opens_with_its_estimates_and_goes_on_learning(name):
    player = Player(**CASES[name])
    player.model = Model(player.experiment, (GOLDEN / f"{name}.model").read_bytes())
    stored = np.array(json.loads((GOLDEN / f"{name}.json").read_text()))
    assert estimates_of(player.model) == pytest.approx(stored, abs=1e-4)
    play(player, 100)
    assert 0 < abs(estimates_of(player.model) - stored).mean() < 0.25


@pytest.mark.parametrize("name", CASES)
def test_a_stored_model_keeps_its_estimates_when_a_category_is_added(name):
    experiment = Player(**CASES[name]).experiment.with_categories({"features.device": ["watch"]})
    model = Model(experiment, (GOLDEN / f"{name}.model").read_bytes())
    stored = np.array(json.loads((GOLDEN / f"{name}.json").read_text()))
    assert estimates_of(model) == pytest.approx(stored, abs=1e-4)
    assert model.encode([b'{"device": "watch"}'], 0)[0][0, 1] == 3


if __name__ == "__main__":
    for name, settings in CASES.items():
        if not (path := GOLDEN / f"{name}.model").exists():
            play(player := Player(**settings), 300)
            path.write_bytes(player.model.dump())
            estimates = estimates_of(player.model).round(6).tolist()
            path.with_suffix(".json").write_text(json.dumps(estimates) + "\n")
