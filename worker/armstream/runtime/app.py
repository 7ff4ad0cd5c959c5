"""The Faust app: its group spreads the slots over workers, and its agent runs every step."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import aiokafka.consumer.consumer
import faust
from faust.app.base import BootStrategy
from faust.auth import OAuthCredentials
from faust.transport.drivers.aiokafka import AIOKafkaConsumerThread
from mode import CrashingSupervisor
from mode.threads import ServiceThread, WorkerThread
from mode.utils.queues import FlowControlEvent, ThrowableQueue

from armstream.connect.login import client_options
from armstream.runtime.kafka.client import MetadataClient
from armstream.runtime.kafka.cluster import Cluster
from armstream.runtime.kafka.groups import owns_slot
from armstream.runtime.kafka.login import AsyncTokens
from armstream.runtime.settings import WorkerSettings

T = TypeVar("T")


class _DaemonThread(WorkerThread):
    """Faust's consumer can miss a stop that comes while it starts. The process must still end."""

    def __init__(self, service: ServiceThread) -> None:
        super().__init__(service)
        self.daemon = True


AIOKafkaConsumerThread.Worker = _DaemonThread
# Faust's consumer too must make no topic, and must find brokers that have moved.
aiokafka.consumer.consumer.AIOKafkaClient = MetadataClient


class _NoProducer(BootStrategy):
    enable_kafka_producer = False


class _App(faust.App):
    BootStrategy = _NoProducer

    async def on_first_start(self) -> None:
        """Make no data directory: a worker keeps nothing on disk."""

    def _init_fixups(self) -> list[Any]:
        """Faust would load Django's settings if the environment names any."""
        return []


class _SteadyChannel(faust.Channel[Any]):
    """Faust stops and empties its channels in a rebalance. Slots that stay must keep running."""

    @property
    def queue(self) -> ThrowableQueue[Any]:
        if self._queue is None:
            self._queue = ThrowableQueue(flow_control=FlowControlEvent(initially_suspended=False))
        return self._queue


class Member:
    """This worker, as a member of the group. Owning partition p of `slots` is owning slot p."""

    def __init__(
        self,
        settings: WorkerSettings,
        cluster: Cluster,
        on_assigned: Callable[[set[int]], Awaitable[None]],
    ) -> None:
        self._cluster = cluster
        self.group = f"{settings.prefix}.slots"
        # A local client of 0.2.0 stops deciding while it sees a worker's id without the "v2".
        self.client_id = f"armstream-v2-{uuid.uuid4().hex[:12]}"
        self.app = app = _make_app(settings, self.group, self.client_id)
        self._steps = _SteadyChannel(app)

        @app.agent(app.topic(settings.topics.slots, value_serializer="raw", acks=False))
        async def membership(stream: faust.StreamT[bytes]) -> None:
            async for _ in stream:
                pass

        @app.agent(self._steps)
        async def steps(
            stream: faust.StreamT[tuple[Callable[[], Any], asyncio.Future[Any]]],
        ) -> None:
            async for step, result in stream:
                if not result.cancelled():
                    try:
                        result.set_result(step())
                    except Exception as error:
                        result.set_exception(error)

        @app.on_partitions_assigned.connect
        async def assigned(_: Any, /, *partitions: Any, **__: Any) -> None:
            await on_assigned({at.partition for at in partitions[0]})

    async def serve(self) -> None:
        """Join the group and stay in it. Raises what made Faust give up."""
        await self.app.start()
        await self.app.wait_until_stopped()
        if self.app.crash_reason:
            raise self.app.crash_reason

    async def owns(self, slot: int) -> bool:
        return await owns_slot(self._cluster, self.group, self.client_id, slot)

    async def run(self, step: Callable[[], T]) -> T:
        """Hand a synchronous step to the agent, and wait for its result or its error."""
        result: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        await self._steps.put((step, result))  # type: ignore[arg-type]
        return await result


def _make_app(settings: WorkerSettings, group: str, client_id: str) -> faust.App:
    options = client_options(settings)
    timeout = settings.group_timeout_ms / 1000
    return _App(
        group,
        # Otherwise variables such as APP_VERSION and BROKER_URL override these arguments.
        env={},
        loop=asyncio.get_running_loop(),
        broker=[f"kafka://{broker}" for broker in options["bootstrap_servers"]],
        broker_credentials=_credentials(options),
        broker_client_id=client_id,
        broker_check_crcs=settings.check_crcs,
        broker_session_timeout=timeout,
        broker_rebalance_timeout=timeout,
        broker_request_timeout=timeout + 10,
        broker_heartbeat_interval=0.5,
        agent_supervisor=CrashingSupervisor,
        store="memory://",
        # With no standby, Faust would swap its sticky assignor for round-robin.
        table_standby_replicas=1,
        topic_allow_declare=False,
        topic_disable_leader=True,
        stream_wait_empty=False,
        web_enabled=False,
    )


def _credentials(options: dict[str, Any]) -> Any:
    context = options.get("ssl_context")
    if "sasl_mechanism" not in options:
        return context and faust.SSLCredentials(context)
    if provider := options.get("sasl_oauth_token_provider"):
        return OAuthCredentials(oauth_cb=AsyncTokens(provider), ssl_context=context)
    return faust.SASLCredentials(
        username=options["sasl_plain_username"],
        password=options["sasl_plain_password"],
        mechanism=options["sasl_mechanism"],
        ssl_context=context,
    )
