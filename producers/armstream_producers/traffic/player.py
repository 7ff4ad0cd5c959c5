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

from armstream.connect.tail import Tail
from armstream_producers.client import Client
from armstream_producers.client.sending.sender import Sender
from armstream_producers.traffic.events import contexts_for, rewards_for
from armstream_producers.traffic.pace import Pace
from armstream_producers.traffic.tracks import Track
from armstream_schemas import (
    ArmstreamError,
    Connection,
    DeadLetter,
    Decision,
    Outcome,
    Reward,
)

_STEP_SECONDS = 0.02
# For an experiment that a local client leaves to the workers, such as one with a lock.
_ROUND_TRIP_SECONDS = 30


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
        events = contexts_for(self.tracks, self._seed, numbers, self._id_prefix)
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
        now = time.monotonic()
        for delay_ms, reward in rewards_for(track, self._seed, numbers, decisions):
            heapq.heappush(self._due, (now + delay_ms / 1000, next(self._tie_break), reward))
