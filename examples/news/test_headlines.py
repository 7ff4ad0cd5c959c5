import asyncio
from pathlib import Path

import pytest
from headlines import pick_headlines, report_click

from armstream_producers import AsyncClient

STORIES = {"storm": ["Storm hits coast", "Is the coast safe?"], "cup": ["We won", "At last"]}


@pytest.fixture
def bandit():
    return AsyncClient.offline(Path(__file__).with_name("experiments.yaml"))


def test_each_story_gets_one_of_its_own_headlines(bandit):
    page = asyncio.run(pick_headlines(bandit, "ann", STORIES))
    assert [entry["story"] for entry in page] == ["storm", "cup"]
    assert all(entry["headline"] in STORIES[entry["story"]] for entry in page)


def test_a_click_rewards_the_decision_for_its_story(bandit):
    _, cup = asyncio.run(pick_headlines(bandit, "ann", STORIES))
    asyncio.run(report_click(bandit, cup["link"].removeprefix("/click/")))

    [reward] = bandit.rewards
    [clicked] = [decision for decision in bandit.decisions if decision.id == reward.id]
    assert (clicked.item, clicked.arm, reward.reward) == ("cup", cup["headline"], 1)
