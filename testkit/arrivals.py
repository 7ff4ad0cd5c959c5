"""By when each record was in Kafka. The guarantees go by that, and not by its timestamp."""

import math
import threading
import time
from array import array
from bisect import bisect_right
from collections import defaultdict

from confluent_kafka import IsolationLevel, TopicPartition
from confluent_kafka.admin import OffsetSpec

from testkit import topics

_EVERY_SECONDS = 0.1


class Arrivals:
    """Notes where some topics end, ten times a second. It needs no help from their producers."""

    def __init__(self):
        # For each (topic, partition): its end offsets, and the times at which they were seen.
        self._seen = defaultdict(lambda: (array("q"), array("q")))
        self._over = threading.Event()

    def watch(self, connection, names):
        places = [
            TopicPartition(topic, partition)
            for topic in names
            for partition in topics.partitions(connection, topic)
        ]
        client = topics.admin(connection)
        threading.Thread(target=self._follow, args=(client, places), daemon=True).start()

    def stop(self):
        self._over.set()

    def note(self, topic, partition, end, now):
        ends, times = self._seen[topic, partition]
        if not ends or end > ends[-1]:
            times.append(now)
            ends.append(end)

    def of(self, topic, record):
        """The time at which the record was first seen to be there, or infinity."""
        ends, times = self._seen[topic, record.partition]
        index = bisect_right(ends, record.offset)
        return times[index] if index < len(ends) else math.inf

    def _follow(self, client, places):
        asked = dict.fromkeys(places, OffsetSpec.latest())
        while not self._over.wait(_EVERY_SECONDS):
            answers = client.list_offsets(
                asked, isolation_level=IsolationLevel.READ_UNCOMMITTED, request_timeout=2
            )
            for place, answer in answers.items():
                if not answer.exception():
                    now = math.ceil(time.time() * 1000)
                    self.note(place.topic, place.partition, answer.result().offset, now)
