"""Put rounds through a contestant, as a backlog or as steady traffic, and audit what it writes."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, nullcontext
from typing import NamedTuple

import numpy as np

from benchmarks.speed.audit import audit, check_learning, lesson_rewards
from benchmarks.speed.bench import SLOTS
from benchmarks.speed.contestants import started
from benchmarks.speed.wire import Gate, Tap
from benchmarks.speed.workload import make_wave, with_metrics, with_offers
from testkit.topics import held_back, producer
from testkit.waiting import PATIENCE

# The peers renew their model every 2,000 outcomes.
_LESSON_WAVES, _LESSON_ROUNDS = 3, 2_100
# Rounds a millisecond, by the timestamps of a backlog.
_BACKLOG_RATE = 20
# Above this rate the sender lingers, as librdkafka's and Java's producers do by default.
_LINGER_FROM = 200


class Stretch(NamedTuple):
    """Part of a spell of steady traffic."""

    latencies_ms: np.ndarray
    core_share: float


@contextmanager
def driving(bench, start, slots=SLOTS):
    """A Driver on a fresh contestant. At the end, nothing may be left over in the topics."""
    with started(bench, start, slots) as contestant, ExitStack() as stack:
        topics = contestant.connection.topics
        taps = [
            stack.enter_context(closing(Tap(contestant, topic)))
            for topic in (topics.decisions, topics.outcomes, topics.dead_letters)
        ]
        yield Driver(contestant, *taps[:2])
        for tap in taps:
            tap.check_drained()


class Driver:
    def __init__(self, contestant, decisions, outcomes):
        self.contestant = contestant
        self.decisions, self.outcomes = decisions, outcomes
        self._topics = contestant.connection.topics
        self._contexts = Gate(contestant.connection, self._topics.contexts)
        self._rewards = Gate(contestant.connection, self._topics.rewards)
        self._seeds = itertools.count()
        self._closed = 0

    def wave(self, size):
        return make_wave(next(self._seeds), size, self.contestant.experiments)

    def teach(self):
        """Reward one arm more than the others, and raise WrongOutput unless that is learned."""
        best = self.contestant.arms[-3]
        for _ in range(_LESSON_WAVES):
            wave = make_wave(next(self._seeds), _LESSON_ROUNDS, self.contestant.experiments[:1])
            # An open transaction on `rewards` keeps armstream's windows from closing meanwhile.
            with self._holding_rewards():
                self._contexts.load(wave.ids, wave.context)
                self._contexts.open()
                sent = time.time_ns() // 1_000_000
                decisions = self.decisions.take(wave.size)
                wave = lesson_rewards(wave, decisions, best)
                self._rewards.load(wave.ids, wave.reward, lambda _, sent=sent: sent)
                self._rewards.open()
            outcomes = self.outcomes.take(wave.size)
            self.contestant.wait_until_learned(self._closed + wave.size)
            decided = self._audit(wave, decisions, outcomes)
        check_learning(decided, best)

    def backlog(self, size, *, interleaved=False, keyed=True, offers=0, metrics=False):
        """Play a wave of rounds, and return the CPU seconds from its release until it is learned.

        The rewards appear once every decision is made, so each decision is really stored and found
        again. Or, `interleaved`, each was written straight after its context, and all appear at
        once. With `offers`, each context lists that many arms. With `metrics`, each reward has
        three.
        """
        wave, late = self.wave(size), self.contestant.stalls_on_open_transactions
        wave = with_offers(wave, self.contestant.arms, offers) if offers else wave
        wave = with_metrics(wave) if metrics else wave
        keys = wave.ids if keyed else [None] * size
        start = time.time_ns() // 1_000_000 - size // _BACKLOG_RATE - 2
        self._contexts.load(keys, wave.context, lambda at: start + at // _BACKLOG_RATE)
        if interleaved:
            self._rewards.load(keys, wave.reward, lambda at: start + at // _BACKLOG_RATE + 1)
        elif not late:
            self._rewards.load(keys, wave.reward)
        before = self.contestant.cpu_seconds()
        self._contexts.open()
        if interleaved:
            self._rewards.open()
        decisions = self.decisions.take(size)
        if not interleaved:
            if late:
                idle_since = self.contestant.cpu_seconds()
                self._rewards.load(keys, wave.reward)
                before += self.contestant.cpu_seconds() - idle_since
            self._rewards.open()
        outcomes = self.outcomes.take(size)
        self.contestant.wait_until_learned(self._closed + size)
        used = self.contestant.cpu_seconds() - before
        self._audit(wave, decisions, outcomes)
        return used

    def throughput(self, size, waves=1, **shape):
        """Rounds per CPU second."""
        return size * waves / sum(self.backlog(size, **shape) for _ in range(waves))

    def decide(self, size):
        """Release contexts alone, and return the seconds until the last decision is read."""
        wave = self.wave(size)
        self._contexts.load(wave.ids, wave.context)
        began = time.perf_counter()
        self._contexts.open()
        self.decisions.take(size)
        return time.perf_counter() - began

    def steady(self, rate, lengths):
        """Send contexts at random times, and a reward as each decision is read.

        The traffic is unbroken. It is reported as one Stretch for each of `lengths`, in seconds.
        """
        edges = [0, *itertools.accumulate(round(rate * length) for length in lengths)]
        wave = self.wave(edges[-1])
        config = {"linger.ms": 5 if rate >= _LINGER_FROM else 0, "queue.buffering.max.messages": 0}
        senders = [producer(self.contestant.connection, config) for _ in range(2)]
        for sender, topic in zip(
            senders, (self._topics.contexts, self._topics.rewards), strict=True
        ):
            sender.list_topics(topic, PATIENCE)
        with ThreadPoolExecutor(1) as pool:
            sending = pool.submit(self._send, senders[0], wave, rate, edges)
            read, decisions = self._answer(senders[1], wave)
            sent, cpu = sending.result()
        outcomes = self.outcomes.take(wave.size)
        self.contestant.wait_until_learned(self._closed + wave.size)
        self._audit(wave, decisions, outcomes)
        return [
            Stretch(1000 * (read - sent)[a:b], (cpu[b - 1] - cpu[a]) / (sent[b - 1] - sent[a]))
            for a, b in itertools.pairwise(edges)
        ]

    def _holding_rewards(self):
        if self.contestant.stalls_on_open_transactions:
            return nullcontext()
        return held_back(self.contestant.connection, self._topics.rewards, 0)

    def _send(self, sender, wave, rate, edges):
        """When each context was sent, and the CPU used at the ends of each stretch."""
        times = np.sort(np.random.default_rng(0).uniform(0, wave.size / rate, wave.size))
        ends = {*edges, *(edge - 1 for edge in edges)}
        sent, cpu = np.empty(wave.size), {}
        for at, due in enumerate((time.perf_counter() + times).tolist()):
            if (wait := due - time.perf_counter()) > 0:
                time.sleep(wait)
            sent[at] = time.perf_counter()
            sender.produce(self._topics.contexts, wave.context(at), wave.ids[at])
            if at in ends:
                cpu[at] = self.contestant.cpu_seconds()
        sender.flush(PATIENCE)
        return sent, cpu

    def _answer(self, sender, wave):
        """When each context's decision was read, and the decisions."""
        places = {key: at for at, key in enumerate(wave.ids)}
        read, decisions = np.empty(wave.size), []
        for _ in range(wave.size):
            message = self.decisions.next()
            decisions.append(message.value())
            if (at := places.get(message.key())) is not None:
                read[at] = time.perf_counter()
                sender.produce(self._topics.rewards, wave.reward(at), wave.ids[at])
        sender.flush(PATIENCE)
        return read, decisions

    def _audit(self, wave, decisions, outcomes):
        decided = audit(wave, decisions, outcomes, self.contestant.arms)
        self._closed += wave.size
        return decided
