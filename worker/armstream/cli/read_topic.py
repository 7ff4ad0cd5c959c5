"""Read what a topic holds now, for the commands that look back."""

import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import accumulate
from typing import Any

from kafka import KafkaConsumer, TopicPartition
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from armstream_producers.kafka_clients import REQUEST_TIMEOUT_MS, explained, open_consumer
from armstream_schemas import ArmstreamError, Connection

Offsets = Mapping[TopicPartition, int]
# Longer than a dead worker's open transaction can hold a reader back.
_PATIENCE_SECONDS = 120
_RECORDS_A_TICK = 1_000


@contextmanager
def reading(connection: Connection) -> Iterator[KafkaConsumer]:
    with explained(connection), closing(open_consumer(connection, max_poll_records=5_000)) as it:
        yield it


def offsets_since(
    consumer: KafkaConsumer, partitions: Sequence[TopicPartition], since: int
) -> Offsets:
    """Where each partition's records from this time on begin."""
    ends = consumer.end_offsets(partitions)
    found = consumer.offsets_for_times(dict.fromkeys(partitions, max(since, 0)))
    return {it: found[it].offset if found.get(it) else ends[it] for it in partitions}


def records(consumer: KafkaConsumer, starts: Offsets, ends: Offsets) -> Iterator[Any]:
    """kafka-python's records between the offsets, a partition at a time."""
    for partition, start in starts.items():
        if start < ends[partition]:
            consumer.assign([partition])
            consumer.seek(partition, start)
            yield from _up_to(consumer, partition, ends[partition])


def _up_to(consumer: KafkaConsumer, partition: TopicPartition, end: int) -> Iterator[Any]:
    reached, since = -1, 0.0
    while (position := consumer.position(partition, REQUEST_TIMEOUT_MS) or 0) < end:
        if position > reached:
            reached, since = position, time.monotonic()
        elif time.monotonic() > since + _PATIENCE_SECONDS:
            raise ArmstreamError(f"timed out reading {partition.topic} at offset {position}")
        polled = consumer.poll(timeout_ms=100).get(partition, ())
        yield from (record for record in polled if record.offset < end)


def with_progress(
    found: Iterator[Any], starts: Offsets, ends: Offsets, title: str
) -> Generator[Any, None, None]:
    """Pass on `records` between these offsets, under a bar if standard error is a terminal."""
    console = Console(stderr=True)
    sizes = [max(ends[it] - start, 0) for it, start in starts.items()]
    # What to add to a record's offset for its place among them all.
    shifts = {
        it.partition: before - start
        for (it, start), before in zip(starts.items(), accumulate(sizes, initial=0), strict=False)
    }
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeRemainingColumn()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(title, total=sum(sizes))
        for number, record in enumerate(found):
            if number % _RECORDS_A_TICK == 0:
                bar.update(task, completed=shifts[record.partition] + record.offset)
            yield record
