"""The workers of one prefix, as a group."""

import math
import time

from confluent_kafka import ConsumerGroupTopicPartitions

from testkit import topics
from testkit.waiting import wait_for
from testkit.workers import Worker


class Fleet:
    """Starts `size` workers, and in a `with` block waits until they share the slots."""

    def __init__(self, connection, size=2, **settings):
        self.connection = connection
        self.slots = len(topics.partitions(connection, connection.topics.slots))
        self._settings = settings
        self.workers, self.former = [], []
        for _ in range(size):
            self.add()

    def __enter__(self):
        try:
            return self.settle()
        except BaseException as error:
            self.__exit__(type(error))
            raise

    def __exit__(self, error_type, *_):
        for worker in self.workers:
            worker.__exit__(error_type)

    def add(self):
        self.workers.append(Worker(self.connection, **self._settings))
        return self.workers[-1]

    def kill(self, worker):
        self._check_alive()
        self.retire(worker)

    def stop(self, worker):
        self._check_alive()
        if code := worker.stop():
            raise RuntimeError(f"SIGTERM ended a worker with {code}:\n{worker.log()[-4000:]}")
        self.retire(worker)

    def working(self):
        """How many slots each worker is working on."""
        self._check_alive()
        return [worker.metric("armstream_slots", state="working") for worker in self.workers]

    def settle(self):
        """Wait until every slot is worked on, and no worker has more than its share.

        Faust moves no more slots than that needs, so one of three workers may get none of four.
        """

        def is_settled():
            shares = self.working()
            return sum(shares) == self.slots and max(shares) <= math.ceil(self.slots / len(shares))

        wait_for(is_settled, lambda: f"the slots to be shared, not {self.working()}", every=0.25)
        return self

    def samples(self):
        return [sample for worker in self.workers for sample in worker.samples()]

    def metric(self, name, **labels):
        return sum(worker.metric(name, **labels) for worker in self.workers)

    def drain(self, timeout=240):
        """Wait until all input is read, every window is closed and the learners have caught up."""
        names = self.connection.topics

        def work_left():
            self.settle()
            gauges = "armstream_pending_decisions", "armstream_input_lag", "armstream_source_lag"
            left = {it: self.metric(it) for it in gauges}
            left |= {it: lag(self.connection, it) for it in (names.contexts, names.rewards)}
            return {what: amount for what, amount in left.items() if amount}

        def is_at_rest():
            written = [topics.end_offsets(self.connection, it) for it in names]
            if any(work_left() or time.sleep(1) for _ in range(2)):
                return False
            return written == [topics.end_offsets(self.connection, it) for it in names]

        wait_for(is_at_rest, lambda: f"rest: {work_left()}", timeout=timeout, every=0.5)

    def retire(self, worker):
        worker.close()
        self.workers.remove(worker)
        self.former.append(worker)

    def _check_alive(self):
        for worker in self.workers:
            if (code := worker.process.poll()) is not None:
                raise RuntimeError(f"a worker ended by itself, with {code}: {worker.log()[-4000:]}")


def lag(connection, topic):
    """The lag that a monitor sees for the group `<prefix>.worker`."""
    ends = topics.end_offsets(connection, topic)
    client = topics.admin(connection)
    group = ConsumerGroupTopicPartitions(f"{connection.prefix}.worker")
    [answer] = client.list_consumer_group_offsets([group]).values()
    places = answer.result().topic_partitions
    return sum(ends.values()) - sum(max(it.offset, 0) for it in places if it.topic == topic)
