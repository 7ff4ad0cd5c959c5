"""A log's decisions as arrays, with a column for each offered arm or for each position."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
from msgspec import Raw
from msgspec.structs import replace

from armstream.formats.updates import OVERRULED
from armstream.offline.logs.log import Log
from armstream.offline.logs.outcome import LoggedOutcome, Placed
from armstream.policies.arrays import Indices
from armstream.policies.offers import distinct
from armstream_schemas import Experiment, limits

_FIRST_BLOCK = 50
_BLOCK_GROWTH = 0.05
_BLOCK_CELLS = 1_000_000
# An item or an arm may live for only a few thousand rows, and must be learned within them.
_BLOCK_WITH_OFFERS = 250


class Rounds:
    """A block of decisions. In a position that a row does not have, its reward is NaN."""

    def __init__(
        self,
        rows: Sequence[LoggedOutcome],
        positions: int,
        known: Mapping[str, Raw],
        start: int = 0,
    ) -> None:
        self.rows, self.block = rows, slice(start, start + len(rows))
        self.times = [int(row.time or 0) for row in rows]
        self.menus = [row.arms or () for row in rows]
        # Rows that offer the same arms share one tuple, so most work is done once for each menu.
        firsts, self.menu_numbers = distinct(map(id, self.menus))
        self.distinct_menus = [self.menus[row] for row in firsts.tolist()]
        self._columns = [{arm: at for at, arm in enumerate(menu)} for menu in self.distinct_menus]
        sizes = np.array(list(map(len, self.distinct_menus)))
        self.offered = np.arange(sizes.max()) < sizes[self.menu_numbers, None]
        # Features that the log has for the played arm alone would show a policy which it was. So
        # in such a log, all arms have those that are `known` from earlier rows.
        self.arm_features = [row.features_by_arm() if row.arm_features else known for row in rows]

        # As in the outcome's own sum, a position that nobody saw earned nothing.
        cells = [
            (number, position, self._columns[menu][placed.arm], placed.probability or 1, reward)
            for number, (row, menu) in enumerate(zip(rows, self.menu_numbers.tolist(), strict=True))
            for position, placed in enumerate(_placed(row), row.position or 0)
            for reward in [placed.reward if placed.shown else 0]
        ]
        numbers, places, played, probabilities, rewards = np.array(cells, float).T
        filled = numbers.astype(np.intp), places.astype(np.intp)
        self.played = np.zeros((len(rows), positions), np.intp)
        self.inverse, self.rewards = np.zeros(self.played.shape), np.full(self.played.shape, np.nan)
        self.played[filled], self.inverse[filled] = played, 1 / probabilities
        self.rewards[filled] = rewards

    def columns_of(self, arms: Sequence[str]) -> Indices:
        """Where each of these arms is in each row's menu, or -1."""
        table = np.array([[columns.get(arm, -1) for arm in arms] for columns in self._columns])
        return table[self.menu_numbers]

    def shown(self) -> list[LoggedOutcome]:
        """A row for each position that can teach."""
        placed = (placed for row in self.rows for placed in row.by_position())
        return [row for row in placed if row.reward is not None and row.shown]


def _placed(row: LoggedOutcome) -> Sequence[Placed | LoggedOutcome]:
    return row.ranking or [row]


def in_blocks(rows: Sequence[LoggedOutcome], base: Experiment) -> Iterator[Rounds]:
    """The rows in order. The blocks grow with what has gone before them."""
    most = _BLOCK_WITH_OFFERS if base.needs_offers else _BLOCK_CELLS // max(len(base.arms), 100)
    known: dict[str, Raw] = {}
    start = 0
    while start < len(rows):
        part = rows[start : start + max(_FIRST_BLOCK, min(most, int(start * _BLOCK_GROWTH)))]
        yield Rounds(part, base.positions, known, start)
        for row in part:
            if row.own_features:
                known.update(row.features_by_arm())
        start += len(part)


def prepare(log: Log) -> None:
    """Keep the rows that a policy drew, in order of time. Raises ArmstreamError."""
    if any(row.action for row in log.rows):
        raise log.error("has continuous actions, and evaluate compares finite arms only")
    log.drop_unusable("holdout", "locked", *OVERRULED)
    if log.rows and not any(map(_has_probabilities, log.rows)):
        raise log.error("has no logged probabilities; name their column with --probability-column")
    log.drop("no probability", lambda row: not _has_probabilities(row))
    log.drop("whose arm was not on offer", _is_off_its_menu)
    if not log.rows:
        raise log.error("has no row that a policy drew and that has a reward")
    if all(row.time is not None for row in log.rows):
        log.rows.sort(key=lambda row: row.time or 0)


def _has_probabilities(row: LoggedOutcome) -> bool:
    if row.ranking:
        return all(placed.probability for placed in row.ranking)
    return bool(row.probability)


def _is_off_its_menu(row: LoggedOutcome) -> bool:
    """Reading refuses such a row, unless it gives a reason other than the policy."""
    if row.reason in (None, "policy") or row.arms is None:
        return False
    return not set(row.arms).issuperset(row.played)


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
    ranking = tuple(Placed(row.arm, row.reward, row.probability, row.shown) for row in rows)
    rewards = [row.reward for row in rows if row.reward is not None]
    own = tuple(b"".join(row.own_features) for row in rows)
    joined = replace(
        rows[0],
        ranking=ranking,
        position=None,
        reward=sum(rewards) if rewards else None,
        status=None if any(row.shown for row in rows) else "not_shown",
        own_features=own if any(own) else (),
    )
    joined.check_arms()
    return joined


def fill_menus(log: Log, declared: Collection[str]) -> None:
    """Give each row the distinct arms that it could have played. Raises ArmstreamError.

    If any arms are `declared`, an arm that is neither one of them nor ever played is left out.
    """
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
    filled = [menus[row.arms] if row.arms else by_item.get(row.item, played) for row in log.rows]
    for row, menu in zip(log.rows, filled, strict=True):
        row.arms = menu
        if len(menu) > limits.ARMS:
            raise log.error(
                f"a row would offer {len(menu):,} arms, over {limits.ARMS:,}; "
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
