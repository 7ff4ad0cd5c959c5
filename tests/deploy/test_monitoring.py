"""Dashboards and rules on a real Prometheus, which scrapes the compose file's workers and server.

One test with several checks, so that the stack starts once however pytest spreads its tests.
"""

import itertools
import json
import re
import time
from string import Template

import pytest

from armstream.admin.sources import apply_sources
from armstream_producers import Client
from deploy.dashboards import FOLDER
from testkit import orders, topics
from testkit.guard import GUARDED, do_harm
from testkit.waiting import PATIENCE, wait_for
from testkit.workers import Worker
from tests.deploy import compose
from tests.deploy.programs import run

NEEDS = ("docker-compose", "prometheus", "promtool")
pytestmark = pytest.mark.kafka

EXPERIMENT = "race-ucb"
UNTIDY = """the "untidy" one's"""
VARIABLES = {"job": "armstream", "experiment": EXPERIMENT, "__rate_interval": "20s"}
DASHBOARDS = [json.loads(file.read_text(encoding="utf-8")) for file in FOLDER.iterdir()]
# Users' queries rely on this name, so it stays. promtool must find nothing else.
KNOWN_LINT = (
    'armstream_arm_reward_sum non-histogram and non-summary metrics should not have "_sum" suffix\n'
)


def _queries(experiment):
    """Each line's query, with the variables filled in as Grafana does it."""
    quoted = '"{}"'.format(experiment.replace('"', r"\""))
    return {
        (panel["title"], target["legendFormat"]): Template(
            target["expr"].replace("${experiment:doublequote}", quoted)
        ).substitute(VARIABLES)
        for dashboard in DASHBOARDS
        for panel in dashboard["panels"]
        for target in panel.get("targets", [])
    }


# These lines need what the race does not have, so they are drawn for other experiments.
_DRAWN_FOR = {
    "guarded": "(metric|guard|limit)_",
    "decided": "winner",
    "fallen": "(reward_change|problem)",
    "partial": "(rollout|excluded_decisions)",
}
QUERIES = _queries(EXPERIMENT) | {
    line: query
    for experiment, names in _DRAWN_FOR.items()
    for line, query in _queries(experiment).items()
    if re.search(f"armstream_{names}", query)
}


def test_dashboards_and_rules_work_on_two_workers_under_traffic(tmp_path):
    with compose.stack(tmp_path) as stack:
        _send_untidy_input_until_counted(stack)
        _damage_a_model(stack.connection)
        _add_a_source(stack.connection)
        _make_a_guard_stop(stack.connection)
        _start_a_rollout(stack.connection)
        _make_a_winner_and_a_fall(stack)
        every_line_of_every_panel_has_data(stack)
        arm_shares_add_up_to_one(stack)
        the_rollout_is_its_share_or_else_everyone(stack)
        an_experiment_with_quotes_in_its_name_can_be_chosen(stack)
        mean_rewards_are_those_of_status(stack)
        the_drop_down_lists_offer_the_deployment_and_its_experiments(stack)
        every_rule_runs_and_finds_the_series_that_it_reads(stack)
        promtool_reads_the_workers_metrics(stack)
        regret_neither_doubles_nor_falls_back_when_the_learner_moves(stack)


def _send_untidy_input_until_counted(stack):
    """What simulated traffic never sends: junk, repeats, unkeyed records and a bad feature."""
    with Client(stack.connection) as client:
        client.apply(UNTIDY, {"arms": ["a", "b"], "features": {"age": {"min": 0, "max": 9}}})
    numbers = itertools.count()
    counters = ("dead_letters", "duplicates", "relayed", "unreadable_features")

    def counted():
        stack.server.call("/v1/decide", {"experiment": UNTIDY})
        untidy = {"experiment": UNTIDY, "features": {"age": "old"}}
        contexts = [{"id": next(numbers), **untidy} for _ in range(8)]
        nameless = [{"id": "", "experiment": UNTIDY}] * 3
        events = [*contexts, *contexts, *nameless, *[b"junk"] * 100]
        topics.send(stack.connection, stack.connection.topics.contexts, events, keyed=False)
        return all(stack.prometheus.now(f"rate(armstream_{it}_total[1m]) > 0") for it in counters)

    wait_for(counted, "the untidy input to be counted", every=1)


def _damage_a_model(connection):
    """A worker exports armstream_model_unreadable only while it has such a model."""
    producer = topics.producer(connection)
    producer.produce(connection.topics.policies, b"junk", "damaged/0")
    assert producer.flush(PATIENCE) == 0
    with Client(connection, listen=False) as client:
        client.apply("damaged", {"arms": ["a", "b"]})
        client.send("damaged")


