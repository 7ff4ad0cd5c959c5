"""A log's decisions as arrays, with a column for each offered arm or for each position."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from msgspec import Raw
from msgspec.structs import replace

from armstream.offline.logs.log import Log
from armstream.offline.logs.outcome import LoggedOutcome, Placed
from armstream_schemas import limits


class Rounds:
    """Some decisions. In a position that a row does not have, its reward is NaN."""

    def __init__(
        self, rows: Sequence[LoggedOutcome], positions: int, known: Mapping[str, Raw]
    ) -> None:
        self.rows = rows
        self.menus = [row.arms or () for row in rows]
        sizes = np.array(list(map(len, self.menus)))
        self.offered = np.arange(sizes.max()) < sizes[:, None]
        # Features that the log has for the played arm alone would show a policy which it was. So
        # in such a log, all arms have those that are `known` from earlier rows.
        self.arm_features = [row.features_by_arm() if row.arm_features else known for row in rows]
        self.played = np.zeros((len(rows), positions), np.intp)
        self.inverse = np.zeros((len(rows), positions))
        self.rewards = np.full((len(rows), positions), np.nan)
        for at, (row, menu) in enumerate(zip(rows, self.menus, strict=True)):
            for position, it in enumerate(row.ranking or [_placed(row)], row.position or 0):
                self.played[at, position] = menu.index(it.arm)
                self.inverse[at, position] = 1 / (it.probability or 1)
                # As in the outcome's own sum, a position that nobody saw earned nothing.
                self.rewards[at, position] = it.reward if it.shown else 0


def _placed(row: LoggedOutcome) -> Placed:
    return Placed(row.arm, row.reward, row.probability, row.status != "not_shown")


def join_positions(log: Log) -> None:
    """Make one ranking of the rows that share an id. Raises ArmstreamError."""
    if not all(row.id for row in log.rows):
        raise log.error("needs an 'id' in each row, to tell which positions are one ranking")
    by_id: dict[tuple[str | None, float | None], list[LoggedOutcome]] = defaultdict(list)
    # An id is free again once its window has closed. Then only the time tells its rankings apart.
    places = Counter((row.id, row.position) for row in log.rows)
    reused = {id for (id, _), count in places.items() if count > 1}
    for row in log.rows:
        by_id[row.id, row.time if row.id in reused else None].append(row)
    log.rows = []
    for (id, _), rows in by_id.items():
        rows.sort(key=lambda row: row.position or 0)
        if len({row.position for row in rows}) < len(rows):
            raise log.error(f"the id {id!r} has a position twice")
        whole = [row for at, row in enumerate(rows) if row.position == at]
        log.left_out += Counter({"below a missing position": len(rows) - len(whole)})
        try:
            log.rows += [_joined(whole)] if whole else []
        except ValueError as error:
            raise log.error(f"the id {id!r}: {error}") from None


def _joined(rows: list[LoggedOutcome]) -> LoggedOutcome:
    ranking = tuple(map(_placed, rows))
    rewards = [it.reward for it in ranking if it.reward is not None]
    own = tuple(b"".join(row.own_features) for row in rows)
    joined = replace(
        rows[0],
        ranking=ranking,
        position=None,
        reward=sum(rewards) if rewards else None,
        status=None if any(it.shown for it in ranking) else "not_shown",
        own_features=own if any(own) else (),
    )
    joined.check_arms()
    return joined


def fill_menus(log: Log, declared: Collection[str]) -> None:
    """Give each row the distinct arms that it could have played. Raises ArmstreamError."""
    played = tuple(sorted({arm for row in log.rows for arm in row.played}))
    allowed = {*declared, *played}.__contains__ if declared else None
    menus = {
        arms: tuple(filter(allowed, dict.fromkeys(arms)))
        for arms in {row.arms for row in log.rows if row.arms}
    }
    by_item = {}
    if not declared and not all(row.arms for row in log.rows):
        by_item = _own_arms(log)
        whose = "its item's" if by_item else "the log's"
        log.notes.append(f"a row with no 'arms' is taken to offer all of {whose} arms")
    for row in log.rows:
        row.arms = menus[row.arms] if row.arms else by_item.get(row.item, played)
        if len(row.arms) > limits.ARMS:
            raise log.error(
                f"a row would offer {len(row.arms):,} arms, over {limits.ARMS:,}; "
                "list each row's in a column 'arms', or give --item-column"
            )


def _own_arms(log: Log) -> dict[str | None, tuple[str, ...]]:
    """Each item's arms. Nothing if the items share their arms, as products share prices."""
    arms: dict[str | None, set[str]] = defaultdict(set)
    for row in log.rows:
        arms[row.item].update(row.played)
    items = Counter(arm for own in arms.values() for arm in own)
    if len(arms) < 2 or 2 * sum(count > 1 for count in items.values()) >= len(items):
        return {}
    return {item: tuple(sorted(own)) for item, own in arms.items()}
