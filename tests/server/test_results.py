"""The list of experiments over HTTP: its pages, and callers who leave. Kafka is not the point."""

import asyncio
import json

import pytest

from armstream.server import results
from armstream.server.errors import RequestError
from testkit.console import get_experiments, results_routes
from testkit.engine import Rig

NAMES = ["a", "a b&c", "b", "shop/é", "z"]


@pytest.fixture
def rig():
    rig = Rig(1)
    for name in reversed(NAMES):
        rig.apply(name, arms=["a", "b"])
    return rig


@pytest.fixture
def worked_out(monkeypatch):
    """The names whose status has been worked out, in order."""
    names, status_of = [], results.status_of

    def counting(name, *arguments):
        names.append(name)
        return status_of(name, *arguments)

    monkeypatch.setattr(results, "status_of", counting)
    return names


def listed(rig, **query):
    page = json.loads(asyncio.run(get_experiments(results_routes(rig), **query)).body)
    return [status["name"] for status in page["experiments"]], page.get("next")


def test_without_a_limit_the_list_is_whole(rig):
    assert listed(rig) == listed(rig, limit=5) == listed(rig, limit=10**15) == (NAMES, None)


def test_pages_have_each_experiment_once_and_work_out_no_other(rig, worked_out):
    assert listed(rig, limit=2) == (["a", "a b&c"], "a b&c")
    rig.delete("a b&c")
    assert listed(rig, limit=2, after="a b&c") == (["b", "shop/é"], "shop/é")
    assert listed(rig, limit=2, after="shop/é") == (["z"], None)
    assert worked_out == NAMES


@pytest.mark.parametrize("limit", ["0", "-1", "", "1.5", "many"])
def test_a_bad_limit_is_refused(rig, limit):
    with pytest.raises(RequestError) as refusal:
        listed(rig, limit=limit)
    assert (refusal.value.reason, refusal.value.detail[:10]) == ("malformed", "limit must")


@pytest.mark.parametrize("stays_for", [0, 2])
def test_the_work_ends_when_the_caller_leaves(rig, worked_out, stays_for):
    with pytest.raises(RequestError):
        listed(rig, has_left=lambda: len(worked_out) >= stays_for)
    assert worked_out == NAMES[:stays_for]


def test_a_whole_list_holds_up_no_other_reader(rig, worked_out):
    async def both():
        routes = results_routes(rig)
        await asyncio.gather(get_experiments(routes), get_experiments(routes, after="shop/é"))

    asyncio.run(both())
    assert worked_out[:3] == ["a", "z", "a b&c"]
