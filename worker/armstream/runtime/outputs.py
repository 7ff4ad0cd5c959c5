"""A slot's output: which partition each of a step's records goes to."""

from collections import defaultdict

from armstream.engine.budget import Budget
from armstream.engine.outbox import Outbox
from armstream.formats.records import Write
from armstream.runtime.transport import Partition, Transport
from armstream_schemas import Topics, slot_of


def by_partition(out: Outbox, topics: Topics, transport: Transport) -> dict[Partition, list[Write]]:
    records: defaultdict[Partition, list[Write]] = defaultdict(list)
    for topic, writes in (topics.decisions, out.decisions), (topics.outcomes, out.outcomes):
        count = len(transport.partitions(topic))
        # Then all keys of one slot hash to one partition.
        if out.slots % count == 0:
            records[topic, out.slot % count] = writes
            continue
        for write in writes:
            records[topic, slot_of(write[0] or b"", count)].append(write)
    count = len(transport.partitions(topics.dead_letters))
    records[topics.dead_letters, out.slot % count] = out.dead_letters
    records[topics.state, out.slot] = out.state
    records[topics.policies, out.slot] = out.policies
    for topic, by_slot in (topics.relay, out.relayed()), (topics.updates, out.updates()):
        records |= {(topic, slot): writes for slot, writes in by_slot.items()}
    return {at: writes for at, writes in records.items() if writes}


def work_of(out: Outbox, taken: Budget) -> Budget:
    """How much of a budget a step used: on its input, or on closing windows and on snapshots."""
    written = sum([len(value) for _, value in out.outcomes + out.policies if value])
    return Budget(max(taken.rows, len(out.outcomes)), max(taken.size, written))
