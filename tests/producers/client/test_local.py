"""Deciding in the application, beside a real worker."""

import asyncio
import itertools
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from armstream.admin.experiments import apply_experiments, conclude_experiment
from armstream.admin.topics import create_topics
from armstream.formats.snapshots import part_key
from armstream_producers import AsyncClient, Client, NoDecisionError, RefusedError
from armstream_producers.client import listener
from armstream_schemas import Reward
from testkit import topics
from testkit.waiting import PATIENCE, wait_for
from testkit.workers import Worker, environment

pytestmark = pytest.mark.kafka

AT_ONCE = {"window": "1h", "learn": "on_reward", "default": None}
_numbers = itertools.count()


@pytest.fixture(scope="module")
def served(cluster):
    connection = cluster.connection()
    with Worker(connection):
        yield connection


@pytest.fixture(scope="module")
def client(served):
    with Client(served, local=True) as client:
        yield client


@pytest.fixture
def new(client):
    """Applies an experiment, and returns its name."""

    def apply(**definition):
        name = f"e{next(_numbers)}"
        arms = {} if "actions" in definition else {"arms": ["a", "b", "c"]}
        client.apply(name, {**arms, "reward": AT_ONCE, **definition})
        return name

    return apply


def is_local(client, connection, name):
    decision = client.decide(name, timeout=PATIENCE)
    [context] = topics.read(connection, connection.topics.contexts, 1, id=decision.id)
    return "decision" in context


def test_a_value_is_the_callers_own_and_a_repeat_gets_todays(client, new):
    name = new(arms=[{"name": "a", "value": {"percent": 5}}])
    client.decide(name, id=1).value["percent"] = 99
    assert client.decide(name, id=1).value == client.decide(name, id=2).value == {"percent": 5}
    client.apply(name, {"arms": [{"name": "a", "value": 0}], "reward": AT_ONCE})
    assert client.decide(name, id=1).value == 0


def test_a_local_decision_is_joined_and_learned_like_any_other(served, client, new):
    name = new(policy="linucb", features={"x": {"min": 0, "max": 1}})
    features = {"x": 0.5}
    decision = client.decide(name, features, arms=["b", "c", "z"], unit=7, meta={"page": 1})
    features["x"] = "changed afterwards"
    client.reward(decision, 1)
    [logged] = topics.read(served, served.topics.decisions, 1, experiment=name)
    [outcome] = topics.read(served, served.topics.outcomes, 1, experiment=name)
    for field in ("id", "arm", "probability", "reason", "epoch", "model", "time", "meta"):
        assert logged[field] == outcome[field] == getattr(decision, field)
    assert decision.arm in ("b", "c")
    assert (outcome["features"], outcome["unit"]) == ({"x": 0.5}, "7")
    assert (outcome["arms"], outcome["reward"]) == (["b", "c", "z"], 1)
    [context] = topics.read(served, served.topics.contexts, 1, experiment=name)
    assert context["arms"] == context["decision"]["arms"] == ["b", "c", "z"]
    wait_for(lambda: name in client.state()[1], "a model")
    with Client(served, local=[name]) as later:
        assert later.decide(name).model > 0
        assert list(later.state()[0]) == [name]
        assert not is_local(later, served, new())


def test_an_action_is_decided_locally(served, client, new):
    name = new(actions={"fee": {"min": 1, "max": 9}}, baseline={"fee": 4})
    decision = client.decide(name)
    [logged] = topics.read(served, served.topics.decisions, 1, experiment=name)
    assert (logged["action"], logged["density"]) == (decision.action, decision.density)
    assert (decision.arm, decision.probability) == (None, None)


