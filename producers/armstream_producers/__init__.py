"""What writes events: the client, and simulated worlds with their traffic."""

from armstream_producers.client import (
    AsyncClient,
    Client,
    Fallback,
    NoDecisionError,
    OfflineAsyncClient,
    OfflineClient,
    RefusedError,
)

__all__ = [
    "AsyncClient",
    "Client",
    "Fallback",
    "NoDecisionError",
    "OfflineAsyncClient",
    "OfflineClient",
    "RefusedError",
]
