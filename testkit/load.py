"""Steady, untidy input for the fault run, sent in the ways that users send it."""

import contextlib
import heapq
import itertools
import random
import threading
import time

import msgspec
from confluent_kafka import KafkaException

from armstream.decide.holdout import is_held_out
from armstream_producers import Client
from testkit import topics
from testkit.audit import REWARD_VALUES
from testkit.waiting import PATIENCE

WINDOW, GRACE = 3.0, 0.5
_SWING_SECONDS = 8
REWARD = {"window": "3s", "grace": "500ms", "combine": "sum", "range": [0, 21]}
EXPERIMENTS = {
    "plain": {"arms": ["a", "b", "c"], "reward": REWARD},
    "contextual": {
        "arms": ["a", "b"],
        "features": {"x": {"min": 0, "max": 1}},
        "policy": "linucb",
        "reward": REWARD,
    },
    "sticky": {"arms": ["a", "b", "c"], "policy": "ucb", "lock": "2s", "reward": REWARD},
}
# Its rewards come as the metric `sales`. Only the policy's units complain, which stops it.
GUARDED = {
    "arms": [{"name": "a", "min_share": 0.3}, {"name": "b", "max_share": 0.6}],
    "holdout": 0.5,
    "reward": REWARD,
    "metrics": {
        "sales": {"weight": 1, "at_most": 3},
        "complaints": {"better": "lower", "guard": 0.1},
    },
}
*REAL_VALUES, _ABORTED_VALUE = REWARD_VALUES
_BAD_VALUES = (b"", b"\xff\xfe", b"[1]", b'{"id": "x", "experiment": "no-such"}')


class Load:
    """Sends `rate` contexts a second, and their rewards. With `local`, clients decide a quarter.

    `served` has the arms that those clients got for each (experiment, id), in order.
    """

    def __init__(self, connection, rate, seed=0, local=False):
        self.acknowledged, self.served = {}, {}
        share = rate / (4 if local else 3)
        self._lanes = [
            kind(f"{name}-{seed}", connection, share, config, self.acknowledged)
            for kind, name, config in (
                (Lane, "java", {}),
                (Lane, "crc32", {"partitioner": "consistent_random"}),
                (TransactionalLane, "transactional", {"transaction.timeout.ms": 10_000}),
            )
        ]
        if local:
            self._lanes.insert(0, LocalLane(f"local-{seed}", connection, share, self.served))

    def add(self, lanes):
        self._lanes[:0] = lanes

    def start(self):
        for lane in self._lanes:
            lane.start()

    def finish(self):
        """Make no more contexts, and send the rewards that are still due."""
        for lane in self._lanes:
            lane.finishing = True
        for lane in self._lanes:
            lane.join(PATIENCE)
            if not lane.finished:
                raise RuntimeError(f"the {lane.name} input was not sent to its end")

    def stop(self):
        for lane in self._lanes:
            lane.stopped = True

    @property
    def contexts(self):
        return sum(lane.contexts for lane in self._lanes)

    @property
    def aborts(self):
        return self._lanes[-1].aborts


class Lane(threading.Thread):
    TICK = 0.02
    NAMES = tuple(EXPERIMENTS)

    def __init__(self, name, connection, rate, config, acknowledged):
        super().__init__(name=name, daemon=True)
        self.contexts = 0
        self.finishing = self.finished = self.stopped = False
        self._connection, self._topics = connection, connection.topics
        self._rate, self._config, self._acknowledged = rate, config, acknowledged
        self._random = random.Random(name)
        self._due, self._order = [], itertools.count()
        self._producer = None

    def run(self):
        started = time.time()
        while not self.stopped and (self._due or not self.finishing):
            now = time.time()
            while not self.finishing and self.contexts < (now - started) * self._rate:
                self._plan_round(now)
            batch = []
            while self._due and self._due[0][0] <= now:
                batch.append(heapq.heappop(self._due)[2:])
            self._send(batch)
            time.sleep(self.TICK)
        self.finished = self._producer is None or self.stopped or not self._producer.flush(PATIENCE)

    def _plan_round(self, now):
        chance = self._random.random
        self.contexts += 1
        name = self._random.choice(self.NAMES)
        about = {"id": f"{self.name}-{self.contexts}", "experiment": name}
        context = {**about, "features": {"x": round(chance(), 3)}, "unit": int(chance() * 500)}
        self._plan(now + 0.1, self._topics.contexts, context)
        if chance() < 0.02:
            self._plan(now + 0.1 + chance(), self._topics.contexts, context)
        # The rate of rewards swings, so that faults also meet models that have noticed a change.
        rate = 0.5 if now // _SWING_SECONDS % 2 else 0.2
        for value in REAL_VALUES:
            if chance() < rate:
                # Some come ahead of their context, and some after the window's end.
                when = now + chance() * (WINDOW + GRACE / 2)
                reward = {**about, **self._paying(value, context["unit"]), "reward_id": value}
                for _ in range(1 + (chance() < 0.03)):
                    self._plan(when, self._topics.rewards, reward)
        if chance() < 0.005:
            self._plan(now, self._random.choice(self._topics[:2]), self._random.choice(_BAD_VALUES))

    def _paying(self, value, unit):
        return {"reward": value}

    def _plan(self, when, topic, event):
        heapq.heappush(self._due, (when, next(self._order), topic, event))

    def _send(self, batch):
        if self._producer is None:
            self._producer = self._new_producer()
        for topic, event in batch:
            is_json = isinstance(event, dict)
            self._producer.produce(
                topic,
                msgspec.json.encode(event) if is_json else event,
                event.get("id") if is_json and self._random.random() < 0.9 else None,
                on_delivery=None if topic == self._topics.contexts else self._note_arrival,
            )
        self._producer.poll(0)

    def _new_producer(self, **config):
        roomy = {"queue.buffering.max.messages": 0, "sticky.partitioning.linger.ms": 0}
        return topics.producer(self._connection, {**roomy, **self._config, **config})

    def _note_arrival(self, error, message):
        now = int(time.time() * 1000) + 1
        if not error and now >= message.timestamp()[1] + GRACE * 1000:
            self._acknowledged[message.topic(), message.partition(), message.offset()] = now