def test_logged_probabilities_match_the_frequencies_under_threads(served, client, new):
    name = new(min_exploration=0.3)
    for decision in client.decide_many([{"experiment": name}] * 60):
        client.reward(decision, decision.arm == "a")
    wait_for(lambda: client.decide(name).probability > 0.6, "the model to favour an arm")
    with ThreadPoolExecutor(4) as pool:
        made = list(pool.map(lambda id: client.decide(name, id=id), range(6_000)))
    weights = Counter()
    for decision in made:
        weights[decision.arm] += 1 / decision.probability / len(made)
    # Six standard errors of the rarest arm.
    assert weights == pytest.approx(dict.fromkeys("abc", 1), abs=0.24)
    logged = topics.read(served, served.topics.decisions, 6_061, experiment=name)
    assert {(it.id, it.arm, it.probability) for it in made} <= {
        (it["id"], it["arm"], it["probability"]) for it in logged
    }


def test_the_same_id_gets_the_first_decision_until_a_pause(served, client, new):
    name = new()
    first = client.decide(name, id=1, arms=["b"])
    again = client.decide(name, id="1", arms=["c", "b"])
    assert (first.repeat, again.repeat, again.arm, again.time) == (False, True, "b", first.time)
    paused = {"arms": ["a", "b", "c"], "reward": AT_ONCE, "paused": True}
    apply_experiments(served, {name: paused})
    wait_for(lambda: client.decide(name, id=1).arm == "a", "the pause")
    client.reward(first, 1)
    [outcome] = topics.read(served, served.topics.outcomes, 1, experiment=name)
    assert (outcome["arm"], outcome["mixed"]) == ("b", True)


def test_a_repeat_never_gets_an_arm_that_is_not_on_offer(served, client, new):
    name = new()
    first = client.decide(name, id=1, arms=["b"])
    again = client.decide(name, id=1, arms=["c"])
    assert (again.arm, again.reason, again.repeat) == ("c", "substitute", True)
    with pytest.raises(RefusedError, match="no_eligible_arm"):
        client.decide(name, id=1, arms=["z"])
    client.reward(first, 1)
    [outcome] = topics.read(served, served.topics.outcomes, 1, experiment=name)
    assert (outcome["arm"], outcome["mixed"]) == ("b", True)


def test_a_corrected_winner_and_a_pause_reach_the_repeats_of_a_concluded_id(served, client, new):
    name = new()

    def conclude(winner, id):
        conclude_experiment(served, name, winner)
        wait_for(lambda: client.decide(name).arm == winner and is_certain(), "the winner")
        return client.decide(name, id=id).arm

    def is_certain():
        return client.decide(name).probability == 1

    assert [conclude(winner, id=1) for winner in "bc"] == ["b", "c"]
    client.apply(name, {"arms": ["a", "b", "c"], "reward": AT_ONCE, "paused": True})
    assert client.decide(name, id=1).arm == "a"


def test_an_id_closes_with_the_window_that_it_was_decided_under(client, new):
    name = new(reward={"window": "100ms", "grace": "100ms"})
    first = client.decide(name, id=1)
    client.apply(name, {"arms": ["a", "b", "c"], "reward": {"window": "1h"}})
    wait_for(lambda: time.time() * 1000 > first.time + 200, "the window's end")
    assert [client.decide(name, id=1).repeat for _ in range(2)] == [False, True]


def test_undeclared_features_reach_no_topic_by_any_way_of_asking(served, client, new):
    declared = {"policy": "linucb", "features": {"x": {"min": 0, "max": 1}}}
    name, locked = new(**declared), new(**declared, lock="1h")
    features = {"x": 1, "email": "ann@example.com"}
    how = {"arms": {"a": {"seller": "bob@example.com"}}, "unit": "u"}
    client.decide(name, features, **how)
    client.decide(name, features, **how, round_trip=True, timeout=PATIENCE)
    client.decide(locked, features, **how, timeout=PATIENCE)
    client.send(name, features, **how)
    with Client(served, local=[locked]) as other:
        other.decide(name, features, **how, timeout=PATIENCE)
    contexts = topics.read(served, served.topics.contexts, 4, experiment=name)
    contexts += topics.read(served, served.topics.contexts, 1, experiment=locked)
    assert [context["features"]["x"] for context in contexts] == [1] * 5
    assert "example.com" not in str(contexts)


