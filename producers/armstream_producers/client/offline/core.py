"""A `Core` that reads its experiments from a file, and keeps what it would send."""

import os
import random
import uuid
from collections.abc import Mapping
from typing import Any

from armstream.admin.changes import Change, plan_change
from armstream.formats.records import Refused
from armstream_producers.client.answers import FallbackArm, RefusedDecisionError, RefusedError
from armstream_producers.client.arguments import Name, as_name
from armstream_producers.client.core import Core
from armstream_producers.client.events import as_fallback
from armstream_producers.client.offline import strict
from armstream_producers.client.offline.decider import OfflineDecider, OfflineState
from armstream_producers.client.requests import Started
from armstream_producers.client.sending.buffer import Key
from armstream_producers.client.sending.sender import Receipt, Sender
from armstream_schemas import Connection, Context, Decision, Experiment, Reward, parse_experiment
from armstream_schemas.experiment_file import load_experiments

# The path of an experiments file, or definitions by name.
Definitions = str | os.PathLike[str] | Mapping[str, Experiment | Mapping[str, Any]]


class OfflineCore(Core):
    """It starts no thread, opens no connection, and leaves the process's signals alone."""

    sender: "_Recorder"

    def __init__(self, definitions: Definitions, seed: int) -> None:
        # Unlike the constructor, this reads nothing from the environment.
        connection = Connection.model_construct()
        self._state = OfflineState(connection.topics)
        self.decider = OfflineDecider(self._state)
        self._prepare(connection, self.decider, is_local=True, listen=True, buffer_bytes=0)
        self.sender = _Recorder(connection)
        self._is_connected, self._is_unused = True, False
        self.contexts: list[Context] = []
        self.decisions: list[Decision] = []
        # Ids and epochs seed every draw, so a test that makes the same calls gets the same arms.
        self._luck = random.Random(seed)
        if not isinstance(definitions, Mapping):
            definitions = load_experiments(os.fspath(definitions))
        for name, definition in definitions.items():
            self.apply(name, definition, reset=False)

    def new_id(self) -> str:
        return str(uuid.UUID(int=self._luck.getrandbits(128), version=4))

    def start(
        self, context: Context, round_trip: bool = False, fallback: FallbackArm | None = None
    ) -> Started:
        """A mistake raises even with a fallback. Having no arm to offer is no mistake."""
        self._check_open()
        try:
            experiment = self._state.known(context.experiment).experiment
            strict.check_context(context, experiment)
            strict.check_fallback(as_fallback(fallback), context.experiment, experiment)
        except Refused as refusal:
            raise RefusedDecisionError(refusal.reason, refusal.detail) from None
        started = super().start(context)
        if isinstance(started, Decision):
            self.contexts.append(context)
            self.decisions.append(started)
        elif isinstance(started, RefusedError) and not strict.is_bad_luck(
            started, context, experiment
        ):
            raise started
        return started

    def send(self, context: Context) -> str:
        """It decides at once, as a worker would a moment later."""
        if isinstance(started := self.start(context), RefusedError):
            raise started
        return str(context.id)

    def force(self, name: Name, choice: FallbackArm | None) -> None:
        try:
            self.decider.force(self._state.known(str(as_name(name))), as_fallback(choice))
        except Refused as refusal:
            raise RefusedError(refusal.reason, refusal.detail) from None

    def apply(self, name: str, experiment: Experiment | Mapping[str, Any], reset: bool) -> Change:
        new, entry = parse_experiment(name, experiment), self._state.entry(name)
        # An epoch of each name's own keeps one experiment's draws the same when another is added.
        old, epoch = (entry.experiment, entry.terms.epoch + 1) if entry else (None, 1)
        change = plan_change(name, old, new, reset=reset, new_epoch=epoch)
        self._state.store(name, change.experiment, new.given_keys)
        self.decider.follow(name)
        return change

    def delete(self, name: str) -> None:
        self._state.delete(name)
        self.decider.follow(name)

    def close(self) -> None:
        self._is_closed = True

    @property
    def problem(self) -> None:
        return None

    def _stamp(self) -> None:
        """A reward has only the time that its caller gave, so that a test can compare it whole."""

    def _checked(self, reward: Reward) -> Reward:
        reward = super()._checked(reward)
        try:
            entry = self._state.known(reward.experiment)
            strict.check_reward(reward, entry, self._state.decision_for(reward))
        except Refused as refusal:
            raise RefusedError(refusal.reason, refusal.detail) from None
        return reward


class _Recorder(Sender):
    """A sender that is never started. It keeps the rewards, and says that Kafka has everything."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self.rewards: list[Reward] = []

    def send(self, event: Context | Reward, receipt: Receipt | None = None) -> None:
        if isinstance(event, Reward):
            self.rewards.append(event)
        if receipt:
            receipt.set_result(None)

    def send_context(self, key: Key, value: bytes, now: int | None = None) -> bool:
        return True

    def send_decision(self, key: Key, value: bytes, now: int) -> None:
        pass

    def receipt_for_all(self) -> Receipt:
        (receipt := Receipt()).set_result(None)
        return receipt


class Offline:
    """What the two offline clients have that the real ones do not."""

    _offline: OfflineCore

    def force(self, experiment: Name, choice: FallbackArm | None) -> None:
        """Serve this arm from now on, whatever the holdout, the rollout, a lock or a pause says.

        A list is the top of a ranking, and a mapping is an action. None ends the forcing.
        """
        self._offline.force(experiment, choice)

    @property
    def decisions(self) -> list[Decision]:
        """Every decision so far, in order. A fallback is none."""
        return self._offline.decisions

    @property
    def contexts(self) -> list[Context]:
        """The context of each of the `decisions`."""
        return self._offline.contexts

    @property
    def rewards(self) -> list[Reward]:
        """Every reward so far, in order, as it would go to Kafka."""
        return self._offline.sender.rewards
