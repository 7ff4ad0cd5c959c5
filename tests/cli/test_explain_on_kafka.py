"""explain, and evaluate and warm-start on items and rankings, beside one real worker."""

import json
import sys

import pytest

from armstream.admin.experiments import apply_experiments
from armstream.cli.main import main
from armstream.runtime.clock import now_ms
from armstream_producers import Client
from testkit.topics import read, send
from testkit.waiting import wait_for
from testkit.workers import Worker, environment

pytestmark = pytest.mark.kafka

ESCAPE = "\x1b[2J[bold]b"
OPEN = {"window": "1h", "combine": "sum", "range": [0, 100]}
# Rewards are sent ahead of their contexts, so no machine is too slow for this window.
SOON = {"window": "1s", "grace": "0s"}
EXPERIMENTS = {
    "plain": {
        "arms": ["a", ESCAPE],
        "features": {"device": ["phone"]},
        "reward": OPEN,
        "keep_features": "all",
    },
    "coupon": {"arms": ["a", "b"], "reward": {**OPEN, "by_unit": "last", "grace": "0s"}},
    "headline": {"arms": "any", "per_item": True, "reward": SOON},
    "shelf": {
        "arms": "any",
        "positions": 2,
        "arm_features": {"price": {"min": 0, "max": 9}},
        "reward": SOON,
    },
}
PERSON = {"device": "phone", "email": "ann@example.com"}
SKUS = [{"name": f"sku-{n}", "features": {"price": n}} for n in range(2)]


def events(experiment, *fields):
    return [{"experiment": experiment, **it} for it in fields]


@pytest.fixture(scope="module")
def played(cluster):
    connection = cluster.connection()
    topics, views = connection.topics, range(30)
    apply_experiments(connection, EXPERIMENTS)
    rewards = [
        *events(
            "plain", *[{"id": "p", "reward": 2, "reward_id": "r"}] * 2, {"id": "p", "reward": 3}
        ),
        *events("headline", {"id": 0, "reward": 1}, {"id": 0, "reward": 70}),
        *events("shelf", {"id": 0, "arm": "sku-1", "reward": 1}),
    ]
    visit = {"id": "p", "unit": "ann", "features": PERSON, "arms": [ESCAPE]}
    contexts = [
        *events("plain", visit, visit, {"id": "refused", "unit": "bob", "arms": ["z"]}),
        *events(
            "headline",
            *({"id": n, "item": "story", "arms": ["x", "y"], "unit": "ann"} for n in views),
        ),
        *events("shelf", *({"id": n, "arms": SKUS} for n in views)),
    ]
    send(connection, topics.rewards, rewards)
    send(connection, topics.contexts, [*contexts, b"not JSON"])
    with Worker(connection):
        with Client(connection, local=True) as client:
            client.decide("coupon", id="c", unit="ann")
        read(connection, topics.decisions, 63)
        order = {"unit": "ann", "reward": 40, "time": now_ms() + 1}
        send(connection, topics.rewards, events("coupon", order))
        read(connection, topics.outcomes, 60)
        read(connection, topics.dead_letters, 3)
        yield connection


