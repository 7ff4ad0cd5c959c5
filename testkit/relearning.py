"""The command of a relearning against a `Rig`, in steps, so that a test can interrupt it."""

import msgspec
from msgspec.structs import replace

from armstream.decide.catalog import Entry
from armstream.engine.relearn.handover import handovers
from armstream.engine.relearn.successor import Successor
from armstream.formats.experiments import RELEARNING_KEY
from armstream.formats.stored import pack, unpack
from armstream.formats.updates import read_update
from armstream.results.books.ledger import Ledger
from armstream_schemas import slot_of


def relearning(rig, after, name="e", *, expired=0, is_incomplete=False):
    """Yields wherever the command could wait or die. Kafka has lost the first `expired` outcomes.

    It gives up, as the command does, if the experiment is changed meanwhile.
    """
    before, key = rig.catalog.entries[name], name.encode()
    live = rig.snapshots.of(name, before.terms.lineage)
    ledger = unpack(live.ledger, Ledger) if live else Ledger()
    successor = Successor.begin(before, Entry.of(name, after), ledger)
    successor.succession.correction.is_incomplete = is_incomplete
    read = len(rig.outcome_records)
    successor.teach(rig.outcome_records[expired:])
    yield

    if rig.catalog.entries[name].experiment != before.experiment:
        return
    slot = slot_of(key, rig.count)
    updates, time = rig.logs["updates", slot], max(rig.now, before.experiment.relearned + 1)
    time, seen = max(time, rig.announced + 1), len(updates)
    rig.announced = time
    rig.catalog.apply(RELEARNING_KEY + key, str(time).encode())
    shards = set(range(rig.count))
    while shards:
        yield
        if rig.catalog.relearnings.get(name) != time:
            return
        for update in map(read_update, (record.value for record in updates[seen:])):
            if getattr(update, "relearning", 0) == time:
                shards.discard(update.shard)
        seen = len(updates)
    yield

    successor.teach(rig.outcome_records[read:], may_be_parked=True)
    entry = Entry.of(name, replace(after, relearned=time))
    for handover in handovers(before, time, *successor.standby(entry, live, rig.now)):
        yield
        rig.send("updates", pack(handover), partition=slot)
    while rig.catalog.relearnings.get(name) == time:
        if rig.snapshots.of(name, entry.terms.lineage):
            assert rig.catalog.apply(key, msgspec.json.encode(entry.experiment)) is None
        yield


def relearn(rig, after, name="e", **options):
    """Run the command to its end, with the slots keeping up."""
    for _ in relearning(rig, after, name, **options):
        rig.run()
    rig.run(1_000)
