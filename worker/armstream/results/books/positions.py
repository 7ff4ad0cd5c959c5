"""From outcomes with rankings to a row for each arm that they placed."""

from armstream.formats.updates import Closed


def by_position(closed: Closed) -> tuple[Closed, list[int], list[int]]:
    """The rows, and for each the outcome that it came from and its position there, from 0."""
    if not closed.rankings:
        return closed, list(range(len(closed.arms))), [0] * len(closed.arms)
    rows = [row for row, ranking in enumerate(closed.rankings) for _ in ranking]
    placed = [it for ranking in closed.rankings for it in ranking]
    mixed = set(closed.mixed)
    shown = Closed(
        arms=[it.arm for it in placed],
        reasons=[closed.reasons[row] for row in rows],
        statuses=["rewarded" if it.shown else "not_shown" for it in placed],
        rewards=[it.reward for it in placed],
        times=[closed.times[row] for row in rows],
        items=[closed.items[row] for row in rows] if closed.items else [],
        mixed=[at for at, row in enumerate(rows) if row in mixed],
        metrics=closed.placed_metrics,
    )
    return shown, rows, [at for ranking in closed.rankings for at in range(len(ranking))]
