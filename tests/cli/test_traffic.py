"""A labelled file through two real workers, one of them killed midway."""

import csv
import json
import os
import random
import signal
import subprocess
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from armstream.admin.experiments import apply_experiments, read_experiments
from testkit.topics import read
from testkit.waiting import PATIENCE, wait_for
from testkit.workers import ARMSTREAM, Worker, environment, run_command

pytestmark = pytest.mark.kafka


@contextmanager
def traffic(connection, *arguments):
    command = [*ARMSTREAM, "traffic", "--json", "--timeout", PATIENCE, *arguments]
    with subprocess.Popen(
        list(map(str, command)), env=environment(connection), stdout=subprocess.PIPE
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def results_of(process, status=0):
    printed, _ = process.communicate(timeout=10 * PATIENCE)
    assert process.returncode == status
    return json.loads(printed)["results"]


def play_through_a_kill(connection, rows, *arguments):
    """Return traffic's result and the workers' samples. The learner's owner is the one killed."""
    with ExitStack() as stack:
        workers = [stack.enter_context(Worker(connection)) for _ in range(2)]
        for worker in workers:
            worker.ready(slots=2)
        playing = stack.enter_context(traffic(connection, *arguments))

        def having_learned(count):
            assert not playing.poll()
            return [it for it in workers if it.metric("armstream_arm_outcomes") >= count]

        [owner] = wait_for(
            lambda: having_learned(rows / 2), "half the rows", timeout=10 * PATIENCE, every=0.3
        )
        owner.kill()
        assert playing.poll() is None
        workers[workers.index(owner)] = stack.enter_context(Worker(connection))
        [result] = results_of(playing)

        def whole_ledger():
            samples = [sample for worker in workers for sample in worker.samples()]
            learned = sum(it.value for it in samples if it.name == "armstream_arm_outcomes")
            return learned >= rows and samples

        return result, wait_for(whole_ledger, "the last outcomes to be learned")


def exact_regret(connection, rows, result, samples):
    """Check the topics against each other and against /metrics, and return the regret."""
    topics = connection.topics
    contexts, decisions, outcomes = (
        read(connection, topic) for topic in (topics.contexts, topics.decisions, topics.outcomes)
    )
    once_each = Counter({it["id"] for it in contexts})
    assert len(once_each) == rows
    assert Counter(it["id"] for it in decisions) == once_each
    assert Counter(it["id"] for it in outcomes) == once_each
    assert {it["id"]: it["arm"] for it in decisions} == {it["id"]: it["arm"] for it in outcomes}
    assert read(connection, topics.dead_letters) == []

    def shown(name, label):
        return Counter({it.labels[label]: it.value for it in samples if it.name == name})

    assert shown("armstream_arm_pulls", "arm") == Counter(it["arm"] for it in decisions)
    assert shown("armstream_arm_outcomes", "arm") == Counter(it["arm"] for it in outcomes)
    right = Counter(it["arm"] for it in outcomes if it["reward"] == 1)
    assert shown("armstream_arm_reward_sum", "arm") == right
    # The right class pays 1, so regret is the number of wrong answers.
    regret = rows - right.total()
    assert shown("armstream_regret", "kind") == Counter(pseudo=regret, raw=regret)
    assert result["regret"] == regret
    print(f"{result['policy']}: regret {regret:,} in {rows:,} rows")
    return regret


def test_a_labelled_file_is_learned_and_counted_exactly_through_a_kill(connection, tmp_path):
    rng, rows = random.Random(0), []
    for _ in range(2_000):
        weight, colour = rng.uniform(0, 100), rng.choice(["red", "green"])
        fruit = "melon" if weight > 60 else "cherry" if colour == "red" else "lime"
        rows.append((f"{weight:.1f}", colour, fruit))
    path = tmp_path / "fruit.csv"
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("weight", "colour", "fruit"), *rows])
    options = "--data", path, "--label", "fruit", "--policy", "ucb-tree", "--rate", 250
    played = play_through_a_kill(connection, len(rows), *options)
    best_arm = len(rows) - max(Counter(row[2] for row in rows).values())
    assert exact_regret(connection, len(rows), *played) < best_arm / 2


def test_ucb_tree_has_under_half_the_best_arms_regret_on_mushroom(connection):
    if not (folder := os.environ.get("ARMSTREAM_TEST_DATA")):
        pytest.skip("set ARMSTREAM_TEST_DATA to a folder that holds mushroom.csv.gz")
    rows, best_arm = 8_124, 3_916
    options = "--data", Path(folder, "mushroom.csv.gz"), "--label", "edibility", "--rate", 500
    played = play_through_a_kill(connection, rows, *options, "--policy", "ucb-tree")
    assert exact_regret(connection, rows, *played) < best_arm / 2


def test_with_a_window_silence_is_a_zero_and_ctrl_c_prints_the_results(connection):
    policies = "--policy", "ucb-tree", "--policy", "thompson"
    options = "--world", "price", "--window", "500ms", "--endless", "--rate", 30
    with Worker(connection), traffic(connection, *options, *policies) as playing:
        outcomes = connection.topics.outcomes
        [priced, *_] = read(connection, outcomes, 5, experiment="traffic-price-ucb-tree")
        read(connection, outcomes, 5, experiment="traffic-price-thompson", status="rewarded")
        read(connection, outcomes, 5, status="defaulted", reward=0)
        playing.send_signal(signal.SIGINT)
        results = results_of(playing)
    assert 0 <= priced["action"]["price"] <= 1
    assert [it["policy"] for it in results] == ["ucb-tree", "thompson"]
    assert all(0 < it["regret"] < it["outcomes"] < it["contexts"] for it in results)


def test_local_traffic_decides_by_itself_and_learns(connection):
    options = "--means", "0.9,0.1", "--rounds", 600, "--rate", 200, "--local"
    with Worker(connection), traffic(connection, *options) as playing:
        [result] = results_of(playing)
    contexts = read(connection, connection.topics.contexts)
    assert sum("decision" in it for it in contexts) == result["outcomes"] == 600
    assert result["regret"] < 0.75 * 600 * 0.4


def test_a_users_experiment_is_never_changed_and_a_missing_worker_is_named(connection):
    apply_experiments(connection, {"mine": {"arms": ["arm-0", "arm-1"]}, "other": {"arms": ["x"]}})
    before = read_experiments(connection)
    for options, cause in [
        (["mine", "--policy", "ucb"], "exists with other settings"),
        (["other"], "has arms that this world lacks"),
        (["mine", "--timeout", 1], "no worker answered"),
    ]:
        ended = run_command(connection, "traffic", "--means", "0.9,0.1", "--experiment", *options)
        assert ended.returncode == 1
        assert cause in ended.stderr.splitlines()[-1]
    assert read_experiments(connection) == before
    assert len(read(connection, connection.topics.contexts)) == 1
