"""Keep rewards behind their contexts in a backlog.

Rewards are small, so they would be read faster, and each would wait in `state` for its decision.
"""

from collections import Counter
from collections.abc import Iterable

from armstream.runtime.transport import Partition

_MOST_STEPS_HELD = 3


class RewardHold:
    def __init__(self) -> None:
        self._context_times: dict[Partition, int] = {}
        self._steps_held: Counter[Partition] = Counter()

    def limit(self, rewards: Partition, contexts_behind: list[Partition]) -> int | None:
        """The timestamp from which that partition's rewards are held, if any are.

        Timestamps may be wild, so a partition that gave nothing for a few steps has no limit.
        """
        if self._steps_held[rewards] > _MOST_STEPS_HELD:
            return None
        return min((self._context_times.get(at, 0) for at in contexts_behind), default=None)

    def took_contexts(self, at: Partition, last_timestamp: int) -> None:
        self._context_times[at] = last_timestamp

    def took_rewards(self, at: Partition) -> None:
        del self._steps_held[at]

    def stepped(self, held: Iterable[Partition]) -> None:
        self._steps_held.update(held)
