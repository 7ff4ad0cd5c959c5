"""What one shard passes to another, through the `relay` topic."""

from msgspec import Struct, field

from armstream.formats.chunks import Chunk
from armstream.formats.records import Record
from armstream.formats.units import Candidates, Credits, Notice


class Relayed(Struct, omit_defaults=True):
    """With a `chunk`, the shard of the contexts' units has drawn their arms already."""

    contexts: list[Record] = []
    rewards: list[Record] = []
    chunk: Chunk | None = None
    # From an id's shard to a unit's.
    candidates: Candidates | None = field(default=None, name="sightings")
    notice: Notice | None = None
    # And back. `released` is the key of a chunk for which the sender will have no more credits.
    credits: Credits | None = None
    released: str | None = None
