"""Write and read topics as an outsider would, with librdkafka, which the worker does not use."""

import contextlib
import json
import logging
from typing import NamedTuple

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
    OffsetSpec,
)

from testkit.waiting import PATIENCE, wait_for


class Record(NamedTuple):
    key: bytes | None
    value: bytes | None
    partition: int
    offset: int
    timestamp: int


def client_config(connection):
    # A logger keeps librdkafka's reports of a killed broker off stderr.
    quiet = {"logger": logging.getLogger("librdkafka"), "log_level": 0}
    return {"bootstrap.servers": connection.brokers, "reconnect.backoff.max.ms": 500, **quiet}


def admin(connection):
    """Keep the result in a variable while you wait for its futures."""
    return AdminClient(client_config(connection))


def producer(connection, config=None):
    """An idempotent producer that places keys as Java does, unless `config` says otherwise."""
    ours = {"enable.idempotence": True, "partitioner": "murmur2_random", "linger.ms": 5}
    return Producer({**client_config(connection), **ours, **(config or {})})


def send(connection, topic, events, *, config=None, keyed=True, **fields):
    """Send events and wait for the broker. A dict goes as JSON under its id; bytes go as they are.

    `fields` are those of `Producer.produce`, such as `partition` and `timestamp`.
    """
    sender, errors = producer(connection, config), []
    for event in events:
        is_json = isinstance(event, dict)
        value = json.dumps(event).encode() if is_json else event
        key = str(event["id"]) if is_json and keyed and "id" in event else None
        sender.produce(topic, value, key, on_delivery=lambda e, _: e and errors.append(e), **fields)
        if len(sender) > 50_000:
            sender.flush(PATIENCE)
    if sender.flush(PATIENCE) or errors:
        raise RuntimeError(f"not everything reached {topic}: {errors[:1]}")


@contextlib.contextmanager
def held_back(connection, topic, partition):
    """Hide what is sent to a partition meanwhile, behind a transaction that is then aborted.

    Readers cannot get past it, so this also keeps every window open if the topic is `rewards`.
    """
    config = {"transactional.id": f"{topic}.held", "transaction.timeout.ms": 600_000}
    blocker = producer(connection, config)
    blocker.init_transactions(PATIENCE)
    blocker.begin_transaction()
    blocker.produce(topic, b"never committed", b"held", partition=partition)
    blocker.flush(PATIENCE)
    try:
        yield
    finally:
        blocker.abort_transaction(PATIENCE)


def partitions(connection, topic):
    """The topic's partitions, by number. Each has its `leader` and its `isrs`."""
    client = admin(connection)

    def ask():
        with contextlib.suppress(KafkaException):
            return client.list_topics(topic, 10).topics[topic].partitions

    return wait_for(ask, f"the partitions of {topic}")


def end_offsets(connection, topic):
    """The high watermark of each partition. Markers and aborted records count."""
    client = admin(connection)
    asked = {TopicPartition(topic, p): OffsetSpec.latest() for p in partitions(connection, topic)}

    def ask():
        # Without a timeout, librdkafka waits a minute for a leader that has been killed.
        answers = client.list_offsets(
            asked, isolation_level=IsolationLevel.READ_UNCOMMITTED, request_timeout=5
        )
        # A partition has no leader for a moment after it is made, or after its broker dies.
        if not any(answer.exception() for answer in answers.values()):
            return {place.partition: answer.result().offset for place, answer in answers.items()}

    return wait_for(ask, f"the end of {topic}")


class Reader:
    """Follows a topic from its start, with read_committed. Use it in a `with` block."""

    def __init__(self, connection, topic, isolation="read_committed"):
        self.topic = topic
        self.events = []
        self._consumer = Consumer(
            {
                **client_config(connection),
                "group.id": "never-joined",
                "enable.auto.commit": False,
                "enable.partition.eof": True,
                "isolation.level": isolation,
                # It also bounds what one compressed batch may expand to.
                "receive.message.max.bytes": 2**30,
                "fetch.wait.max.ms": 50,
                "fetch.queue.backoff.ms": 10,
                "fetch.error.backoff.ms": 100,
            }
        )
        numbers = list(partitions(connection, topic))
        self._consumer.assign([TopicPartition(topic, p, OFFSET_BEGINNING) for p in numbers])
        self._unfinished = set(numbers)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._consumer.close()

    def poll(self, timeout=0.05):
        """The Records that have arrived since the last call."""
        records = []
        for message in self._consumer.consume(10_000, timeout):
            if not (error := message.error()):
                place = message.partition(), message.offset(), message.timestamp()[1]
                records.append(Record(message.key(), message.value(), *place))
            elif error.code() == KafkaError._PARTITION_EOF:
                self._unfinished.discard(message.partition())
            elif error.fatal():
                raise KafkaException(error)
        return records

    def to_end(self):
        """Yield Records until each partition's end has been reached once."""
        while self._unfinished:
            yield from wait_for(self._progress, f"the end of {self.topic}", every=0)[0]

    def _progress(self):
        records = self.poll()
        return (records,) if records or not self._unfinished else None

    def wait(self, count, **fields):
        """Wait for `count` JSON events with these fields, and return all such events so far."""

        def matching():
            return [event for event in self.events if fields.items() <= event.items()]

        def enough():
            self.events += [json.loads(record.value) for record in self.poll()]
            return len(matching()) >= count

        wait_for(enough, lambda: f"{count} of {fields} in {self.topic}, not {len(matching())}")
        return matching()


def records(connection, topic, isolation="read_committed"):
    """Yield every Record that the topic holds now."""
    with Reader(connection, topic, isolation) as reader:
        yield from reader.to_end()


def read(connection, topic, /, at_least=0, **fields):
    """The topic's JSON events that have these fields, once there are `at_least` so many."""
    with Reader(connection, topic) as reader:
        reader.events += [json.loads(record.value) for record in reader.to_end()]
        return reader.wait(at_least, **fields)


def configure(connection, topic, settings):
    """Change some of a topic's settings."""
    client = admin(connection)
    changes = [
        ConfigEntry(name, str(value), incremental_operation=AlterConfigOpType.SET)
        for name, value in settings.items()
    ]
    resource = ConfigResource("topic", topic, incremental_configs=changes)
    client.incremental_alter_configs([resource])[resource].result()

    def has_spread():
        entries = client.describe_configs([resource])[resource].result()
        return all(entries[change.name].value == change.value for change in changes)

    wait_for(has_spread, f"the settings of {topic}")


def grow(connection, topic, count):
    """Add partitions, up to `count`."""
    client = admin(connection)
    client.create_partitions([NewPartitions(topic, count)])[topic].result()
    wait_for(lambda: len(end_offsets(connection, topic)) == count, f"the partitions of {topic}")


def names(connection):
    """All topics. Asking so creates none."""
    return set(admin(connection).list_topics(timeout=PATIENCE).topics)


def delete(connection, topic):
    client = admin(connection)
    client.delete_topics([topic])[topic].result()
    wait_for(lambda: topic not in names(connection), f"{topic} to be gone")


def remake(connection, topic, partitions):
    """Delete a topic and make it again, with the broker's default settings."""
    delete(connection, topic)
    create(connection, topic, partitions)


def create(connection, topic, partitions):
    client = admin(connection)
    new = [NewTopic(topic, partitions)]
    wait_for(lambda: not client.create_topics(new)[topic].exception(), f"{topic} to be made")
    end_offsets(connection, topic)
