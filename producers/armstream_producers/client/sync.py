"""The Python client: ask for decisions, report rewards, manage experiments."""

from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import wait
from datetime import datetime
from typing import Any, Self

from armstream.admin.changes import Change
from armstream.decide.replica import State
from armstream_producers.client.answers import FallbackArm
from armstream_producers.client.arguments import ArmsLike, Name
from armstream_producers.client.core import Core
from armstream_producers.client.events import ContextLike, make_context, with_fallbacks
from armstream_producers.client.local.state import MODEL_BYTES
from armstream_producers.client.offline.core import Definitions, Offline, OfflineCore
from armstream_producers.client.sending.sender import BUFFER_BYTES
from armstream_schemas import Connection, Decision, Experiment, Reward


class Client:
    """One for each process, shared by its threads. It goes on working in a forked child.

    The constructor connects, and raises ArmstreamError if it cannot. With `wait_for_kafka=False` it
    returns at once, and the client gives fallbacks until it has connected. With `local`, which is
    True or the names of experiments, it decides in this process, from `model_bytes` of models.
    Up to `buffer_bytes` of records wait for Kafka. A process that never calls `decide` should pass
    `listen=False`, which spares it reading the `decisions` topic.
    """

    def __init__(
        self,
        brokers: str | Connection | None = None,
        *,
        listen: bool = True,
        local: bool | Collection[str] = False,
        buffer_bytes: int = BUFFER_BYTES,
        model_bytes: int = MODEL_BYTES,
        wait_for_kafka: bool = True,
    ) -> None:
        self._core = Core(brokers, listen, local, buffer_bytes, model_bytes, wait_for_kafka)

    @staticmethod
    def offline(experiments: Definitions, *, seed: int = 0) -> "OfflineClient":
        """A client for unit tests, from the path of an experiments file or definitions by name.

        It needs no Kafka, thread or network, and raises for an undeclared feature, metric or arm.
        The same calls get the same ids and arms, unless the `seed` differs.

        >>> client = Client.offline({"coupon": {"arms": ["none", "ten-off"]}})
        >>> client.force("coupon", "ten-off")
        >>> client.reward(client.decide("coupon"), 1)
        >>> client.decisions[0].arm, client.rewards[0].reward
        ('ten-off', 1.0)
        """
        return OfflineClient(OfflineCore(experiments, seed))

    def decide(
        self,
        experiment: str,
        features: Mapping[str, Any] | None = None,
        *,
        timeout: float = 1.0,
        fallback: FallbackArm | None = None,
        id: Name | None = None,
        arms: ArmsLike | None = None,
        unit: Name | None = None,
        meta: Any = None,
        item: Name | None = None,
        round_trip: bool = False,
    ) -> Decision:
        """Decide locally, or else wait up to `timeout` seconds for the worker's decision.

        If there is none, return a Fallback whose arm is `fallback`: a mapping is an action, and a
        list a ranking. With no fallback, raise NoDecisionError, which for a refused context is a
        RefusedError too. `round_trip` makes a local client ask the worker.
        """
        context = make_context(experiment, features, id, arms, unit, meta, item, self._core.new_id)
        started = self._core.start(context, round_trip, fallback)
        if isinstance(started, Decision):
            return started
        with self._core.requests() as requests:
            requests.add(context, fallback, started)
            wait(requests.pending, timeout)
            return requests.decisions(timeout)[0]

    def decide_many(
        self,
        contexts: Iterable[ContextLike],
        *,
        timeout: float = 1.0,
        fallback: FallbackArm | None = None,
        round_trip: bool = False,
    ) -> list[Decision]:
        """A decision for each context, in order, under one timeout.

        A context is a Context, or a mapping of `decide`'s arguments that may have its own fallback.
        """
        given = with_fallbacks(contexts, fallback, self._core.new_id)
        with self._core.requests() as requests:
            for context, own_fallback in given:
                requests.add(
                    context, own_fallback, self._core.start(context, round_trip, own_fallback)
                )
            wait(requests.pending, timeout)
            return requests.decisions(timeout)

    def send(
        self,
        experiment: str,
        features: Mapping[str, Any] | None = None,
        *,
        id: Name | None = None,
        arms: ArmsLike | None = None,
        unit: Name | None = None,
        meta: Any = None,
        item: Name | None = None,
    ) -> str:
        """Send a context without waiting, and return its id: a new UUID unless one is given."""
        return self._core.send(
            make_context(experiment, features, id, arms, unit, meta, item, self._core.new_id)
        )

    def reward(
        self,
        decision: Decision | Name,
        reward: float | None = None,
        *,
        experiment: str | None = None,
        reward_id: Name | None = None,
        time: int | datetime | None = None,
        shown: bool | None = None,
        arm: Name | None = None,
        metrics: Mapping[str, float | None] | None = None,
    ) -> None:
        """Report what followed a decision, without waiting. With a bare id, name the experiment.

        `time` is Unix milliseconds, or a datetime with a time zone. In a ranking, name the `arm`.
        `metrics` are values of the experiment's metrics, and may come with a reward or without.
        """
        self._core.reward(decision, reward, experiment, reward_id, time, shown, arm, metrics)

    def reward_unit(
        self,
        unit: Name,
        reward: float | None = None,
        *,
        experiment: str,
        reward_id: Name | None = None,
        time: int | datetime | None = None,
        arm: Name | None = None,
        metrics: Mapping[str, float | None] | None = None,
    ) -> None:
        """Like `reward`, under `reward.by_unit`: the worker finds the unit's decision."""
        self._core.reward_unit(unit, reward, experiment, reward_id, time, arm, metrics)

    def send_rewards(self, rewards: Iterable[Reward], timeout: float = 30.0) -> None:
        """Wait until Kafka has these rewards, or raise ArmstreamError.

        After a timeout they may still be written. If one is not valid, none is sent.
        """
        receipts = self._core.send_rewards(rewards)
        wait(receipts, timeout)
        self._core.sender.check(receipts, timeout)

    def flush(self, timeout: float = 30.0) -> None:
        """Wait until Kafka has all that was sent. Raises ArmstreamError if it does not."""
        self._core.sender.flush(timeout)

    def apply(
        self, name: str, experiment: Experiment | Mapping[str, Any], reset: bool = False
    ) -> Change:
        """Create or change an experiment. A context sent after this returns is decided by it."""
        return self._core.apply(name, experiment, reset)

    def delete(self, name: str) -> None:
        """Remove an experiment and its model."""
        self._core.delete(name)

    def model_age(self, name: str) -> float:
        """Seconds since a local client last knew its model of this experiment to be current."""
        return self._core.local_state.age(name)

    def state(self) -> State:
        """The experiments that a local client follows, and their latest snapshots, by name."""
        return self._core.local_state.state()

    @property
    def dropped(self) -> int:
        """How many records found no room in the buffer, or were refused by the broker."""
        return self._core.sender.dropped

    @property
    def problem(self) -> str | None:
        """Why a client with `wait_for_kafka=False` has not connected yet, or None once it has."""
        return self._core.problem

    def close(self) -> None:
        """Give what was sent a few seconds to reach Kafka, log what did not, and disconnect."""
        self._core.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class OfflineClient(Offline, Client):
    """What `Client.offline` returns."""

    def __init__(self, core: OfflineCore) -> None:
        self._core = self._offline = core
