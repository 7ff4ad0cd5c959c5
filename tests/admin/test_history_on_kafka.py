"""The history outlives a real broker's compaction, and a delete."""

import json

import pytest

from armstream.admin.experiments import read_experiments
from testkit import topics
from testkit.waiting import wait_for
from tests.cli.test_conclude_and_export import run

pytestmark = pytest.mark.kafka


def test_a_deleted_experiment_comes_back_from_a_compacted_topic(connection, tmp_path):
    topic, file = connection.topics.experiments, tmp_path / "experiments.yaml"
    for holdout in (0.1, 0.2):
        file.write_text(f"experiments: {{e: {{arms: [a, b], holdout: {holdout}}}}}")
        run(connection, "apply", file, "--author", "ada", "--message", f"hold out {holdout}")
    run(connection, "delete", "e")
    before = json.loads(run(connection, "history", "e", "--json"))
    assert [(entry["action"], entry["message"]) for entry in before["history"]] == [
        ("delete", None),
        ("update", "hold out 0.2"),
        ("create", "hold out 0.1"),
    ]

    eager = {"segment.ms": 100, "min.cleanable.dirty.ratio": 0.0, "delete.retention.ms": 0}
    topics.configure(connection, topic, eager)
    producer = topics.producer(connection)

    def only_the_history_is_left():
        # A segment is closed, and so can be compacted, only when another record comes.
        producer.produce(topic, b"", b"\xfffiller")
        assert producer.flush(60) == 0
        keys = [record.key for record in topics.records(connection, topic)]
        return [key for key in keys if key != b"\xfffiller"] == [b"\xffhistory/e"]

    wait_for(only_the_history_is_left, "compaction", every=0.5)
    assert json.loads(run(connection, "history", "e", "--json")) == before
    file.write_text(run(connection, "export", "e", "--version", 1))
    run(connection, "apply", file)
    assert read_experiments(connection)["e"].holdout == 0.1
    assert run(connection, "history", "e").startswith("version 4, ")
