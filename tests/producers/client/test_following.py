"""A local client reads `policies` in bulk, and only what its experiments need."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kafka.record.default_records import DefaultRecordBatchBuilder

from armstream.connect.batch_columns import keys_and_values
from armstream.decide.replica import Replica
from armstream.formats.records import Record
from armstream.formats.snapshots import Snapshot, item_record, part_key, split
from armstream_producers import Client
from armstream_producers.client.local import follower
from armstream_producers.client.local.bounded import BoundedSnapshots
from armstream_schemas import Connection, slot_of
from testkit import topics
from testkit.waiting import PATIENCE, wait_for

TOPICS = Connection().topics
FIRST_KEY = 10**17
BATCH_HEADER_BYTES = 61


def snapshot_record(name, lineage):
    [part] = split(Snapshot(lineage, 1, 0, 0, {}, b"", b""))
    return part_key(name, 0), part


def test_the_columns_of_a_batch_are_what_was_written():
    sizes = [None, 0, 1, 57, 58, 63, 64, 8_100, 8_192, 1_100_000]
    fields = [None if size is None else b"\xff" * size for size in sizes]
    written = [(key, value) for key in fields[:7] for value in fields]
    builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 2**30)
    for offset, (key, value) in enumerate(written):
        builder.append(offset * 50, 2**40 + (-99) ** (offset % 6), key, value, [("h", b"v")])
    keys, values = keys_and_values(bytes(builder.build()[BATCH_HEADER_BYTES:]))
    assert list(zip(keys, values, strict=True)) == [(key or b"", value) for key, value in written]
    assert keys_and_values(b"") == ([], [])


ITEM_KEY, ITEM_VALUE = item_record("e", "old", FIRST_KEY, b"row")
OTHER_KEYS = [item_record(*model, FIRST_KEY + 1, b"")[0] for model in [("e", "old"), ("f", "new")]]
SOME_KEYS = [ITEM_KEY, *OTHER_KEYS, ITEM_KEY[:-1] + b"x", ITEM_KEY[:-2] + b"/0", b"e/0", b""]
DAMAGED = [b"", b"\x01", ITEM_VALUE[1:], ITEM_VALUE[:-1], b"\x02" + ITEM_VALUE[1:], ITEM_VALUE * 2]
SOME_VALUES = [ITEM_VALUE, item_record("", "", 0, b"other")[1], snapshot_record("e", "old")[1]]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(SOME_KEYS[:2]) | st.sampled_from(SOME_KEYS),
            st.sampled_from([*SOME_VALUES, None]) | st.sampled_from(DAMAGED),
        )
    )
)
def test_reading_in_bulk_gives_what_reading_one_by_one_does(records):
    bulk, single = Replica(TOPICS), Replica(TOPICS)
    names = bulk.apply_policies([key for key, _ in records], [value for _, value in records])
    named = {single.apply(Record(TOPICS.policies, 0, 0, 0, *record)) for record in records}
    assert names == set(filter(None, named))
    assert bulk.snapshots.items == single.snapshots.items
    assert bulk.snapshots.latest.keys() == single.snapshots.latest.keys()


def test_a_model_keeps_its_items_while_those_of_its_successor_arrive():
    snapshots = BoundedSnapshots(room=2_000)
    for key in range(5):
        for lineage in ("old", "new"):
            snapshots.apply_items("e", lineage, {key: b"row"})
    snapshots.apply(*snapshot_record("e", "old"))
    assert len(snapshots.of("e", "old").items) == 5
    snapshots.apply_items("e", "new", dict.fromkeys(range(15), b"row"))
    assert snapshots.of("e", "old").items is None
    snapshots.apply(*snapshot_record("e", "new"))
    assert len(snapshots.of("e", "new").items) == 15


@pytest.mark.kafka
def test_a_client_with_a_list_reads_only_the_committed_batches_of_its_own(connection, monkeypatch):
    slots = len(topics.partitions(connection, connection.topics.policies))
    slot_by_name = {name: slot_of(name.encode(), slots) for name in map("e{}".format, range(30))}
    own, *others = slot_by_name
    beside = next(name for name in others if slot_by_name[name] == slot_by_name[own])
    apart = next(name for name in others if slot_by_name[name] != slot_by_name[own])
    writer = topics.producer(connection, {"transactional.id": connection.prefix})
    writer.init_transactions(PATIENCE)

    def write(name, key, end):
        writer.begin_transaction()
        key, value = item_record(name, "old", FIRST_KEY + key, b"row")
        writer.produce(connection.topics.policies, value, key, partition=slot_by_name[name])
        writer.flush(PATIENCE)
        end(PATIENCE)

    write(own, 0, writer.abort_transaction)
    for name in (own, beside, apart):
        write(name, 1, writer.commit_transaction)
    decoded = []

    def noting(bodies):
        keys, values = keys_and_values(bodies)
        decoded.extend(keys)
        return keys, values

    monkeypatch.setattr(follower, "keys_and_values", noting)
    with Client(connection, local=[own]) as client:
        wait_for(lambda: decoded, "the committed item")
        fetched = client._core.local_state.offsets
    assert decoded == [item_record(own, "old", FIRST_KEY + 1, b"")[0]]
    policies = [partition for topic, partition in fetched if topic == connection.topics.policies]
    assert policies == [slot_by_name[own]]
