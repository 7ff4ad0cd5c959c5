import pytest

from armstream_schemas import Connection
from armstream_schemas.topic_layout import FoundTopic, configs_for, partitions_for, problems

TOPICS = Connection(prefix="p").topics
AS_CREATED = {
    name: FoundTopic(partitions_for(role, 4), configs_for(role))
    for role, name in TOPICS._asdict().items()
}


@pytest.mark.parametrize(
    "changed",
    [
        {},
        {"p.contexts": FoundTopic(31, {"cleanup.policy": "compact", "max.message.bytes": "999"})},
        {"p.state": FoundTopic(4, {})},
        {"p.experiments": FoundTopic(4, {"cleanup.policy": "compact"})},
    ],
)
def test_a_fit_layout_has_no_problem(changed):
    assert problems(TOPICS, AS_CREATED | changed) == []


@pytest.mark.parametrize(
    ("name", "found", "cause"),
    [
        ("p.state", FoundTopic(4, {"cleanup.policy": "compact,delete"}), "set it to compact"),
        ("p.experiments", FoundTopic(1, {"cleanup.policy": "delete"}), "set it to compact"),
        ("p.updates", FoundTopic(4, {"cleanup.policy": "compact"}), "set it to delete"),
        ("p.policies", FoundTopic(4, {"max.message.bytes": "65536"}), "too small"),
        ("p.relay", FoundTopic(6, {}), "6 partitions, but there are 4 slots"),
        ("p.slots", FoundTopic(6, {}), "6 partitions, but there are 4 slots"),
        ("p.outcomes", None, "run `armstream topics`"),
    ],
)
def test_a_problem_names_its_topic_and_its_cure(name, found, cause):
    layout = {key: it for key, it in (AS_CREATED | {name: found}).items() if it}
    [problem] = problems(TOPICS, layout)
    assert name in problem
    assert cause in problem


def test_one_topic_cannot_serve_two_purposes():
    [problem] = problems(TOPICS._replace(decisions="p.contexts"), AS_CREATED)
    assert "p.contexts is named for two purposes" in problem
