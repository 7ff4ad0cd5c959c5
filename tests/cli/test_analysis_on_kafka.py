"""status, evaluate and warm-start, run as a user runs them, beside a real worker."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from armstream.admin.experiments import apply_experiments
from testkit.topics import read, send
from testkit.waiting import wait_for
from testkit.workers import Worker, run_command

pytestmark = pytest.mark.kafka


def command(connection, *arguments):
    done = run_command(connection, *arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def status_once(connection, **fields):
    def found():
        [it] = command(connection, "status", "e")["experiments"]
        return fields.items() <= it.items() and it

    return wait_for(found, f"a status with {fields}")


def write_log(path, rows):
    path.write_text("arm,reward\n" + "".join(f"{'ab'[n % 2]},{n % 2}\n" for n in range(rows)))
    return path


def test_a_log_is_taught_once_with_or_without_a_worker(connection, tmp_path):
    apply_experiments(connection, {"e": {"arms": ["a", "b"]}})

    def warm_start(rows, wait):
        log = write_log(tmp_path / f"{rows}.csv", rows)
        return command(connection, "warm-start", "e", log, "--wait", wait)

    with ThreadPoolExecutor() as pool:
        racing = list(pool.map(warm_start, [5_000, 4_500, 2_500], [0] * 3))
    assert sum(it["taught"] for it in racing) == 5_000
    assert not any(it["learned"] for it in racing)

    with Worker(connection):
        again = warm_start(5_000, 100)
        assert (again["taught"], again["learned"]) == (0, True)
    with Worker(connection):
        grown = warm_start(6_000, 100)
        assert (grown["taught"], grown["left_out"]) == (1_000, {"taught before": 5_000})
        found = status_once(connection, warm_start_rows=6_000, decisions=0, outcomes=0)
        assert [arm["mean_reward"] for arm in found["arms"]] == [0, 1]

        send(
            connection,
            connection.topics.contexts,
            [{"id": n, "experiment": "e"} for n in range(100)],
        )
        assert (
            sum(it["arm"] == "b" for it in read(connection, connection.topics.decisions, 100)) > 90
        )


def test_traffic_is_shown_evaluated_and_taught_to_another_policy(connection):
    topics = connection.topics
    reward = {"learn": "on_reward", "default": None}
    definition = {"arms": ["a", "b"], "holdout": 0.2, "reward": reward}
    apply_experiments(connection, {"e": definition})
    with Worker(connection):
        send(connection, topics.contexts, [{"id": n, "experiment": "e"} for n in range(1_000)])
        decisions = read(connection, topics.decisions, 1_000)
        rewards = [{"id": d["id"], "experiment": "e", "reward": d["arm"] == "b"} for d in decisions]
        send(connection, topics.rewards, rewards)
        send(connection, topics.contexts, [{"id": "bad", "experiment": "e", "arms": []}])
        read(connection, topics.dead_letters, 1)
        drawn = sum(it["reason"] == "policy" for it in decisions)
        paid = sum(it["reward"] for it in rewards)

        found = status_once(connection, outcomes=1_000)
        assert [(it["pulls"], it["reward_sum"]) for it in found["arms"]] == [
            (1_000 - paid, 0),
            (paid, paid),
        ]
        assert found["lift"]["value"] == pytest.approx(paid / drawn)
        text = run_command(connection, "status").stdout
        assert "better than the holdout" in text
        assert "ago, no_eligible_arm: " in text

        valued = command(connection, "evaluate", "outcomes", "--since", "1h")
        assert (valued["rows"], valued["left_out"]) == (drawn, {"holdout": 1_000 - drawn})
        assert [it["snips"]["value"] for it in valued["results"][:2]] == [0, 1]

        live = command(connection, "warm-start", "e", "outcomes")
        assert (live["taught"], live["left_out"]) == (0, {"of the live epoch": 1_000})
        apply_experiments(connection, {"e": {**definition, "policy": "ucb"}}, reset=["e"])
        taught = [command(connection, "warm-start", "e", "outcomes")["taught"] for _ in range(2)]
        assert taught == [drawn, 0]
        status_once(connection, policy="ucb", warm_start_rows=drawn, outcomes=0)


def test_an_unknown_experiment_is_one_line(connection, tmp_path):
    apply_experiments(connection, {"headline": {"arms": ["a", "b"]}})
    for arguments in ["status", "headlin"], ["warm-start", "headlin", "outcomes"]:
        done = run_command(connection, *arguments)
        assert done.returncode == 1
        assert done.stderr == "error: no experiment 'headlin'; did you mean 'headline'?\n"