def test_it_starts_over_when_the_topics_are_made_again(connection):
    with Client(connection, local=True) as client:
        for name in ("gone", "back"):
            client.apply(name, {"arms": ["old"]})
            client.decide(name, id=1)
        client.flush()
        admin = topics.admin(connection)
        for deleted in admin.delete_topics(list(connection.topics)).values():
            deleted.result()
        wait_for(lambda: topics.names(connection).isdisjoint(connection.topics), "no topics")
        create_topics(connection, 2)
        apply_experiments(connection, {"back": {"arms": ["new"]}})
        wait_for(lambda: list(client.state()[0]) == ["back"], "only the new experiment")
        wait_for(lambda: not falls_back(client, "back"), "local decisions")
        with pytest.raises(RefusedError, match="unknown_experiment"):
            client.decide("gone")
        decisions = [client.decide("back", id=id) for id in range(20)]
        assert {(decision.arm, decision.repeat) for decision in decisions} == {("new", False)}
        client.flush(PATIENCE)
    logged = topics.read(connection, connection.topics.contexts, experiment="back")
    assert {context["id"] for context in logged} >= {decision.id for decision in decisions}


def test_the_holdout_is_the_workers(client, new):
    contexts = [{"experiment": new(holdout=0.3), "unit": 0}]
    contexts += [{**contexts[0], "unit": unit} for unit in range(1, 50)]
    here = client.decide_many(contexts)
    there = client.decide_many(contexts, round_trip=True, timeout=PATIENCE)
    assert [it.reason for it in here] == [it.reason for it in there]
    assert {it.reason for it in here} == {"policy", "holdout"}


@pytest.mark.parametrize("round_trip", [False, True])
def test_a_refusal_is_the_same_here_and_at_the_worker(client, new, round_trip):
    name, how = new(), {"round_trip": round_trip, "timeout": PATIENCE}
    for reason, experiment, fields in [
        ("unknown_experiment", "absent", {}),
        ("no_eligible_arm", name, {"arms": ["z"]}),
        ("no_eligible_arm", name, {"arms": []}),
        ("too_large", name, {"unit": "u" * 300}),
        ("malformed", name, {"arms": [1.5]}),
    ]:
        with pytest.raises(RefusedError) as raised:
            client.decide(experiment, **fields, **how)
        assert raised.value.reason == reason
        assert client.decide(experiment, fallback="safe", **fields, **how).arm == "safe"


def test_decisions_that_an_error_kept_from_the_caller_are_not_shown(served, client, new):
    name = new(reward={"window": "500ms", "grace": "500ms"})
    with pytest.raises(NoDecisionError):
        client.decide_many([{"experiment": name}, {"experiment": "absent"}])
    [outcome] = topics.read(served, served.topics.outcomes, 1, experiment=name)
    assert outcome["status"] == "not_shown"


def test_a_lock_takes_the_round_trip_and_only_then_are_decisions_read(served, new, monkeypatch):
    tails, tail = [], listener.Tail
    monkeypatch.setattr(listener, "Tail", lambda *given: tails.append(given) or tail(*given))
    plain, locked = new(), new(lock="1h")
    with Client(served, local=True) as client:
        assert is_local(client, served, plain)
        assert tails == []
        assert client.decide(locked, unit="u", timeout=PATIENCE).locked_until
        assert len(tails) == 1


def test_a_model_past_the_memory_cap_takes_the_round_trip(served, client, new):
    name = new()
    client.reward(client.decide(name), 1)
    wait_for(lambda: name in client.state()[1], "a model")
    with Client(served, local=True, model_bytes=10) as small:
        assert small.state()[1] == {}
        assert not is_local(small, served, name)


def test_a_later_format_or_a_missing_policy_takes_the_round_trip(connection):
    writer, names = topics.producer(connection), ["format", "policy"]
    with Client(connection, local=True) as client:
        for name in names:
            client.apply(name, {"arms": ["a"]})
        assert not any(falls_back(client, name) for name in names)
        writer.produce(connection.topics.policies, b"\xffnew", part_key("format", 0))
        writer.produce(connection.topics.experiments, '{"arms": ["a"], "policy": "new"}', "policy")
        writer.flush()
        for name in names:
            wait_for(lambda name=name: falls_back(client, name), f"the round trip for {name}")


