"""A guard's stop and its end, as workers, clients and commands see them."""

import json

import pytest

from armstream.admin.experiments import apply_experiments
from armstream_producers import Client
from testkit.guard import GUARDED, do_harm
from testkit.waiting import PATIENCE, wait_for
from testkit.workers import Worker
from tests.cli.test_conclude_and_export import run

pytestmark = pytest.mark.kafka


def test_a_stop_reaches_everyone_and_lasts_until_it_is_resumed(connection):
    apply_experiments(connection, {"e": GUARDED})
    with Client(connection, local=True) as local, Client(connection) as remote:

        def paused():
            answers = (client.decide("e", timeout=PATIENCE) for client in (local, remote))
            return {decision.reason == "paused" for decision in answers}

        with Worker(connection):
            do_harm(local, "e")
            wait_for(lambda: local.state().experiments["e"].stops, "the guard")
            wait_for(lambda: paused() == {True}, "the baseline")
        apply_experiments(connection, {"e": GUARDED | {"min_exploration": 0.1}})
        with Worker(connection) as worker:
            assert paused() == {True}
            wait_for(lambda: worker.metric("armstream_guard_stopped", metric="refund"), "the gauge")
            assert "The guard on refund stopped it" in run(connection, "history", "e")
            assert "STOPPED by the guard on refund" in run(connection, "status", "e")
            concluded = json.loads(run(connection, "conclude", "e", "--winner", "coupon", "--json"))
            stop, worse = concluded["warnings"]
            assert "armstream resume e" in stop
            assert "refund is surely worse" in worse
            assert "still paused" in run(connection, "conclude", "e", "--reopen")
            assert "the guard on refund starts afresh" in run(connection, "resume", "e")
            wait_for(lambda: paused() == {False}, "the policy")
            assert "no guard has stopped it" in run(connection, "resume", "e")
    run(connection, "delete", "e")
    history = json.loads(run(connection, "history", "e", "--json"))["history"]
    actions = [revision["action"] for revision in reversed(history)]
    assert actions == ["create", "stop", "update", "conclude", "reopen", "resume", "delete"]
