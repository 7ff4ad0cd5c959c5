"""What one shard passes to another, through the `relay` topic."""

from msgspec import Struct

from armstream.formats.chunks import Chunk
from armstream.formats.records import Record
from armstream.formats.units import Credits, Notice, Sightings


class Relayed(Struct, omit_defaults=True):
    """With a `chunk`, the shard of the contexts' units has drawn their arms already."""

    contexts: list[Record] = []
    rewards: list[Record] = []
    chunk: Chunk | None = None
    # From an id's shard to a unit's.
    sightings: Sightings | None = None
    notice: Notice | None = None
    # And back. `released` is the key of a chunk for which the sender will have no more credits.
    credits: Credits | None = None
    released: str | None = None