def falls_back(client, name):
    return client.decide(name, timeout=0, fallback="a").reason == "fallback"


def test_the_async_client_decides_and_rewards(served, new):
    async def play(name):
        async with AsyncClient(served, local=True) as client:
            here = await client.decide(name)
            asking = [client.decide(name, round_trip=True, timeout=PATIENCE) for _ in range(9)]
            there = await asyncio.gather(*asking)
            many = await client.decide_many([{"experiment": name}] * 10)
            await client.reward(here, 1)
            await client.send_rewards([Reward(it.id, name, 1) for it in there + many])
            await client.flush()
            assert client.model_age(name) < PATIENCE
            return {it.id: it.arm for it in [here, *there, *many]}

    name = new()
    arms = asyncio.run(play(name))
    outcomes = topics.read(served, served.topics.outcomes, 20, experiment=name, reward=1)
    assert {it["id"]: it["arm"] for it in outcomes} == arms


def test_the_loop_runs_while_a_decision_is_awaited_and_a_cancelled_one_is_not_shown(connection):
    async def cancel():
        client = AsyncClient(connection)
        asking = asyncio.create_task(client.decide("e", id="1", timeout=PATIENCE))
        await asyncio.to_thread(topics.read, connection, connection.topics.contexts, 1)
        asking.cancel()
        with pytest.raises(asyncio.CancelledError):
            await asking
        await client.close()

    asyncio.run(cancel())
    assert len(topics.read(connection, connection.topics.rewards, shown=False)) == 1


_FORKS = """
import os, sys
from armstream_producers import Client

name, local = sys.argv[1], sys.argv[2] == "True"
client = Client(local=local)

def play():
    for round_trip in (False, True):
        client.reward(client.decide(name, timeout=120, round_trip=round_trip), 1)

play()
for _ in range(2):
    if os.fork() == 0:
        play()
        client.apply(f"{name}-{os.getpid()}", {"arms": ["a"]})
        client.decide(f"{name}-{os.getpid()}", timeout=120)
        sys.exit()
assert [os.wait()[1] for _ in range(2)] == [0, 0]
play()
"""


@pytest.mark.parametrize("local", [False, True])
def test_parent_and_children_work_after_a_fork_and_send_all_at_exit(served, new, local):
    name = new()
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", _FORKS, name, str(local)]
    done = subprocess.run(
        command, env=environment(served), capture_output=True, text=True, timeout=PATIENCE
    )
    assert (done.returncode, done.stderr) == (0, "")
    for topic in (served.topics.contexts, served.topics.rewards):
        ids = [it["id"] for it in topics.read(served, topic, experiment=name)]
        assert len(set(ids)) == len(ids) == 8


@pytest.mark.parametrize(
    "settings",
    [
        {"policy": "kl-ucb", "arms": "any", "per_item": True},
        {"policy": "linucb", "features": {"device": ["phone"]}, "positions": 2},
        {"per_item": True, "features": {"device": ["phone"]}, "positions": 2},
    ],
    ids=str,
)
def test_each_kind_of_model_is_followed_and_decides_locally(client, new, settings):
    name = new(reward={"window": "1s", "grace": "200ms"}, **settings)

    def decide(count):
        context = {"features": {"device": "phone"}, "arms": ["a", "b", "c"], "item": "story"}
        return [client.decide(name, **context) for _ in range(count)]

    for decision in decide(90):
        if "b" in [place.arm for place in decision.ranking or [decision]]:
            client.reward(decision, 1, **{"arm": "b"} if decision.ranking else {})

    def has_learned():
        [decision] = decide(1)
        return decision.arm == "b" and decision.probability > 0.7

    wait_for(has_learned, "a model that favours b")
