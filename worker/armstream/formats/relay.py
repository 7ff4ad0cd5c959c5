"""What one shard passes to another, through the `relay` topic."""

from msgspec import Struct

from armstream.formats.chunks import Chunk
from armstream.formats.records import Record


class Relayed(Struct, omit_defaults=True):
    """With a `chunk`, the shard of the contexts' units has drawn their arms already."""

    contexts: list[Record] = []
    rewards: list[Record] = []
    chunk: Chunk | None = None
