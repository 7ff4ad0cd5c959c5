"""A log is valued, or teaches, under other weights than those that it was made with."""

import json

import pytest

from armstream.offline.evaluate.run import answer
from armstream.offline.evaluate.setup import Question
from armstream.offline.logs.columns import Columns
from armstream.offline.logs.log import read_file
from armstream.offline.logs.teachable import prepare
from armstream_schemas import ArmstreamError, parse_experiment
from testkit.engine import Rig

REWARD = {"window": "10s", "range": [-99, 99]}


def definition(positions=1, **weights):
    metrics = {name: {"weight": weights.get(name, 0)} for name in ("revenue", "discount")}
    return {"arms": ["a", "b"], "metrics": metrics, "reward": REWARD, "positions": positions}


def exported(tmp_path, positions=1):
    """Outcomes in which every arm got a reward of 1, a revenue of 10 and a discount of 2."""
    rig = Rig(1)
    rig.apply(**definition(positions, revenue=1, discount=-1))
    for id in range(40):
        rig.context(id)
        for arm in "ab"[:positions]:
            rig.reward(id, 1, arm=arm, metrics={"revenue": 10, "discount": 2})
    rig.finish()
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rig.outcomes)))
    return tmp_path / "log.jsonl"


@pytest.mark.parametrize("positions", [1, 2])
@pytest.mark.parametrize(
    ("weights", "value"), [({}, 9), ({"discount": -3}, 5), ({"revenue": 0}, -1)]
)
def test_evaluate_changes_only_the_weights_that_are_given(tmp_path, weights, value, positions):
    log = read_file(exported(tmp_path, positions), Columns(metrics=list(weights)))
    assert answer(log, Question(weights=weights)).logged == pytest.approx(value * positions)


def test_candidates_bring_their_weights_and_must_agree(tmp_path):
    path = exported(tmp_path)
    one, other = (parse_experiment("e", definition(revenue=weight)) for weight in (2, 3))
    assert answer(read_file(path, Columns()), Question(from_file={"one": one})).logged == 21
    with pytest.raises(ArmstreamError, match="different weights"):
        answer(read_file(path, Columns()), Question(from_file={"one": one, "other": other}))
    with pytest.raises(ArmstreamError, match="no row has the metric 'revenu'; did you mean"):
        answer(read_file(path, Columns()), Question(weights={"revenu": 1}))


def taught(path, settings):
    experiment = parse_experiment("e", settings)
    log = read_file(path, Columns().for_experiment(experiment))
    prepare(log, "e", experiment)
    return [row.reward for row in log.rows]


@pytest.mark.parametrize("positions", [1, 2])
def test_a_warm_start_teaches_the_experiments_own_objective(tmp_path, positions):
    path = exported(tmp_path, positions)
    assert taught(path, definition(positions, revenue=0.5)) == [6] * 40 * positions
    assert set(taught(path, definition(positions) | {"metrics": {}})) == {9}


@pytest.mark.parametrize(
    ("text", "rewards"),
    [
        ("arm,Revenue,discount\na,10,2\nb,4,\n", [8, 4]),
        ("arm,reward,metrics.revenue,metrics.discount\na,1,10,2\n", [9]),
        ("arm,reward,metrics.revenue,metrics.discount,weights.revenue\na,21,10,2,2\n", [9]),
        ("arm,reward,weights\na,7,0.3\n", [7]),
    ],
)
def test_a_sheet_may_have_a_column_for_each_metric(tmp_path, text, rewards):
    (tmp_path / "log.csv").write_text(text)
    assert taught(tmp_path / "log.csv", definition(revenue=1, discount=-1)) == rewards