def _add_a_source(connection):
    topic = orders.make_topic(connection, "carts", 1)
    source = {"topic": topic, "contexts": {"experiment": UNTIDY, "id": "cart"}}
    apply_sources(connection, {"carts": source})
    topics.send(connection, topic, [{"cart": "cart-1"}])


def _make_a_guard_stop(connection):
    with Client(connection, local=["guarded"]) as client:
        metrics = GUARDED["metrics"] | {"discount": {"at_most": 100, "per": "1d"}}
        client.apply("guarded", GUARDED | {"metrics": metrics})
        do_harm(client, "guarded")


def _start_a_rollout(connection):
    with Client(connection, listen=False) as client:
        client.apply("partial", {"arms": ["a", "b"], "rollout": 0.25})
        for unit in range(20):
            client.send("partial", unit=unit)


def _make_a_winner_and_a_fall(stack):
    connection, ids = stack.connection, itertools.count()

    def play(name, rates, outcomes):
        """Log 600 decisions of an even split, and wait until there are so many outcomes."""
        contexts, rewards, now = [], [], time.time_ns() // 1_000_000
        for turn, (arm, rate) in itertools.product(range(300), rates.items()):
            event = {"id": next(ids), "experiment": name}
            contexts.append(event | {"decision": {"time": now, "arm": arm, "probability": 0.5}})
            rewards.append(event | {"reward": int(turn % 10 < 10 * rate)})
        topics.send(connection, connection.topics.contexts, contexts)
        topics.send(connection, connection.topics.rewards, rewards)
        learned = f'sum(armstream_arm_outcomes{{experiment="{name}"}})'
        wait_for(lambda: stack.prometheus.now(learned) == [outcomes], f"the outcomes of {name}")

    with Client(connection, listen=False) as client:
        for name in "decided", "fallen":
            reward = {"window": "1h", "learn": "on_reward", "default": None}
            client.apply(name, {"arms": ["a", "b"], "reward": reward})
            play(name, {"a": 0.8, "b": 0.3}, 600)
    play("fallen", {"a": 0, "b": 0.3}, 1_200)


def _wait_for_data(prometheus, queries):
    waiting = set(queries)

    def all_have_data():
        waiting.difference_update([query for query in waiting if prometheus.lines(query)])
        return not waiting

    wait_for(all_have_data, lambda: f"data from {waiting}", every=1)


def every_line_of_every_panel_has_data(stack):
    wait_for(lambda: stack.prometheus.now("sum(up)") == [3], "all three to be scraped")
    _wait_for_data(stack.prometheus, QUERIES.values())
    for (_, legend), query in QUERIES.items():
        names = [
            re.sub(r"\{\{(\w+)\}\}", lambda found, labels=labels: labels[found[1]], legend)
            for labels, _ in stack.prometheus.lines(query)
        ]
        assert len(set(names)) == len(names), f"the lines of {query} cannot be told apart"


def arm_shares_add_up_to_one(stack):
    query = f"sum({QUERIES['Arm shares', '{{arm}}']})"
    ((_, totals),) = stack.prometheus.lines(query)
    assert totals == [pytest.approx(1)] * len(totals)


def the_rollout_is_its_share_or_else_everyone(stack):
    for experiment, share in (("partial", 0.25), (EXPERIMENT, 1)):
        assert stack.prometheus.now(_queries(experiment)["Rollout", "taking part"]) == [share]


def an_experiment_with_quotes_in_its_name_can_be_chosen(stack):
    _wait_for_data(stack.prometheus, [_queries(UNTIDY)["Arm shares", "{{arm}}"]])


def mean_rewards_are_those_of_status(stack):
    """Two of three decisions are never shown, and must not lower the mean."""
    with Client(stack.connection) as client:
        reward = {"window": "1h", "learn": "on_reward", "default": None}
        client.apply("shy", {"arms": ["a"], "reward": reward})
        for shown in (True, False, False):
            decision = client.decide("shy", timeout=PATIENCE)
            client.reward(decision, 0.5, shown=shown)

    def settled():
        (status,) = stack.server.call("/v1/experiments/shy").json()["experiments"]
        return status["outcomes"] == 3 and status["arms"][0]["mean_reward"]

    assert wait_for(settled, "the outcomes to be learned") == 0.5
    by_arm = _queries("shy")["Mean reward by arm", "{{arm}}"]
    overall = QUERIES["Mean reward by experiment", "{{experiment}}"]
    overall += ' and on (experiment) armstream_arm_outcomes{experiment="shy"} == 3'
    assert wait_for(lambda: stack.prometheus.now(overall), "the last outcome's scrape") == [0.5]
    assert stack.prometheus.now(by_arm) == [0.5]


