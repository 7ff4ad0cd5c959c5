"""The Python client."""

from armstream_producers.client.sync import Client, Fallback, NoDecisionError

__all__ = ["Client", "Fallback", "NoDecisionError"]
