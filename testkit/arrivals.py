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
_LONGEST_ALLOWANCE_MS = 20_000


class Arrivals:
    """Notes where some topics end, ten times a second. It needs no help from their producers."""

    def __init__(self):
        # For each (topic, partition): its end offsets, and the times at which they were seen.
        self._seen = defaultdict(lambda: (array("q"), array("q")))
        self._over = threading.Event()
        self._outage_began, self._allowed_until = None, 0
        self._own_topics = ()

    def watch(self, connection, sources):
        self._own_topics = connection.topics.contexts, connection.topics.rewards
        places = [
            TopicPartition(topic, partition)
            for topic in (*self._own_topics, *sources)
            for partition in topics.partitions(connection, topic)
        ]
        threading.Thread(target=self._follow, args=(connection, places), daemon=True).start()

    def stop(self):
        self._over.set()

    def begin_outage(self):
        """Note that every broker is down.

        When Kafka returns, applications get as long as it was away, up to 20 s. What they deliver
        in the first quarter of that counts as having arrived now. The rest is left as a margin,
        since the workers may notice the return before we do.
        """
        self._outage_began, self._allowed_until = _now(), None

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

    def _follow(self, connection, places):
        client, asked = topics.admin(connection), dict.fromkeys(places, OffsetSpec.latest())
        while not self._over.wait(_EVERY_SECONDS):
            asked_at = _now()
            answers = client.list_offsets(
                asked, isolation_level=IsolationLevel.READ_UNCOMMITTED, request_timeout=2
            )
            for place, answer in answers.items():
                if not answer.exception():
                    arrived = self._time_of_arrival(place.topic, asked_at)
                    self.note(place.topic, place.partition, answer.result().offset, arrived)
            if any(answer.exception() for answer in answers.values()):
                # After brokers restart, a client can go on failing for many minutes. All records
                # of that time would then seem to have arrived as the outage ended.
                client = topics.admin(connection)

    def _time_of_arrival(self, topic, asked_at):
        now, began = _now(), self._outage_began
        if began is None or asked_at <= began or topic not in self._own_topics:
            return now
        if self._allowed_until is None:
            self._allowed_until = now + min(now - began, _LONGEST_ALLOWANCE_MS) / 4
        return began if now < self._allowed_until else now


def _now():
    return math.ceil(time.time() * 1000)