@pytest.fixture
def run(played, monkeypatch, capfd):
    """Runs a command in this process, which saves starting one. Returns what it printed."""
    for name, value in environment(played).items():
        monkeypatch.setenv(name, value)

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["armstream", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        printed = capfd.readouterr()
        assert ended.value.code == status, printed.err
        return json.loads(printed.out) if "--json" in arguments else printed.out + printed.err

    return run


def test_an_open_window_shows_what_has_joined_and_not_all_that_was_sent(run):
    found = run("explain", "plain", "--id", "p", "--json")
    [it] = found["decisions"]
    assert (it["arm"], it["probability"], it["reason"]) == (ESCAPE, 1, "policy")
    assert (it["window"], it["features"], it["unit"]) == ("open", PERSON, "ann")
    assert [reward["reward"] for reward in it["joined"]] == [2, 3]
    assert [reward["reward"] for reward in found["rewards_sent"]] == [2, 2, 3]
    assert [repeat["arm"] for repeat in it["repeats"]] == [ESCAPE]
    assert "local" not in it
    assert "status" not in it


def test_names_stay_text_and_undeclared_features_are_hidden_once_they_are_not_kept(run, played):
    apply_experiments(played, {"plain": {**EXPERIMENTS["plain"], "keep_features": "declared"}})
    try:
        text = run("explain", "plain", "--unit", "ann")
    finally:
        apply_experiments(played, {"plain": EXPERIMENTS["plain"]})
    assert "\x1b" not in text
    assert r"\x1b[2J[bold]b, with probability 1" in text
    assert '{"device":"phone"}' in text
    assert "example.com" not in text
    assert "1 decision since 20" in text


def test_a_closed_window_shows_its_outcome_and_the_reward_that_was_refused(run):
    found = run("explain", "headline", "--id", 0, "--json")
    [it] = found["decisions"]
    assert (it["item"], it["window"], it["reward"]) == ("story", "closed", 1)
    assert [sent.get("refused") for sent in found["rewards_sent"]] == [None, "out_of_range"]
    [letter] = found["dead_letters"]
    assert "payload_base64" not in letter


def test_a_units_latest_decisions_are_shown(run):
    found = run("explain", "headline", "--unit", "ann", "--limit", 4, "--json")
    assert (len(found["decisions"]), found["contexts"], found["cut"]) == (4, 30, ["decisions"])


def test_a_ranking_shows_each_positions_reward(run):
    text = run("explain", "shelf", "--id", 0)
    rewards = {line.split()[1]: line.split()[-1] for line in text.splitlines() if ". sku" in line}
    assert rewards == {"sku-0,": "0", "sku-1,": "1"}
    assert 'sku-1 has {"price": 1}' in text


def test_a_local_decision_shows_the_reward_that_its_unit_earned(run):
    def credited():
        found = run("explain", "coupon", "--id", "c", "--json")
        return found["decisions"][0]["joined"] and found

    found = wait_for(credited, "the order to be credited")
    [it], [sent] = found["decisions"], found["rewards_sent"]
    assert (it["local"], it["joined"][0]["reward"], sent["unit"]) == (True, 40, "ann")


def test_a_unit_with_no_decision_shows_why(run):
    text = run("explain", "plain", "--unit", "bob")
    assert "0 decisions" in text
    assert "no_eligible_arm" in text
    assert "Its context was sent" in text


def test_the_search_goes_back_no_further_than_since(run):
    text = run("explain", "plain", "--id", "p", "--since", "1ms")
    assert "0 decisions" in text
    assert "Try an earlier --since" in text
    assert "1 decision since 2020-01-02" in run(
        "explain", "plain", "--id", "p", "--since", "2020-01-02"
    )


def test_a_terminal_gets_a_progress_bar(run, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert "(6 of 6)" in run("explain", "shelf", "--id", 1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["plain"], "give either --id ID or --unit UNIT"),
        (["plain", "--id", "p", "--unit", "ann"], "give either"),
        (["plan", "--id", "p"], "did you mean 'plain'"),
        (["plain", "--id", "p", "--since", "2999-01-01"], "is in the future"),
    ],
)
def test_a_mistake_is_one_line(run, arguments, cause):
    [line] = run("explain", *arguments, status=1).splitlines()
    assert cause in line


@pytest.mark.parametrize(("name", "rows"), [("headline", 30), ("shelf", 60)])
def test_the_topic_is_evaluated_and_teaches_another_experiment_once(run, played, name, rows):
    valued = run("evaluate", "outcomes", "--experiment", name, "--json")
    assert (valued["rows"], valued["logged"]) == (30, pytest.approx(1 / 30))
    assert valued["results"][-1]["policy"] == {30: "pooled-thompson", 60: "squarecb"}[rows]

    apply_experiments(played, {f"new-{name}": EXPERIMENTS[name]})
    command = "warm-start", f"new-{name}", "outcomes", "--experiment", name, "--wait", 100, "--json"
    first, again = run(*command), run(*command)
    assert (first["taught"], first["learned"]) == (rows, True)
    assert (again["taught"], again["left_out"]) == (0, {"taught before": rows})
