"""What a local client pays to start, with many items on `policies`.

    python -m benchmarks.local_start [--items 1000000] [--runs 3]

Each start is a new process, and is measured from after its imports until its first decision: the
CPU of all its threads, and the growth of its memory. The records are written as a worker writes
them, in transactions of 2,000 items. The other two clients list only a plain experiment, whose
model is on the same partition as the items, or on another.
"""

import argparse
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import count
from statistics import median

from armstream.admin.experiments import apply_experiments, read_experiments
from armstream.decide.catalog import Entry
from armstream.formats.snapshots import item_record
from armstream.policies.items.rows import item_keys
from armstream_producers import Client
from armstream_schemas import slot_of
from benchmarks.estimates.tables import head, row
from benchmarks.items.cost import ARMS, filled
from benchmarks.speed.usage import resident_bytes
from testkit.kafka import Cluster
from testkit.topics import producer
from testkit.waiting import PATIENCE

NAME, SLOTS = "products", 4
SLOT = slot_of(NAME.encode(), SLOTS)
IN_A_TRANSACTION = 2_000
# The target is for this many items.
TARGET_ITEMS, TARGET_SECONDS = 1_000_000, 3


def plain_name(is_beside_the_items):
    names = (f"plain-{number}" for number in count())
    return next(n for n in names if (slot_of(n.encode(), SLOTS) == SLOT) == is_beside_the_items)


def stock(connection, items):
    """Learning every item would take a minute, so the rows of one transaction serve for all."""
    entry = Entry.of(NAME, read_experiments(connection)[NAME])
    *learned, snapshot = filled(entry, IN_A_TRANSACTION, time.time_ns() // 1_000_000)
    sender = producer(connection, {"transactional.id": connection.prefix, "linger.ms": 20})
    sender.init_transactions(PATIENCE)
    for first in range(0, items, IN_A_TRANSACTION):
        names = [f"sku-{number}" for number in range(first, min(first + IN_A_TRANSACTION, items))]
        records = [
            (item_record(NAME, entry.terms.lineage, key, b"")[0], value)
            for key, (_, value) in zip(item_keys(names), learned, strict=False)
        ]
        sender.begin_transaction()
        for key, value in [*records, snapshot]:
            sender.produce(connection.topics.policies, value, key, partition=SLOT)
        sender.commit_transaction(PATIENCE)


def start(connection, name):
    """The CPU seconds, the seconds, the MiB that memory grew by, and the items that were read."""
    memory, cpu, clock = resident_bytes(os.getpid()), time.process_time(), time.monotonic()
    with Client(connection, local=[name]) as client:
        client.decide(name, item="sku-0", timeout=0)
        seconds = time.process_time() - cpu, time.monotonic() - clock
        items = sum(len(snapshot.items or ()) for snapshot in client.state().snapshots.values())
        return *seconds, (resident_bytes(os.getpid()) - memory) / 2**20, items


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--items", type=int, default=TARGET_ITEMS)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    listed = {
        "The experiment with the items": NAME,
        "Another, on the same partition": plain_name(True),
        "Another, on another partition": plain_name(False),
    }
    spawning = multiprocessing.get_context("spawn")
    with Cluster() as cluster, ProcessPoolExecutor(1, spawning, max_tasks_per_child=1) as fresh:
        connection = cluster.connection(SLOTS)
        experiments = {name: {"arms": ARMS, "per_item": name == NAME} for name in listed.values()}
        apply_experiments(connection, experiments)
        stock(connection, options.items)
        head("`local` lists", "CPU s", "Seconds", "Memory grew, MiB", "Items held", "Target, CPU s")
        for label, name in listed.items():
            runs = [fresh.submit(start, connection, name).result() for _ in range(options.runs)]
            cpu, seconds, memory, items = map(median, zip(*runs, strict=True))
            target = ""
            if name == NAME and options.items == TARGET_ITEMS:
                is_met = cpu <= TARGET_SECONDS and items == TARGET_ITEMS
                target = f"at most {TARGET_SECONDS}: {'met' if is_met else '**missed**'}"
            row(label, f"{cpu:.2f}", f"{seconds:.1f}", f"{memory:.0f}", f"{items:,.0f}", target)


if __name__ == "__main__":
    main()
