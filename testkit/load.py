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
from testkit.arrivals import Arrivals
from testkit.audit_input import REWARD_VALUES
from testkit.spool import Journal
from testkit.waiting import PATIENCE

WINDOW, GRACE = 3.0, 0.5
_SWING_SECONDS = 8
_LONGEST_CATCH_UP = 1.0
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

    The audit needs its `arrivals`, and the `journal` of what those clients did.
    """

    def __init__(self, connection, rate, seed=0, local=False):
        self.arrivals, self.journal = Arrivals(), Journal()
        self._connection = connection
        share = rate / (4 if local else 3)
        self._lanes = [
            kind(f"{name}-{seed}", connection, share, config)
            for kind, name, config in (
                (Lane, "java", {}),
                (Lane, "crc32", {"partitioner": "consistent_random"}),
                (TransactionalLane, "transactional", {"transaction.timeout.ms": 10_000}),
            )
        ]
        if local:
            self._lanes.insert(0, LocalLane(f"local-{seed}", connection, share, self.journal))

    def add(self, lanes):
        self._lanes[:0] = lanes

    def start(self):
        sources = {topic for lane in self._lanes for topic in lane.order_topics}
        self.arrivals.watch(self._connection, sources)
        for lane in self._lanes:
            lane.start()

    @contextlib.contextmanager
    def held(self):
        """Make no new contexts for the length of a `with` block."""
        for lane in self._lanes:
            lane.is_held = True
        yield
        for lane in self._lanes:
            lane.is_held = False

    def finish(self):
        """Make no more contexts, and send the rewards that are still due."""
        for lane in self._lanes:
            lane.finishing = True
        for lane in self._lanes:
            lane.join(PATIENCE)
            if not lane.finished:
                raise RuntimeError(f"the {lane.name} input was not sent to its end")

    def stop(self):
        self.arrivals.stop()
        for lane in self._lanes:
            lane.stopped = True

    @property
    def contexts(self):
        return sum(lane.contexts for lane in self._lanes)

    @property
    def aborts(self):
        return self._lanes[-1].aborts


class Lane(threading.Thread):
    """One way of sending. It plans each visitor's events, and sends them when they are due."""

    TICK = 0.05
    NAMES = tuple(EXPERIMENTS)
    order_topics = ()

    def __init__(self, name, connection, rate, config=None):
        super().__init__(name=name, daemon=True)
        self.contexts = 0
        self.is_held = self.finishing = self.finished = self.stopped = False
        self._connection, self._topics = connection, connection.topics
        self._rate, self._config = rate, config or {}
        self._random = random.Random(name)
        self._due, self._order = [], itertools.count()
        self._producer = None

    def run(self):
        wanted, now = 0, time.time()
        while not self.stopped and (self._due or not self.finishing):
            before, now = now, time.time()
            if not (self.finishing or self.is_held):
                # A lane that made up for all of its lost time would fall ever further behind.
                wanted += min(now - before, _LONGEST_CATCH_UP) * self._rate
            while self.contexts < wanted:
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
            )
        self._producer.poll(0)

    def _new_producer(self, **config):
        roomy = {"queue.buffering.max.messages": 0, "sticky.partitioning.linger.ms": 0}
        return topics.producer(self._connection, {**roomy, **self._config, **config})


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

    NAMES = ("plain", "contextual")

    def __init__(self, name, connection, rate, journal):
        super().__init__(name, connection, rate)
        self._journal = journal

    def start(self):
        """Connects before it returns, since a client cannot start while a fault has Kafka down."""
        self._clients = [Client(self._connection, local=self.NAMES) for _ in range(2)]
        super().start()

    def run(self):
        with self._clients[0], self._clients[1]:
            super().run()
            self.finished = False
            for client in self._clients if not self.stopped else ():
                client.flush(PATIENCE)
            self.finished = True

    def _plan_round(self, now):
        chance = self._random.random
        self.contexts += 1
        name, id = self._random.choice(self.NAMES), f"{self.name}-{self.contexts}"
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
            name = event["experiment"]
            if topic == self._topics.contexts:
                if not (decision := client.decide(**event)).repeat:
                    self._journal.append(name, decision.id, "served", decision.arm)
            elif "unit" in event:
                client.reward_unit(**event)
                self._journal.append(name, event["unit"], "rewarded unit", event["reward"])
            else:
                client.reward(**event)
                self._journal.append(name, event["decision"], "rewarded", event["reward"])


def _twin(event):
    if "reward" in event:
        return {**event, "reward": _ABORTED_VALUE, "reward_id": _ABORTED_VALUE}
    return {**event, "id": f"aborted-{event['id']}"}
