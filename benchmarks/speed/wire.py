"""Write input and read output with librdkafka, cheaply enough to leave the cores to others."""

import time

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, TopicPartition

from benchmarks.speed.audit import WrongOutput
from testkit.topics import client_config, partitions, producer
from testkit.waiting import PATIENCE


class Gate:
    """Writes records in an open transaction, so that they all appear at the moment of `open`."""

    def __init__(self, connection, topic):
        self._topic = topic
        self._producer = producer(
            connection,
            {
                "transactional.id": f"{topic}.gate",
                "transaction.timeout.ms": 900_000,
                "queue.buffering.max.messages": 0,
                "retry.backoff.ms": 10,
                # What Java's producer sends in a batch. Huge batches would flatter every reader.
                "batch.size": 16_384,
            },
        )
        self._producer.init_transactions(PATIENCE)
        self._producer.list_topics(topic, PATIENCE)

    def load(self, keys, value_at, time_at=lambda at: 0):
        """A time of 0 means now."""
        self._producer.begin_transaction()
        produce, topic = self._producer.produce, self._topic
        for at, key in enumerate(keys):
            produce(topic, value_at(at), key, timestamp=time_at(at))
        self._producer.flush(PATIENCE)

    def open(self):
        self._producer.commit_transaction(PATIENCE)


class Tap:
    """Reads one of a contestant's topics as its users would, with read_committed."""

    def __init__(self, contestant, topic):
        self._contestant, self._topic = contestant, topic
        self._consumer = Consumer(
            {
                **client_config(contestant.connection),
                "group.id": "never-joined",
                "enable.auto.commit": False,
                "isolation.level": "read_committed",
                "fetch.queue.backoff.ms": 10,
            }
        )
        numbers = partitions(contestant.connection, topic)
        self._consumer.assign([TopicPartition(topic, p, OFFSET_BEGINNING) for p in numbers])

    def take(self, count):
        """The next `count` values."""
        values = []
        while len(values) < count:
            wanted = min(count - len(values), 20_000)
            values += map(_value, self._wait(self._consumer.consume, wanted, 0.2))
        return values

    def next(self):
        """The next message, as soon as it is there."""
        message = self._wait(self._consumer.poll, 1.0)
        _value(message)
        return message

    def check_drained(self):
        if (message := self._consumer.poll(0.2)) is not None:
            raise WrongOutput(f"a record too many in {self._topic}: {_value(message)[:300]}")

    def close(self):
        self._consumer.close()

    def _wait(self, read, *arguments):
        deadline = time.monotonic() + PATIENCE
        while not (result := read(*arguments)):
            if self._contestant.process.poll() is not None:
                raise WrongOutput(f"it ended with {self._contestant.process.returncode}")
            if time.monotonic() > deadline:
                raise WrongOutput(f"records are missing from {self._topic}")
        return result


def _value(message):
    if message.error():
        raise KafkaException(message.error())
    return message.value()