def the_drop_down_lists_offer_the_deployment_and_its_experiments(stack):
    lists = [it for board in DASHBOARDS for it in board["templating"]["list"]]
    queries = [it["query"] for it in lists if it["type"] == "query"]
    assert len(queries) == 3
    for query in queries:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", query).groups()
        match = {"match[]": Template(series).substitute(VARIABLES)}
        assert VARIABLES[label] in stack.prometheus.api(f"label/{label}/values", **match)


def every_rule_runs_and_finds_the_series_that_it_reads(stack):
    prometheus = stack.prometheus
    rules = prometheus.rules()
    records = {rule["name"] for rule in rules if rule["type"] == "recording"}
    # Without the filters on reasons and causes: a reward is unmatched only after two minutes.
    selector = r"[\w:]*armstream_[\w:]+(?:\{(?!reason|cause=)[^}]*\})?"
    read = {found for rule in rules for found in re.findall(selector, rule["query"])}
    assert records
    assert len(read) > len(records)
    junk_is_noticed = 'ALERTS{alertname="ArmstreamManyDeadLetters", reason="malformed"}'
    _wait_for_data(prometheus, {*records, *read, junk_is_noticed})
    assert {rule["health"] for rule in prometheus.rules()} == {"ok"}


def promtool_reads_the_workers_metrics(stack):
    def pages_with_a_ledger():
        pages = [worker.get("/metrics")[1] for worker in stack.workers]
        return [page for page in pages if "armstream_regret{" in page]

    run("promtool", "check", "metrics", input=stack.server.call("/metrics").text)
    for page in wait_for(pages_with_a_ledger, "the workers' metrics"):
        assert run("promtool", "check", "metrics", input=page, fails=True) == KNOWN_LINT


def regret_neither_doubles_nor_falls_back_when_the_learner_moves(stack):
    """It comes last, because it ends a worker and the traffic."""
    # A frozen owner loses the learner, and wakes up with an outdated ledger.
    frozen = _move_the_learner(stack, Worker.pause)
    frozen.resume()
    for worker in stack.workers:
        worker.ready(slots=2)
    _move_the_learner(stack, Worker.kill)

    stack.traffic.kill()
    shown = QUERIES["Cumulative regret", "true"]
    recorded = f'job_experiment:armstream_regret_or_estimate:max{{experiment="{EXPERIMENT}"}}'
    total = wait_for(lambda: _regret_if_settled(stack, shown), "the outcomes' regret", every=1)
    for query in (shown, recorded):
        ((_, values),) = stack.prometheus.lines(query)
        assert values == sorted(values)
        assert values[0] < values[-1] <= total + 1e-6


def _move_the_learner(stack, fault):
    """Strike its owner, and wait until Prometheus sees regret grow on the other worker."""

    def exported(worker):
        return worker.metric("armstream_regret", experiment=EXPERIMENT, kind="pseudo")

    def sole_owner():
        owners = [(worker, regret) for worker in stack.workers if (regret := exported(worker))]
        return len(owners) == 1 and owners[0]

    owner, before = wait_for(sole_owner, "one owner of the learner")
    (other,) = set(stack.workers) - {owner}
    fault(owner)
    after = wait_for(lambda: exported(other), "the learner to arrive")
    assert after >= before
    labels = f'experiment="{EXPERIMENT}", kind="pseudo", instance="127.0.0.1:{other.port}"'
    wait_for(lambda: stack.prometheus.now(f"armstream_regret{{{labels}}} > {after}"), "growth")
    return owner


def _regret_if_settled(stack, query):
    """Regret summed from the outcomes topic, if every window has closed and the graph agrees."""
    connection = stack.connection
    outcomes = topics.read(connection, connection.topics.outcomes, experiment=EXPERIMENT)
    decisions = topics.read(connection, connection.topics.decisions, experiment=EXPERIMENT)
    total = sum(it["truth"]["best_mean"] - it["truth"]["mean"] for it in outcomes if "truth" in it)
    agrees = stack.prometheus.now(query) == [pytest.approx(total)]
    return len(outcomes) == len(decisions) and agrees and total
