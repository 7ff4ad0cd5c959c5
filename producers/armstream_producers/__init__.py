"""What talks to a worker from outside: the client, administration and simulated traffic."""

from armstream_producers.client import AsyncClient, Client, Fallback, NoDecisionError, RefusedError

__all__ = ["AsyncClient", "Client", "Fallback", "NoDecisionError", "RefusedError"]
