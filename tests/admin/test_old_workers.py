import pytest
from confluent_kafka import Consumer

from armstream.admin import old_workers
from armstream.admin.registry import apply_experiments, conclude_experiment, read_experiments
from armstream_schemas import ArmstreamError, parse_experiment
from testkit.waiting import wait_for

AB = {"arms": ["a", "b"]}


@pytest.mark.parametrize(
    ("definition", "keys"),
    [
        (AB | {"features": {"x": ["y"]}, "positions": 1, "keep_features": "all"}, []),
        (AB, []),
        ({"arms": "any"}, ["arms: any"]),
        (AB | {"per_item": True, "holdout_group": "g"}, ["per_item", "holdout_group"]),
        (AB | {"positions": 2, "reward": {"by_unit": "last"}}, ["positions", "reward.by_unit"]),
        (AB | {"keep_features": "declared"}, ["keep_features"]),
        (AB | {"policy": "squarecb"}, ["policy: squarecb"]),
        ({"arms": [{"name": "a", "features": {}}]}, ["arms.features"]),
    ],
)
def test_the_keys_that_the_first_release_lacks_are_named(definition, keys):
    assert old_workers.new_keys(parse_experiment("e", definition)) == keys


@pytest.mark.kafka
def test_what_is_new_is_refused_only_while_an_old_worker_is_in_the_group(connection, monkeypatch):
    new = {"plain": AB, "stories": {"arms": "any"}}
    identity = {"group.id": f"{connection.prefix}.slots", "client.id": "armstream-0123456789ab"}
    old_worker = Consumer({"bootstrap.servers": connection.brokers, **identity})
    try:
        old_worker.subscribe([connection.topics.slots])
        wait_for(lambda: old_worker.poll(0.05) or old_worker.assignment(), "it to join")
        for dry_run in (True, False):
            with pytest.raises(ArmstreamError, match=r"stories \(arms: any\): .*0\.1\.0.*upgrade"):
                apply_experiments(connection, new, dry_run=dry_run)
        assert read_experiments(connection) == {}
        with monkeypatch.context() as patch:
            patch.delattr(old_workers, "has_old_worker")
            apply_experiments(connection, {"plain": AB})
            unchecked = connection.model_copy(update={"check_workers": False})
            assert len(apply_experiments(unchecked, new, dry_run=True)) == 2
        with pytest.raises(ArmstreamError, match=r"plain \(concluded\): .*0\.1\.0"):
            conclude_experiment(connection, "plain", "a")
    finally:
        old_worker.close()
    assert [it.action for it in apply_experiments(connection, new)] == ["unchanged", "create"]
