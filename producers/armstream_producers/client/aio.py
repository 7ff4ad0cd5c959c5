"""The client for asyncio. Its methods are those of Client, where they are described."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from datetime import datetime
from functools import partial
from time import monotonic
from typing import Any, Self, TypeVar

from armstream.admin.changes import Change
from armstream.decide.catalog import Entry
from armstream.decide.replica import State
from armstream.formats.revisions import Revision
from armstream_producers.client.answers import FallbackArm
from armstream_producers.client.arguments import ArmsLike, Name
from armstream_producers.client.core import Core
from armstream_producers.client.events import ContextLike, make_context, with_fallbacks
from armstream_producers.client.local.state import MODEL_BYTES
from armstream_producers.client.offline.core import Definitions, Offline, OfflineCore
from armstream_producers.client.sending.sender import BUFFER_BYTES
from armstream_schemas import ArmstreamError, Connection, Decision, Experiment, Reward

_Result = TypeVar("_Result")


class AsyncClient:
    """Never waits for Kafka on the event loop. `async with` connects, or else the first call."""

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
        self._make_core = partial(
            Core, brokers, listen, local, buffer_bytes, model_bytes, wait_for_kafka
        )
        self._connecting: asyncio.Future[Core] | None = None
        self._core: Core | None = None

    @staticmethod
    def offline(experiments: Definitions, *, seed: int = 0) -> "OfflineAsyncClient":
        return OfflineAsyncClient(OfflineCore(experiments, seed))

    async def decide(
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
        core = self._core or await self._connect()
        context = make_context(experiment, features, id, arms, unit, meta, item, core.new_id)
        started = core.start(context, round_trip, fallback)
        if isinstance(started, Decision):
            return started
        with core.requests() as requests:
            requests.add(context, fallback, started)
            await _wait(requests.pending, timeout)
            return requests.decisions(timeout)[0]

    async def decide_many(
        self,
        contexts: Iterable[ContextLike],
        *,
        timeout: float = 1.0,
        fallback: FallbackArm | None = None,
        round_trip: bool = False,
    ) -> list[Decision]:
        core = self._core or await self._connect()
        given = with_fallbacks(contexts, fallback, core.new_id)
        with core.requests() as requests:
            for context, own_fallback in given:
                requests.add(context, own_fallback, core.start(context, round_trip, own_fallback))
            await _wait(requests.pending, timeout)
            return requests.decisions(timeout)

    async def send(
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
        core = self._core or await self._connect()
        return core.send(
            make_context(experiment, features, id, arms, unit, meta, item, core.new_id)
        )

    async def reward(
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
        core = self._core or await self._connect()
        core.reward(decision, reward, experiment, reward_id, time, shown, arm, metrics)

    async def reward_unit(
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
        core = self._core or await self._connect()
        core.reward_unit(unit, reward, experiment, reward_id, time, arm, metrics)

    async def send_rewards(self, rewards: Iterable[Reward], timeout: float = 30.0) -> None:
        core = self._core or await self._connect()
        receipts = core.send_rewards(rewards)
        await _wait(receipts, timeout)
        core.sender.check(receipts, timeout)

    async def flush(self, timeout: float = 30.0) -> None:
        sender = (self._core or await self._connect()).sender
        receipts = [sender.receipt_for_all()]
        await _wait(receipts, timeout)
        sender.check(receipts, timeout)
        sender.raise_if_lost()

    async def apply(
        self, name: str, experiment: Experiment | Mapping[str, Any], reset: bool = False
    ) -> Change:
        core = self._core or await self._connect()
        return await self._blocking(core.apply, name, experiment, reset)

    async def delete(self, name: str) -> None:
        core = self._core or await self._connect()
        await self._blocking(core.delete, name)

    def model_age(self, name: str) -> float:
        return self._connected().local_state.age(name)

    def state(self) -> State:
        return self._connected().local_state.state()

    def entry(self, name: str) -> Entry | None:
        """For the HTTP server: one experiment as it now stands."""
        return self._connected().local_state.entry(name)

    def feeds(self, name: str) -> tuple[str, ...]:
        """For the HTTP server: the names of the experiment's sources."""
        return self._connected().local_state.feeds(name)

    def revisions(self, name: str) -> list[Revision]:
        """For the HTTP server: the experiment's history, the latest entry first."""
        return self._connected().local_state.revisions(name)

    def state_age(self) -> float:
        """For the HTTP server: seconds since `state` was last known to be current."""
        return monotonic() - self._connected().local_state.current_at

    @property
    def dropped(self) -> int:
        return self._core.sender.dropped if self._core else 0

    @property
    def problem(self) -> str | None:
        return self._core.problem if self._core else "it has not tried to connect yet"

    async def close(self) -> None:
        if self._connecting:
            with suppress(ArmstreamError):
                await self._connect()
        if self._core:
            await self._blocking(self._core.close)

    async def __aenter__(self) -> Self:
        if self._core is None:
            await self._connect()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _connect(self) -> Core:
        """Concurrent calls share one attempt. After a failure, the next call tries again."""
        if self._connecting is None:
            self._connecting = asyncio.ensure_future(asyncio.to_thread(self._make_core))
        try:
            self._core = await asyncio.shield(self._connecting)
        except Exception:
            self._connecting = None
            raise
        self._connecting = None
        return self._core

    async def _blocking(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        return await asyncio.to_thread(function, *arguments)

    def _connected(self) -> Core:
        if self._core is None:
            raise ArmstreamError("this client has not connected yet: use `async with`")
        return self._core


class OfflineAsyncClient(Offline, AsyncClient):
    """What `AsyncClient.offline` returns."""

    def __init__(self, core: OfflineCore) -> None:
        super().__init__()
        self._core = self._offline = core

    async def _blocking(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        """Nothing blocks here, so no thread is needed."""
        return function(*arguments)


async def _wait(futures: Sequence[Future[Any]], timeout: float) -> None:
    """As `concurrent.futures.wait`. Unlike `asyncio.wrap_future`, it cancels none of them."""
    loop, changed = asyncio.get_running_loop(), asyncio.Event()

    def wake(_: object) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(changed.set)

    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            for future in futures:
                if not future.done():
                    changed.clear()
                    future.add_done_callback(wake)
                    await changed.wait()
