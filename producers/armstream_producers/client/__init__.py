"""The Python client. `core.py` shows a decision's way; `sync.py` and `aio.py` add the waiting."""

from armstream_producers.client.aio import AsyncClient, OfflineAsyncClient
from armstream_producers.client.answers import Fallback, NoDecisionError, RefusedError
from armstream_producers.client.sync import Client, OfflineClient

__all__ = [
    "AsyncClient",
    "Client",
    "Fallback",
    "NoDecisionError",
    "OfflineAsyncClient",
    "OfflineClient",
    "RefusedError",
]
