"""Warm start: rows of a log, which `armstream warm-start` sends to a learner through `updates`."""

from msgspec import Struct


class Stretch(Struct, array_like=True, frozen=True):
    """Consecutive rows of a log that a warm start has taught. With no times, both ends are 0."""

    first: int
    last: int
    rows: int
    digest: int
    # Of the first few rows, in their order.
    opening: int = 0


class History(Struct, omit_defaults=True, tag=True):
    """One part of a log. Like an Update, it is used only by the same `lineage`.

    It is taught only if the ledger has been taught exactly `before`, and leaves it at `after`. So
    a part that is sent twice, or by two commands at once, counts once.
    """

    experiment: str
    lineage: str
    before: list[Stretch]
    after: list[Stretch]
    arms: list[str]
    # Scaled to [0, 1].
    rewards: list[float]
    times: list[int]
    # Encoded features, then the arm's own, and actions in the user's units: float32, row by row.
    features: bytes = b""
    actions: bytes = b""
    # Empty unless the experiment has them. A ranking has a row for each position, from 0.
    items: list[str] = []
    positions: list[int] = []
