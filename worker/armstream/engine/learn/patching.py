"""Write a snapshot as a patch to the one before, so that its cost follows what has changed."""

from armstream.formats.records import Write
from armstream.formats.snapshots import PART_BYTES, Snapshot, Snapshots, patch_between, patch_key

# A new reader applies all patches since the last whole snapshot. So there are at most so many,
# and together they are at most so many times as large as a whole one.
_MOST_PATCHES, _MOST_WHOLES = 250, 3


class Patcher:
    """Keeps track of the patches that one learner has in `policies`."""

    def __init__(self, snapshots: Snapshots) -> None:
        self._snapshots = snapshots
        # How many patches each experiment has, and the bytes of those that this learner wrote.
        self._written: dict[str, tuple[int, int]] = {}

    def patch(self, name: str, snapshot: Snapshot) -> Write | None:
        """The record of a patch, or None if the snapshot should be written whole.

        It patches only a snapshot that has come back from Kafka, and so one that readers have.
        """
        before = self._snapshots.latest.get(name)
        count, size = self._written_of(name)
        if before is None or not snapshot.follows(before) or count >= _MOST_PATCHES:
            return None
        patch, whole = patch_between(before, snapshot), len(snapshot.model) + len(snapshot.ledger)
        if len(patch) > min(whole // 2, PART_BYTES, _MOST_WHOLES * whole - size):
            return None
        self._written[name] = count + 1, size + len(patch)
        return patch_key(name, count + 1), patch

    def clear(self, name: str) -> list[Write]:
        """Tombstones for all patches, to be written after a whole snapshot or a deletion."""
        count, self._written[name] = self._written_of(name)[0], (0, 0)
        return [(patch_key(name, number), None) for number in range(1, count + 1)]

    def _written_of(self, name: str) -> tuple[int, int]:
        return self._written.get(name) or (self._snapshots.patch_counts.get(name, 0), 0)
