"""An experiment's history over HTTP."""

import json
from urllib.parse import quote

import pytest

from tests.cli.test_conclude_and_export import run

pytestmark = pytest.mark.kafka


def test_it_answers_what_the_command_prints_to_those_who_may_read(site):
    path = f"/v1/history/{quote('shop/é price', safe='')}"
    answer = site.get(path).json()
    assert answer == json.loads(run(site.connection, "history", "shop/é price", "--json"))
    assert answer["history"][-1]["action"] == "create"
    assert site.server.call(path).json()["reason"] == "unauthorized"
    assert site.get("/v1/history/nothing").json()["reason"] == "unknown_experiment"
