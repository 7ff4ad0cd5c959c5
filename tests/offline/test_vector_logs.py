"""Vectors and excluded decisions in logs, `evaluate` and a warm start."""

import json

import numpy as np
import pytest

from armstream.model import Model, Offers
from armstream.offline.evaluate.run import answer
from armstream.offline.evaluate.setup import Question
from armstream.offline.logs.columns import Columns
from armstream.offline.logs.log import read_file
from tests.offline.test_warm_start import Learner

POLES = np.random.default_rng(0).normal(size=(2, 40)).round(2).tolist()


def write_log(path):
    """Each arm pays for one of two vectors. Outside the rollout, "a" pays for both."""
    rows = [
        (arm, int(reason == "excluded" or arm == "ab"[pole]), reason, POLES[pole])
        for _ in range(100)
        for pole in (0, 1)
        for arm, reason in (("a", "policy"), ("b", "policy"), ("a", "excluded"))
    ]
    if path.suffix == ".csv":
        lines = ["arm,reward,reason,text,probability"]
        lines += [f'{arm},{reward},{reason},"{text}",0.5' for arm, reward, reason, text in rows]
    else:
        names = "arm", "reward", "reason", "text"
        lines = [json.dumps(dict(zip(names, row, strict=True), probability=0.5)) for row in rows]
    path.write_text("\n".join(lines))
    return path


@pytest.mark.parametrize("name", ["log.csv", "log.jsonl"])
def test_a_warm_start_learns_from_vectors_and_not_from_excluded_decisions(tmp_path, name):
    learner = Learner(features={"text": {"vector": 40}})
    log = read_file(write_log(tmp_path / name), Columns().for_experiment(learner.experiment))
    learner.warm_start(log.rows)
    contexts = [json.dumps({"text": pole}).encode() for pole in POLES]
    x, _ = Model(learner.experiment).encode(contexts, 0)
    assert learner.model.predict(Offers(x), 0) == pytest.approx(np.eye(2), abs=0.1)
    assert learner.log.left_out["excluded"] == 200


@pytest.mark.parametrize("name", ["log.csv", "log.jsonl"])
def test_evaluate_finds_a_vector_and_leaves_out_excluded_decisions(tmp_path, name):
    log = read_file(write_log(tmp_path / name), Columns(features={"text": None}))
    found = answer(log, Question(["diagonal-ucb"], {}))
    values = {result.policy: result.snips.value for result in found.results}
    assert values["diagonal-ucb"] == pytest.approx(1, abs=0.15)
    assert (found.features, log.left_out["excluded"]) == (["text"], 200)
