"""Send contexts, answer each decision with a delayed reward, and count the outcomes."""

import heapq
import math
import time
import uuid
from collections import defaultdict
from contextlib import ExitStack
from itertools import count
from typing import Any, Self

import msgspec
import numpy as np

from armstream_producers.client import Client
from armstream_producers.client.sending.sender import Sender
from armstream_producers.tail import Tail
from armstream_producers.traffic.pace import Pace
from armstream_producers.traffic.tracks import Track
from armstream_schemas import (
    ArmstreamError,
    Connection,
    Context,
    DeadLetter,
    Decision,
    Outcome,
    Reward,
    Truth,
)

_STEP_SECONDS = 0.02
# For an experiment that a local client leaves to the workers, such as one with a lock.
_ROUND_TRIP_SECONDS = 30
# Delays as shares of a track's span. The cut keeps every reward inside the window.
_MEAN_DELAY, _LONGEST_DELAY = 0.1, 0.9


class Player:
    """Call `step` until `finished`. Every track plays the same rounds, with the same luck.

    It holds back while outcomes are overdue, as after a worker is killed: a data file would
    otherwise be used up while nothing can be learned.
    """

    def __init__(
        self,
        connection: Connection,
        tracks: list[Track],
        pace: Pace,
        *,
        rounds: int | None,
        seed: int = 0,
        linger_ms: int = 10,
        local: bool = False,
    ) -> None:
        """With `rounds=None` it sends until `stop_sending`. With `local` it decides here."""
        self.tracks = tracks
        self.rounds = rounds
        self.sent = 0
        self._by_name = {track.name: track for track in tracks}
        self._topics = connection.topics
        self._pace = pace
        self._seed = seed
        self._id_prefix = f"{uuid.uuid4().hex[:8]}-"
        self._key_prefix = self._id_prefix.encode()
        self._due: list[tuple[float, int, Reward]] = []
        self._tie_break = count()
        self._round_seconds = max(track.outcome_within_ms for track in tracks) / 1000
        self._expected_by = time.monotonic()
        with ExitStack() as opened:
            self._tail = Tail(
                connection, self._topics.decisions, self._topics.outcomes, self._topics.dead_letters
            )
            opened.callback(self._tail.close)
            self._sender = Sender(connection, linger_ms=linger_ms)
            self._sender.connect()
            self._sender.start()
            opened.callback(self._sender.close)
            self._client = None
            if local:
                self._client = opened.enter_context(Client(connection, local=list(self._by_name)))
            self._opened = opened.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    @property
    def answered(self) -> bool:
        """Whether a worker has made any decision yet."""
        return any(track.decisions for track in self.tracks)

    @property
    def closed(self) -> int:
        """The rounds that have an outcome in every track."""
        return min(track.outcomes for track in self.tracks)

    @property
    def finished(self) -> bool:
        return self.rounds is not None and self.closed >= self.rounds

    @property
    def overdue_seconds(self) -> float:
        """For how long a decision or an outcome has been expected, with none coming."""
        return max(0.0, time.monotonic() - self._expected_by) if self.sent > self.closed else 0.0

    def stop_sending(self) -> None:
        self.rounds = self.sent

    def step(self) -> None:
        """Waits about 20 ms for decisions. Raises ArmstreamError if a context is refused."""
        self._send_contexts()
        decisions = defaultdict(list)
        for record in self._tail.poll(_STEP_SECONDS):
            if (record.key or b"").startswith(self._key_prefix) and (made := self._read(record)):
                decisions[made.experiment].append(made)
        for name, batch in decisions.items():
            self._play(self._by_name[name], batch)
        now = time.monotonic()
        while self._due and self._due[0][0] <= now:
            self._sender.send(heapq.heappop(self._due)[2])
        self._sender.raise_if_lost()

    def _send_contexts(self) -> None:
        now = time.monotonic()
        most_open = math.ceil(self._pace.rate * self._round_seconds)
        room = most_open - (self.sent - self.closed)
        if self.rounds is not None:
            room = min(room, self.rounds - self.sent)
        # One round goes ahead, so that nothing piles up while there is no worker.
        due = self._pace.due(now, room) if self.answered else min(room, 1 - self.sent)
        if due <= 0:
            return
        if self.sent == self.closed:
            self._expected_by = now
        numbers = range(self.sent, self.sent + due)
        contexts = self.tracks[0].world.contexts(self._seed, numbers)
        columns: list[Any] = [contexts.features, contexts.arms, contexts.units]
        rows = zip(numbers, *(it or [None] * due for it in columns), strict=True)
        events = [
            Context(f"{self._id_prefix}{number}", track.name, *fields)
            for number, *fields in rows
            for track in self.tracks
        ]
        if self._client:
            # Workers write these to `decisions` too, and they are played from there like any other.
            self._client.decide_many(events, timeout=_ROUND_TRIP_SECONDS)
        else:
            for event in events:
                self._sender.send(event)
        self.sent += due

    def _read(self, record: Any) -> Decision | None:
        """Take in one of this run's records, and return it if it is a new decision."""
        self._expected_by = time.monotonic() + self._round_seconds
        if record.topic == self._topics.decisions:
            decision = msgspec.json.decode(record.value, type=Decision)
            return None if decision.repeat else decision
        if record.topic == self._topics.outcomes:
            self._count(msgspec.json.decode(record.value, type=Outcome))
            return None
        letter = msgspec.json.decode(record.value, type=DeadLetter)
        # A refused reward needs no count here: its outcome comes without truth.
        if letter.topic == self._topics.contexts:
            raise ArmstreamError(f"the worker refused a context ({letter.reason}): {letter.detail}")
        return None

    def _count(self, outcome: Outcome) -> None:
        track = self._by_name[outcome.experiment]
        track.outcomes += 1
        track.reward += outcome.reward or 0.0
        if outcome.truth:
            track.regret += outcome.truth.best_mean - outcome.truth.mean
        else:
            track.without_truth += 1

    def _play(self, track: Track, decisions: list[Decision]) -> None:
        track.decisions += len(decisions)
        numbers = [int(decision.id.removeprefix(self._id_prefix)) for decision in decisions]
        chosen: Any = [it.arm or list((it.action or {}).values()) for it in decisions]
        try:
            fed = track.world.play(self._seed, numbers, chosen)
        except KeyError as arm:
            raise ArmstreamError(f"{track.name!r} chose {arm}, which this world lacks") from None
        delays = np.minimum(fed.delay * _MEAN_DELAY, _LONGEST_DELAY) * track.rewards_within_ms
        rows = np.column_stack([fed.reward, delays, fed.mean, fed.best_mean, fed.best_reward])
        reports_zeros = track.experiment.reward.default != 0
        now = time.monotonic()
        for decision, (paid, delay, *truth) in zip(decisions, rows.tolist(), strict=True):
            # Stamped by the worker's clock, so that a slow read does not push it out of the window.
            reward = Reward(decision.id, track.name, shown=True, truth=Truth(*truth))
            reward.time = decision.time
            if paid or reports_zeros:
                reward.reward, reward.time = paid, decision.time + int(delay)
            due = now + (reward.time - decision.time) / 1000
            heapq.heappush(self._due, (due, next(self._tie_break), reward))
