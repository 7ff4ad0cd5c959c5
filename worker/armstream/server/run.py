"""Start the server, and drain it when it is told to stop."""

import asyncio
import logging
import signal
import socket
from collections.abc import Callable
from functools import partial

import uvicorn
from uvicorn.loops.auto import auto_loop_factory

from armstream.runtime.checkup import check_up
from armstream.runtime.observe import logs
from armstream.runtime.observe.hosts import AllowedHosts
from armstream.server.app import application
from armstream.server.console.pages import Pages
from armstream.server.console.routes import Console
from armstream.server.console.turns import Turns
from armstream.server.events import Events
from armstream.server.history import history_operation
from armstream.server.keys import Keys
from armstream.server.metrics import Metrics
from armstream.server.ofrep import Flags
from armstream.server.protocol import Protocol
from armstream.server.results import Results
from armstream.server.settings import ServerSettings
from armstream_producers import AsyncClient
from armstream_schemas import ArmstreamError

# Longer than load balancers keep an idle connection, so they never reuse one that is closing.
_KEEP_ALIVE_SECONDS = 75
# At the end, what a request under way gets on top of its own wait for Kafka.
_SPARE_SECONDS = 5


def run_server(settings: ServerSettings, announce: Callable[[str], None]) -> None:
    """Returns after SIGTERM or Ctrl-C. `announce` is given the URL once it listens."""
    logs.set_up("warning")
    logging.getLogger("armstream_producers").setLevel(logging.WARNING)
    with asyncio.Runner(loop_factory=auto_loop_factory()) as runner:
        runner.run(_serve(settings, announce))


async def _serve(settings: ServerSettings, announce: Callable[[str], None]) -> None:
    timeout, check = settings.timeout_ms / 1000, partial(check_up, settings)
    # The client closes last, and so sends the decisions of the last requests.
    async with AsyncClient(settings, local=True) as client:
        api = [
            *Events(client, timeout).operations(),
            *Flags(client, timeout).operations(),
            *Results(client, check).operations(),
            history_operation(client),
        ]
        keys = Keys(settings.api_keys, settings.read_keys)
        metrics = Metrics(client)
        pages = Pages(client, check, keys.can_read)
        console = Console(pages, keys, Turns(lambda: metrics.last_decision))
        hosts = AllowedHosts(settings.http_host, settings.allowed_hosts)
        config = uvicorn.Config(
            application(
                api, console.operations(), keys, hosts, metrics, stopping=lambda: server.should_exit
            ),
            http=Protocol,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_lame_duck=settings.drain_seconds,
            timeout_graceful_shutdown=round(timeout) + _SPARE_SECONDS,
        )
        server: uvicorn.Server = uvicorn.Server(config)
        # uvicorn raises the signal again once it has drained, which must not end the process.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, server.handle_exit)
        listener, url = _listen(settings.http_host, settings.http_port)
        announce(url)
        await server.serve([listener])


def _listen(host: str, port: int) -> tuple[socket.socket, str]:
    family, shown = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise ArmstreamError(
            f"cannot listen on {shown}:{port}: {error.strerror}; set --http-host or --http-port"
        ) from None
    return listener, f"http://{shown}:{listener.getsockname()[1]}"