class GuardedLane(Lane):
    """Sends to the experiment "guarded", which is GUARDED."""

    NAMES = ("guarded",)

    def _paying(self, value, unit):
        is_spared = is_held_out("guarded", str(unit), GUARDED["holdout"])
        return {"metrics": {"sales": value, "complaints": 0 if is_spared else 1}}


class TransactionalLane(Lane):
    """Commits each batch, and before some aborts a twin that would show in the audit."""

    TICK = 0.25
    aborts = 0

    def _new_producer(self):
        sender = super()._new_producer(**{"transactional.id": f"{self._topics.contexts}.input"})
        sender.init_transactions(PATIENCE)
        return sender

    def _send(self, batch):
        if self._random.random() < 0.3:
            twins = [(to, _twin(event)) for to, event in batch if isinstance(event, dict)]
            self.aborts += self._transact(twins, commit=False) and bool(twins)
        self._transact(batch, commit=True)

    def _transact(self, batch, commit):
        """A batch that fails is given up: the audit goes by what the topics hold."""
        sender, self._producer = self._producer, None
        with contextlib.suppress(KafkaException):
            self._producer = sender = self._new_producer() if sender is None else sender
            sender.begin_transaction()
            super()._send(batch)
            sender.flush(PATIENCE)
            (sender.commit_transaction if commit else sender.abort_transaction)(PATIENCE)
            return True
        self._producer = None
        return False


class LocalLane(Lane):
    """Two clients that decide in this process. Now and then one retries the other's id."""

    def __init__(self, name, connection, rate, served):
        super().__init__(name, connection, rate, {}, {})
        self._served = served

    def run(self):
        with (
            Client(self._connection, local=True) as one,
            Client(self._connection, local=True) as two,
        ):
            self._clients = one, two
            super().run()
            self.finished = False
            for client in self._clients if not self.stopped else ():
                client.flush(PATIENCE)
            self.finished = True

    def _plan_round(self, now):
        chance = self._random.random
        self.contexts += 1
        name, id = self._random.choice(["plain", "contextual"]), f"{self.name}-{self.contexts}"
        context = {"experiment": name, "id": id, "features": {"x": round(chance(), 3)}}
        for delay in (0, 0.3) if chance() < 0.02 else (0,):
            self._plan(now + delay, self._topics.contexts, context)
        # The rate of rewards swings, so that faults also meet models that have noticed a change.
        rate = 0.5 if now // _SWING_SECONDS % 2 else 0.2
        for value in REAL_VALUES:
            if chance() < rate:
                reward = {"decision": id, "experiment": name, "reward": value, "reward_id": value}
                self._plan(now + chance(), self._topics.rewards, reward)

    def _send(self, batch):
        for topic, event in batch:
            client = self._random.choice(self._clients)
            if topic == self._topics.rewards:
                (client.reward_unit if "unit" in event else client.reward)(**event)
            elif not (decision := client.decide(**event)).repeat:
                self._served.setdefault((decision.experiment, decision.id), []).append(decision.arm)


def _twin(event):
    if "reward" in event:
        return {**event, "reward": _ABORTED_VALUE, "reward_id": _ABORTED_VALUE}
    return {**event, "id": f"aborted-{event['id']}"}
